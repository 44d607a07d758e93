"""Measures the host's own CPU time in a GPU job, by stage, on the pretend device.

The clock stops inside every call of CUDA, so it leaves out kernels, copies and the driver's time.
"""

import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from benchmarks import datasets, markdown
from gputrees import GradientBoostingClassifier, TableWarning
from gputrees.binning import bins
from gputrees.tables import blocks, features, reading
from gputrees.training.feature_choice import FeatureChoice

N_ROWS, N_ROUNDS = 10**6, 2
LEVELS = (3, 8, 12, 50, 200, 1000, 5000, 50_000)
DEVICE, REST = "device", "the rest"
STAGES = {
    "reading": [(reading, "_learn"), (reading, "_match")],
    "choosing features": [(FeatureChoice, "features")],
    "binning": [(bins, "encode_pieces")],
    "row blocks": [
        (table, "row_block")
        for table in (features.FeatureTable, blocks.ColumnTable, blocks.MatrixTable)
    ],
}


class Clock:
    """Charges this thread's CPU time to the innermost stage that is running."""

    def __init__(self) -> None:
        self._seconds: dict[str, float] = defaultdict(float)
        self._stages, self._mark = [REST], 0.0

    def _charge(self) -> None:
        now = time.thread_time()
        self._seconds[self._stages[-1]] += now - self._mark
        self._mark = now

    def timed(self, stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            self._charge()
            self._stages.append(stage)
            try:
                return function(*arguments, **keywords)
            finally:
                self._charge()
                self._stages.pop()

        return call

    def measure(self, job: Callable[..., object], *arguments: Any) -> list[float]:
        """Return the seconds that the job spends in each of `STAGES`, and then in the rest."""
        self._seconds.clear()
        self._mark = time.thread_time()
        job(*arguments)
        self._charge()
        return [self._seconds[stage] for stage in (*STAGES, REST)]


def start_clock() -> Clock:
    """Put a clock on the stages and on the pretend device. CuPy must not be imported yet."""
    from pretend_gpu import forwarding

    clock, plain = Clock(), forwarding._needing_a_context
    forwarding._needing_a_context = lambda function: clock.timed(DEVICE, plain(function))
    import cupy  # noqa: F401
    from pretend_gpu import libraries, machine

    libraries._launch = clock.timed(DEVICE, libraries._launch)
    for card in machine.cards:
        card.total_bytes = 80 * 2**30
    for stage, functions in STAGES.items():
        for owner, name in functions:
            setattr(owner, name, clock.timed(stage, getattr(owner, name)))
    return clock


def mixed_frame(n_rows: int) -> tuple[Any, np.ndarray]:
    """Make a frame of 20 float64, 4 text and 4 category columns, and its two classes."""
    import pandas as pd

    random = np.random.default_rng(0)
    X, y = datasets.binary(n_rows, random)
    frame = pd.DataFrame(X[:, :20].astype(np.float64).round(4)).add_prefix("x")
    for at, n_levels in enumerate(LEVELS):
        codes = random.integers(0, n_levels, n_rows)
        y = np.where(random.random(n_rows) < 0.03, codes % 2, y)
        column = pd.Categorical.from_codes(codes, [f"level {code}" for code in range(n_levels)])
        frame[f"c{at}"] = column if at % 2 else pd.Series(column).astype("str")
    return frame, y


def main() -> None:
    clock = start_clock()
    markdown.paragraph(f"## The host's CPU time, for {N_ROUNDS} rounds on {N_ROWS:,} rows")
    markdown.header(["job", *STAGES, REST, "all"])

    def jobs(n_rows: int) -> dict[str, tuple[Any, ...]]:
        frame, array = mixed_frame(n_rows), datasets.binary(n_rows, np.random.default_rng(0))
        model, stopping = (
            GradientBoostingClassifier(
                N_ROUNDS, max_depth=2, n_iter_no_change=patience, device="cuda", random_state=0
            )
            for patience in (None, 10)
        )
        return {
            "fit on a frame": (model.fit, *frame),
            "predict_proba on it": (model.predict_proba, frame[0]),
            "fit on an array": (model.fit, *array),
            "the same with early stopping": (stopping.fit, *array),
        }

    with warnings.catch_warnings(action="ignore", category=TableWarning):
        for job in jobs(2 * blocks.LEAST_UPLOADED_ROWS).values():
            clock.measure(*job)  # This compiles, on too few rows for every level to recur.
    for name, job in jobs(N_ROWS).items():
        seconds = clock.measure(*job)
        markdown.line([name, *(f"{1e3 * each:,.0f} ms" for each in (*seconds, sum(seconds)))])


if __name__ == "__main__":
    main()
