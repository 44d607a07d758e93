"""The fits and the prediction that are counted. Each must give the array engine's bits."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

import gputrees
from benchmarks import datasets
from benchmarks.ptx.runtime import H100, Launch, PtxRuntime
from gputrees.engines.cuda import CudaEngine, Options, programs
from gputrees.engines.cuda.runtime import Limits
from tests.engines.choice import using

# One small tree stands for a large batch: its tiles are as large, and few blocks lack work.
OPTIONS = Options(least_tile_rows=8192, blocks_per_processor=1, few_rows=0)
SMALLER_CARD = H100._replace(shared_bytes=101_376)


def counted(
    action: Callable[[], object], limits: Limits = H100, options: Options = OPTIONS
) -> list[Launch]:
    """The launches that `action` makes, but for those that bin the table and draw the bags."""
    runtime = PtxRuntime(limits)
    with using(CudaEngine(runtime, options)):
        action()
    return [launch for launch in runtime.log if launch.program != programs.PREPARATION]


def counted_fit(
    model: Any, X: np.ndarray, y: np.ndarray, limits: Limits = H100, options: Options = OPTIONS
) -> list[Launch]:
    fitted = clone(model)
    launches = counted(lambda: fitted.fit(X, y), limits, options)
    expected = clone(model).set_params(engine="array", device="cpu").fit(X, y)
    if not gputrees.same_model(fitted, expected):
        raise AssertionError(f"The kernels and the array engine fit {model} differently.")
    return launches


def counted_prediction(model: Any, X: np.ndarray) -> list[Launch]:
    found = []
    launches = counted(lambda: found.append(model.predict_proba(X)))
    np.testing.assert_array_equal(found[0], model.predict_proba(X))
    return launches


class Work(NamedTuple):
    """One tree or one round, on a generated set."""

    model: Any
    dataset: str
    n_rows: int
    limits: Limits = H100
    options: Options = OPTIONS

    def table(self) -> tuple[np.ndarray, np.ndarray]:
        return datasets.GENERATED[self.dataset](self.n_rows, np.random.default_rng(0))

    def launches(self) -> list[Launch]:
        return counted_fit(self.model, *self.table(), self.limits, self.options)


FOREST = gputrees.RandomForestClassifier(1, random_state=0)
BOOSTER = gputrees.GradientBoostingClassifier(1, max_depth=8, min_samples_leaf=1, random_state=0)
WORKS = {
    "classification tree": Work(FOREST, "binary", 100_000),
    "7-class tree": Work(FOREST, "multiclass", 25_000),
    "regression tree": Work(
        gputrees.RandomForestRegressor(1, random_state=0), "regression-28", 25_000
    ),
    "boosting round": Work(BOOSTER, "binary", 200_000),
    "boosting round, 99 KB": Work(BOOSTER, "binary", 200_000, SMALLER_CARD),
    # How often blocks write their histograms depends on the rows, so this has the default tiles.
    "boosting round, 1M rows": Work(BOOSTER, "binary", 1_000_000, options=Options()),
}


def longest_search(n_columns: int) -> int:
    """The longest block of those that search, in a boosting round on this many columns."""
    X, target = datasets.regression(2000, np.random.default_rng(0), n_columns)
    launches = counted_fit(clone(BOOSTER).set_params(max_depth=3), X, target > 0)
    return max(each.longest_block for each in launches if "search" in each.program.file)
