"""A boosting fit as plain data: how it runs on an engine, and how its outcome becomes a `Fit`.

What planning needed from all the targets at once is settled here: the features, the baseline, the
units of the limits and the scale of the weights. So a job can run on a `Shard` of its rows.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gputrees.binning.bins import Binning, encode
from gputrees.core.shard import Communicator
from gputrees.core.table import Table
from gputrees.engines.contract import VALUES, EncodedTable, Engine
from gputrees.model import prediction
from gputrees.model.fitted import Boosted, Fit
from gputrees.model.foundation import Foundation
from gputrees.model.prediction import Model
from gputrees.tables import InputTable
from gputrees.tables.features import Features
from gputrees.training.boosting import Outcome, boost
from gputrees.training.memory import refusing
from gputrees.training.rounds import BoostedRows, Booster, BoostingPlan
from gputrees.training.samples import Sample
from gputrees.training.stopping import Stopping, Watch


class Cells(NamedTuple):
    """The tables that a job sends down trees, where it does."""

    training_start: Table | None  # as a warm start's trees read the training rows
    held_start: Table | None  # and the validation rows
    held: Table | None  # as the new trees read those


class BoostingJob(NamedTuple):
    """A fit that is checked and planned. It needs only the cells of the tables now."""

    plan: BoostingPlan
    binning: Binning
    features: Features  # that the new trees are trained on
    folds: np.ndarray | None
    foundation: Foundation
    start: Fit  # with the foundation's trees, and their histories
    n_rounds: int  # to end with, at most
    training: Sample  # in shares, as is `held`
    held: Sample | None
    stopping: Stopping

    @property
    def first_round(self) -> int:
        return self.start.model.n_trees // self.start.n_outputs

    @property
    def _boosted(self) -> Boosted:
        assert self.start.boosted is not None
        return self.start.boosted

    def connected_by(self, communicator: Communicator) -> "BoostingJob":
        """For a job whose samples are shards."""
        held = self.held and self.held.connected_by(communicator)
        return self._replace(training=self.training.connected_by(communicator), held=held)

    def run(
        self,
        engine: Engine,
        table: InputTable,
        held_table: InputTable,
        report: Callable[[int], None],
    ) -> Outcome:
        """Boost. `held_table` has the rows of `held`, and may be `table` itself."""
        read, training = self.features.table(table, self.folds), self.training
        kept = training.rows if len(training.rows) < table.n_rows else None
        start, is_warm = self.foundation.features, self.first_round > 0
        cells = Cells(
            start.table(table, self.folds) if is_warm else None,
            start.table(held_table) if self.held and is_warm else None,
            self.features.table(held_table) if self.held else None,
        )
        with refusing(engine, read, self.binning, self.start.n_outputs, len(training.rows)):
            return self.run_encoded(engine, encode(engine, read, self.binning, kept), cells, report)

    def run_encoded(
        self, engine: Engine, encoded: EncodedTable, cells: Cells, report: Callable[[int], None]
    ) -> Outcome:
        """Boost on a table that holds just the rows of `training`."""
        rows = self._rows(engine, self.training, cells.training_start)
        booster = Booster(engine, encoded, self.plan, rows)
        watch, callbacks = self._watch(engine, cells), self.stopping.callbacks
        return boost(booster, self.first_round, self.n_rounds, watch, callbacks, report)

    def _rows(self, engine: Engine, sample: Sample, table: Table | None) -> BoostedRows:
        """With the raw predictions that the new rounds start from."""
        raw = (
            self.start.baseline if sample.offsets is None else self.start.baseline + sample.offsets
        )
        if table is not None:
            base = np.zeros((table.n_rows, self.start.n_outputs))
            base[sample.rows] = raw
            raw = prediction.add_up(engine, self.start.model, table, base, VALUES)[sample.rows]
        return BoostedRows(engine, self.plan.loss, sample.y, sample.weights, raw, sample.shard)

    def _watch(self, engine: Engine, cells: Cells) -> Watch | None:
        if self.held is None or cells.held is None:
            return None
        n_seen = self.first_round + 1
        losses, scores = (  # A warm start may be the first fit to validate.
            [np.nan] * n_seen if history is None else history[:n_seen].tolist()
            for history in (self._boosted.validation_history, self._boosted.validation_scores)
        )
        return Watch(
            prediction.cells_of(engine, cells.held, self.held.rows),
            self._rows(engine, self.held, cells.held_start),
            self.stopping,
            list(zip(losses, scores, strict=True)),
        )

    def with_outcome(self, outcome: Outcome, device: str) -> Fit:
        losses = np.concatenate([self._boosted.loss_history[: self.first_round], outcome.losses])
        boosted = self._boosted._replace(
            loss_history=_without_rounding_rises(losses),
            validation_history=outcome.validation_losses,
            validation_scores=outcome.validation_scores,
        )
        model = self.foundation.with_trees(outcome.trees)
        return replace(self.start, model=model, device=device, boosted=boosted)


def keeping_importances(model: Model, before: Boosted, after: Boosted) -> Model:
    """Importances divide by the last fit's rate and weight, so restate earlier trees in those."""
    factor = (after.learning_rate / before.learning_rate) ** 2
    factor *= after.total_weight / before.total_weight
    if factor == 1:
        return model
    trees = model.on_host()
    return Model(trees._replace(weight_units=trees.weight_units * factor))


def _without_rounding_rises(losses: np.ndarray) -> np.ndarray:
    """A loss that has converged wobbles in its last bits. That is not a rise."""
    losses, noise = losses.copy(), 2.0**-96 * losses[0]
    for at in range(1, len(losses)):
        if 0 < losses[at] - losses[at - 1] <= 2.0**-36 * losses[at - 1] + noise:
            losses[at] = losses[at - 1]
    return losses
