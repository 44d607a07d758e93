"""A boosting fit as plain data, and how it runs on an engine.

What planning needed from all the targets at once is settled here: the features, the baseline, the
units of the limits and the scale of the weights. So a job can run on a `Shard` of its rows.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gputrees.binning.bins import Binning, encode
from gputrees.core.shard import Communicator
from gputrees.core.table import Table
from gputrees.engines.contract import BINS_ONLY, EXACT, VALUES, EncodedTable, Engine
from gputrees.fitting import automatic
from gputrees.fitting.settings import BoosterSettings, count_features
from gputrees.fitting.warm_start import Foundation
from gputrees.model import prediction
from gputrees.model.fitted import Boosted
from gputrees.tables import InputTable
from gputrees.tables.features import Features
from gputrees.training.boosted_rows import BoostedRows
from gputrees.training.boosting import Outcome, boost
from gputrees.training.fixed_point import one_row_weight
from gputrees.training.losses import Loss
from gputrees.training.memory import refusing
from gputrees.training.rounds import Booster, BoostingPlan
from gputrees.training.samples import Sample
from gputrees.training.stopping import Stopping, Watch

_HUGE = 2.0**1000


def plan_rounds(
    settings: BoosterSettings,
    loss: Loss,
    training: Sample,
    n_levels: np.ndarray,
    signs: np.ndarray | None,
    boosted: Boosted,
    scale: float,
) -> BoostingPlan:
    """Put the settings in the units of these rows. `n_levels` and `signs` are by feature.

    `scale` is the `hessian_scale` of the loss.
    """
    y, weights = training.y, training.weights
    shares = weights / weights.max()
    one_row = float(loss.row_hessian(y, shares) * scale * (one_row_weight(weights) / weights.max()))
    least_rows = settings.min_child_weight
    if least_rows is None:
        least_rows = automatic.least_hessian(settings.loss, settings.alpha, y)
    n_features = count_features(settings.max_features_per_tree, len(n_levels))
    rule = settings.rule(BINS_ONLY if settings.max_bins else EXACT, len(weights), n_features)
    l1 = min(settings.l1_regularization * one_row, _HUGE)
    min_gain = settings.min_impurity_decrease * settings.subsample * boosted.total_weight
    if max_leaves := settings.max_leaves(len(weights)):
        rule = rule._replace(max_leaves=max_leaves, max_depth=min(rule.max_depth, max_leaves - 1))
    return BoostingPlan(
        rule._replace(boosting=True, signs=signs, has_l1=l1 > 0),
        loss,
        settings.seed,
        # The baseline is the best single leaf already.
        learning_rate=0.0 if settings.max_depth == 0 else boosted.learning_rate,
        l2=settings.l2_regularization * one_row * loss.takes_l2,
        subsample=settings.subsample,
        n_levels=n_levels,
        l1=l1,
        min_hessian=min(least_rows * one_row, _HUGE),
        min_leaf_share=settings.min_weight_fraction_leaf,
        min_gain=min(min_gain * scale, _HUGE),
    )


class Cells(NamedTuple):
    """The tables that a job sends down trees. Each is None if the job has no use for it."""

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
    boosted: Boosted  # the baseline, and the histories of the foundation's rounds
    new_rounds: range  # their numbers in the model, if nothing stops them
    training: Sample  # with weights of at most 1, as `held` has too
    held: Sample | None
    stopping: Stopping
    is_last: bool  # No later job of the fit needs the table.

    def connected_by(self, communicator: Communicator) -> "BoostingJob":
        """The same job, whose samples are shards, with its sums taken over all the workers."""
        held = self.held and self.held.connected_by(communicator)
        return self._replace(training=self.training.connected_by(communicator), held=held)

    def run(
        self,
        engine: Engine,
        table: InputTable,
        held_table: InputTable,
        report: Callable[[int, float], None],
    ) -> Outcome:
        """Boost. `held_table` has the rows of `held`, and may be `table` itself."""
        read, training = self.features.table(table, self.folds), self.training
        kept = training.rows if len(training.rows) < table.n_rows else None
        start, is_warm = self.foundation.features, self.new_rounds.start > 0
        cells = Cells(
            start.table(table, self.folds) if is_warm else None,
            start.table(held_table) if self.held and is_warm else None,
            self.features.table(held_table) if self.held else None,
        )
        with refusing(engine, read, self.binning, self.plan.loss.n_outputs, len(training.rows)):
            return self.run_encoded(engine, encode(engine, read, self.binning, kept), cells, report)

    def run_encoded(
        self,
        engine: Engine,
        encoded: EncodedTable,
        cells: Cells,
        report: Callable[[int, float], None],
    ) -> Outcome:
        """Boost on a table that holds just the rows of `training`."""
        rows = self._rows(engine, self.training, cells.training_start)
        booster = Booster(engine, encoded, self.plan, rows)
        watch, callbacks = self._watch(engine, cells), self.stopping.callbacks
        return boost(booster, self.new_rounds.start, self.new_rounds.stop, watch, callbacks, report)

    def _rows(self, engine: Engine, sample: Sample, table: Table | None) -> BoostedRows:
        """Put a sample on the device, with the raw predictions that the new rounds start from."""
        baseline = self.boosted.baseline
        raw = baseline if sample.offsets is None else baseline + sample.offsets
        if table is not None:
            base = np.zeros((table.n_rows, self.plan.loss.n_outputs))
            base[sample.rows] = raw
            model = prediction.Model(self.foundation.trees)
            raw = prediction.add_up(engine, model, table, base, VALUES)[sample.rows]
        loss = self.plan.loss.of(engine, sample)
        return BoostedRows(engine, loss, sample.y, sample.weights, raw, sample.shard)

    def _watch(self, engine: Engine, cells: Cells) -> Watch | None:
        if self.held is None or cells.held is None:
            return None
        n_seen = self.new_rounds.start + 1
        losses, scores = (  # A warm start may be the first fit to validate.
            [np.nan] * n_seen if history is None else history[:n_seen].tolist()
            for history in (self.boosted.validation_history, self.boosted.validation_scores)
        )
        return Watch(
            prediction.cells_to_walk(engine, cells.held, self.held.rows),
            self._rows(engine, self.held, cells.held_start),
            self.stopping,
            list(zip(losses, scores, strict=True)),
        )
