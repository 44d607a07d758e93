"""Explains the rows of a table, a bounded block at a time."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gputrees.core.arrays import Array, namespace, sum_in_order, to_host
from gputrees.core.keys import keys_of
from gputrees.core.table import Table
from gputrees.engines.contract import Engine
from gputrees.explain.background import Background, Output
from gputrees.explain.shap import Advance, ShapPlan
from gputrees.model.prediction import by_blocks, cells_of

_COPIES = 10  # This many copies of a row's values exist while its sums are made and laid out.


def _over_columns(values: Array) -> Array:
    """Add up the values along their second axis, in an order that no device changes."""
    xp = namespace(values)
    by_column = xp.reshape(xp.moveaxis(values, 1, 0), (values.shape[1], -1))
    return xp.reshape(sum_in_order(by_column), (values.shape[0], *values.shape[2:]))


class ShapRows(NamedTuple):
    """Some rows to explain, and what is asked about them."""

    plan: ShapPlan
    table: Table
    offsets: np.ndarray | None  # (n_rows, 1): what the model's `offset_column` holds
    background: Background | None = None
    targets: np.ndarray | None = None  # (n_rows, 1), if the output is a loss
    has_interactions: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        """The values have an axis of rows, one or two of columns, and one of outputs."""
        columns = [self.plan.n_columns] * (1 + self.has_interactions)
        return self.table.n_rows, *columns, self.plan.n_outputs

    def as_background(self, engine: Engine, chosen: np.ndarray, output: Output) -> Background:
        """Keep the `chosen` rows, which are in ascending order, as a background."""
        cells = cells_of(engine, self.table, chosen)
        offsets = None if self.offsets is None else self.offsets[chosen]
        values = self.plan.values(engine, cells, offsets, lambda _: None)
        raw = self.plan.expected + to_host(_over_columns(values))
        return Background(to_host(keys_of(cells)), offsets, raw, output)

    def _raw(
        self,
        engine: Engine,
        cells: Array,
        offsets: np.ndarray | None,
        advance: Advance,
        against: np.ndarray | None = None,
    ) -> tuple[Array, Array]:
        """Return the SHAP values of raw predictions, and either those again or interactions."""
        if not self.has_interactions:
            return (self.plan.values(engine, cells, offsets, advance, against),) * 2
        values = self.plan.values(engine, cells, offsets, lambda _: None, against)
        pairs = self.plan.interactions(engine, cells, advance, against)
        # What is left of a column's SHAP value after its interactions goes on the diagonal.
        alone = values - _over_columns(pairs)
        pairs = engine.xp.reshape(pairs, (cells.shape[0], -1, self.plan.n_outputs))
        pairs[:, :: self.plan.n_columns + 1, :] = alone
        return values, pairs

    def _block(self, engine: Engine, cells: Array, rows: slice, advance: Advance) -> Array:
        background, offsets = self.background, None if self.offsets is None else self.offsets[rows]
        if background is None:
            return self._raw(engine, cells, offsets, advance)[1]
        targets = 0.0 if self.targets is None else engine.asarray(self.targets[rows])
        total, count = 0.0, len(background.keys)
        for index, keys in enumerate(background.keys):
            shifts = None if background.offsets is None else offsets - background.offsets[index]
            values, asked = self._raw(engine, cells, shifts, lambda n: advance(n / count), keys)
            if background.output is not Output.RAW:
                raw, gaps = engine.asarray(background.raw[index]), _over_columns(values)
                asked = asked * background.output.slopes(raw, gaps, targets)[:, None, :]
            total = total + asked
        return total / count

    def values(self, engine: Engine, report: Callable[[int], None]) -> Array:
        """Compute the values, where the table is. `report` hears how many more rows are done."""
        n_reported = 0

        def compute(cells: Array, first_row: int) -> Array:
            rows, done = slice(first_row, first_row + cells.shape[0]), float(first_row)

            def advance(n_rows: float) -> None:
                nonlocal done, n_reported
                done += n_rows
                report(n_new := max(int(done) - n_reported, 0))
                n_reported += n_new

            found = self._block(engine, cells, rows, advance)
            return engine.xp.reshape(found, (cells.shape[0], -1))

        width, on_device = _COPIES * math.prod(self.shape[1:]), self.table.gpu is not None
        values = by_blocks(engine, self.table, width, on_device, compute, needs_dense=True)
        report(self.table.n_rows - n_reported)
        return namespace(values).reshape(values, self.shape)
