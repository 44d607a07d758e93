"""What does the heavy work of a fit. `gputrees.dask` has the executors for a cluster."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np

from gputrees.core.trees import Trees
from gputrees.engines.contract import Engine
from gputrees.fitting.boosting_job import BoostingJob
from gputrees.fitting.forest_job import ForestJob
from gputrees.fitting.settings import Settings
from gputrees.model import prediction
from gputrees.model.kept_targets import leaves_of
from gputrees.model.offsets import read_column
from gputrees.tables import (
    InputTable,
    Schema,
    is_sparse,
    read_table,
    read_training_table,
    shape_of,
)
from gputrees.training.boosting import Outcome
from gputrees.training.loads import grow_forest
from gputrees.training.memory import refuse_shape

Report = Callable[..., None]  # what `display.progress` yields
Result = TypeVar("Result")


class Executor(Protocol):
    """Runs a fit's jobs. A `table` is of its own kind, and no other code touches the cells."""

    engine: Engine  # for the work in this process

    def leaves(self, job: ForestJob | BoostingJob, table: Any, trees: Trees) -> np.ndarray:
        """Find the (n_rows, n_trees) nodes at which the rows end in these trees."""


class ForestExecutor(Executor, Protocol):
    def grow(self, job: ForestJob, table: Any, report: Report) -> tuple[Trees, str]:
        """Grow a forest's new trees. Also returns the name of the device."""

    def out_of_bag(self, job: ForestJob, table: Any, trees: Trees, mode: int) -> np.ndarray:
        """Average each row's leaves over those of the forest's `trees` that did not draw it."""


class BoostingExecutor(Executor, Protocol):
    def read_column(self, table: Any, column: int) -> np.ndarray:
        """Bring a column of floats to this process."""

    def open_validation(self, X: Any, schema: Schema) -> Any:
        """Check the table to validate on. The result has `n_rows`."""

    def boost(self, job: BoostingJob, table: Any, held: Any, report: Report) -> tuple[Outcome, str]:
        """Run the rounds. `held` has the validation rows, and may be `table` itself."""


class LocalExecutor:
    """The executor of both kinds that works on one engine, in this process."""

    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.engine, self._settings = engine, settings

    def open_validation(self, X: Any, schema: Schema) -> InputTable:
        return read_table(X, schema, estimator_name=self._settings.name)

    def read_column(self, table: InputTable, column: int) -> np.ndarray:
        return read_column(table, column)

    def grow(self, job: ForestJob, table: InputTable, report: Report) -> tuple[Trees, str]:
        host = partial(replace(self._settings.hardware, device="cpu").make_engine, None)
        cells = job.features.table(table, job.folds)
        trees = grow_forest(self.engine, host, cells, job.binning, job.plan, job.new_trees, report)
        return trees, self.engine.name

    def out_of_bag(self, job: ForestJob, table: InputTable, trees: Trees, mode: int) -> np.ndarray:
        model, cells = prediction.Model(trees), job.foundation.features.table(table, job.folds)
        sampling = job.plan.sampling
        return prediction.out_of_bag(self.engine, model, cells, sampling, job.n_outputs, mode)

    def leaves(self, job: ForestJob | BoostingJob, table: InputTable, trees: Trees) -> np.ndarray:
        return leaves_of(self.engine, trees, job.foundation.features.table(table, job.folds))

    def boost(
        self, job: BoostingJob, table: InputTable, held: InputTable, report: Report
    ) -> tuple[Outcome, str]:
        return job.run(self.engine, table, held, report), self.engine.name


def open_table(settings: Settings, X: Any) -> InputTable:
    """Read a training table that is in this process, unless its shape alone is too large."""
    n_rows, n_columns = shape_of(X)
    make_engine = partial(settings.hardware.make_engine, None)
    refuse_shape(make_engine, n_rows, None if is_sparse(X) else n_columns)
    return read_training_table(X, *settings.reading)


def run_locally(fit: Callable[..., Result], settings: Settings, X: Any, **data: Any) -> Result:
    """Call `fit_forest` or its like on the device that the settings name.

    With device="auto", a fit that a GPU has no room for is made again on the CPU.
    """
    table = open_table(settings, X)
    return settings.hardware.fit(
        table, lambda engine: fit(settings, table, LocalExecutor(engine, settings), **data)
    )
