"""What a frontier and a boosting round ask of the host and the device, on the pretend device."""

import gc
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from sklearn.base import clone

from gputrees.engines.cuda import cuda_engine
from gputrees.training.grower import grow
from tests.engines.cuda.emulator import QUICK
from tests.engines.problems import Problem, prepare


def _kind(entry):
    if entry.kind == "launch":
        return "operations" if entry.name.startswith(("cupy_", "cub::", "thrust::")) else "launches"
    if entry.kind == "copy" and "host" in entry.name:
        return "reads" if entry.name.endswith("host") else "uploads"
    return {"copy": "operations", "graph": "graphs"}.get(entry.kind, entry.kind)


@contextmanager
def counting():
    """Yields a counter that ends with the requests made inside.

    `launches` are of the engine's kernels, and `operations` of CuPy's. `allocations` are from the
    pool. `calls` are of Python and C functions, but for the pretend device's own.
    """
    import cupy
    from pretend_gpu import machine

    counts, devices_folder, depth_in_device = Counter(), str(Path(machine.__file__).parent), 0

    def count_calls(frame, event, _):
        nonlocal depth_in_device
        if depth_in_device or frame.f_code.co_filename.startswith(devices_folder):
            depth_in_device += (event == "call") - (event == "return")
        else:
            counts["calls"] += event in ("call", "c_call")

    class CountAllocations(cupy.cuda.MemoryHook):
        def malloc_preprocess(self, size, **_):
            counts["allocations"] += size > 0

    gc.disable()  # It would call the finalizers of other work.
    with machine.logging() as log, CountAllocations():
        sys.setprofile(count_calls)
        try:
            yield counts
        finally:
            sys.setprofile(None)
            gc.enable()
    counts.update(map(_kind, log))


def frontier_requests(problem: Problem) -> list[tuple[int, Counter]]:
    """The nodes in each frontier, and what it took to split them."""
    engine = cuda_engine(0, **QUICK._asdict())
    table, targets, rule, batch = prepare(problem).on(engine)
    frontiers = grow(engine.start(table, targets, rule, batch), batch.roots, rule.max_depth)
    found = []
    while True:
        with counting() as counts:
            nodes = next(frontiers, None)
        if nodes is None:
            return found
        found.append((len(nodes), counts))


def round_requests(model, n_classes: int = 2) -> Counter:
    """What each further round adds to a whole fit. Column 3 can be a category."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(300, 3)), rng.integers(0, 5, 300)]).astype(np.float32)
    y, totals = rng.integers(0, n_classes, 300), []
    for n_rounds in (10, 10, 20):  # The first fit compiles.
        model = clone(model).set_params(n_estimators=n_rounds, random_state=0, verbose=0)
        with counting() as counts:
            model.fit(X, y)
        totals.append(counts)
    return Counter({name: (totals[2][name] - totals[1][name]) / 10 for name in totals[2]})
