"""On a GPU: the time in each kernel of a fit, and with --sweep, its time under other options."""

import time
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import gputrees
from benchmarks import datasets, markdown
from gputrees.engines.choice import choose_gpu
from gputrees.engines.cuda import CudaEngine, Options
from gputrees.engines.cuda.runtime import CupyRuntime, Runtime

SWEEPS = {
    "forest": {
        "search_threads": (64, 256),
        "small_threads": (64,),
        "tile_threads": (64, 256),
        "fill_threads": (512,),
        "most_tile_rows": (2048, 4096, 16384),
        "blocks_per_processor": (32, 512),
        "search_shared_bytes": (12 * 1024, 56 * 1024),
        "medium_rows": (128, 512),
        "warp_shared_bytes": (7 * 1024, 28 * 1024),
        "threads": (128, 512),
        "batch_draws": (2**24, 2**25),
    },
    "boosting": {
        "least_tile_rows": (1024, 4096, 8192),
        "boosting_search_threads": (64, 256),
        "boosting_tile_threads": (128, 512),
        "fill_threads": (512, 768),
        "padded_nodes": (0,),
    },
    "prediction": {"traversal_threads": (64, 256), "traversal_shared_bytes": (0,)},
}


class Clock(NamedTuple):
    """Marks in the device's queue."""

    mark: Callable[[], Any]
    seconds: Callable[[Any, Any], float]  # between two marks, once the second is reached


def event_clock() -> Clock:
    import cupy

    def seconds(start: Any, stop: Any) -> float:
        stop.synchronize()
        return cupy.cuda.get_elapsed_time(start, stop) / 1000

    return Clock(lambda: cupy.cuda.get_current_stream().record(), seconds)


class Profiler:
    def __init__(self, runtime: Runtime, clock: Clock, defaults: Options) -> None:
        self.runtime, self.clock, self.defaults = runtime, clock, defaults

    def seconds(self, job: Callable[[], object], **options: int) -> float:
        """The time of a whole job, with the host's share."""
        engine = CudaEngine(self.runtime, self.defaults._replace(**options))
        with mock.patch("gputrees.engines.choice.make_engine", lambda *_: engine):
            start = self.clock.mark()
            job()
            return self.clock.seconds(start, self.clock.mark())

    def print_kernels(self, job: Callable[[], object]) -> None:
        self.seconds(job)  # This one compiles.
        whole, marks, run = self.seconds(job), [], self.runtime.run

        def marked_run(program: Any, kernel: str, *rest: Any) -> None:
            start = self.clock.mark()
            run(program, kernel, *rest)
            marks.append((kernel, start, self.clock.mark()))

        # The kernels of a replayed graph could not be marked.
        unrecorded = mock.patch("gputrees.engines.cuda.replay.record", lambda *_: None)
        with mock.patch.object(self.runtime, "run", marked_run), unrecorded:
            self.seconds(job)
        times: Counter[str] = Counter()
        for kernel, start, stop in marks:
            times[kernel] += self.clock.seconds(start, stop)
        launches = Counter(kernel for kernel, *_ in marks)
        markdown.header(["kernel", "launches", "time"])
        for kernel, seconds in times.most_common():
            markdown.line([kernel, str(launches[kernel]), markdown.duration(seconds)])
        markdown.line(["all kernels", str(len(marks)), markdown.duration(times.total())])
        markdown.line(["whole job, without the marks", "", markdown.duration(whole)])

    def print_sweep(
        self, job: Callable[[], object], sweep: dict[str, Any], deadline: float
    ) -> None:
        """Change one option at a time, until the deadline."""
        usual = min(self.seconds(job) for _ in range(2))
        markdown.header(["option", "default", "value", "time", "against the default"])
        for name, values in sweep.items():
            for value in values:
                if time.monotonic() > deadline:
                    return markdown.paragraph("The sweep ran out of time.")
                seconds = min(self.seconds(job, **{name: value}) for _ in range(2))
                settings = name, str(getattr(self.defaults, name)), str(value)
                markdown.line([*settings, markdown.duration(seconds), f"{seconds / usual:.2f}×"])
        return None


def jobs(runtime: Runtime, n_rows: int, n_trees: int) -> Iterator[tuple[str, Callable[[], object]]]:
    X, y = datasets.binary(n_rows, np.random.default_rng(0))
    X = runtime.asarray(X)
    forest = gputrees.RandomForestClassifier(n_trees, random_state=0)
    booster = gputrees.GradientBoostingClassifier(n_estimators=n_trees, max_depth=8, random_state=0)
    yield "forest", lambda: forest.fit(X, y)
    yield "prediction", lambda: forest.predict_proba(X)
    yield "boosting", lambda: booster.fit(X, y)


def report(profiler: Profiler, n_rows: int, n_trees: int, sweep_seconds: float) -> None:
    print(f"# CUDA engine: {n_trees} trees or rounds on {n_rows:,} × 28")
    for name, job in jobs(profiler.runtime, n_rows, n_trees):
        markdown.paragraph(f"## {name}")
        profiler.print_kernels(job)
        if sweep_seconds:
            profiler.print_sweep(job, SWEEPS[name], time.monotonic() + sweep_seconds)


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.cuda_profile", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--trees", type=int, default=100, help="trees, and boosting rounds")
    parser.add_argument("--sweep", action="store_true", help="also try other options")
    parser.add_argument("--seconds", type=float, default=20, help="the most for each sweep")
    arguments = parser.parse_args()
    try:
        choose_gpu("cuda:0", None, is_required=True)
    except RuntimeError as error:
        parser.exit(1, f"{error}\n")
    profiler = Profiler(CupyRuntime(0), event_clock(), Options())
    report(profiler, arguments.rows, arguments.trees, arguments.seconds * arguments.sweep)


if __name__ == "__main__":
    main()
