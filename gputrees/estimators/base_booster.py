"""What the two boosted estimators share."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from gputrees.binning.bins import Binning, encode
from gputrees.core.arrays import Array, namespace
from gputrees.core.table import MAX_ROWS, Table
from gputrees.engines.contract import BINS_ONLY, EXACT, MISSING_BIN, VALUES, Engine
from gputrees.estimators import parameters
from gputrees.estimators.base import GputreesEstimator
from gputrees.estimators.devices import deliver
from gputrees.estimators.progress import progress
from gputrees.model import prediction
from gputrees.model.fitted import Boosted, Fit
from gputrees.model.prediction import Model
from gputrees.tables import InputTable, read_table
from gputrees.training.boosting import boost
from gputrees.training.feature_choice import FeatureChoice
from gputrees.training.fixed_point import one_row_weight
from gputrees.training.level_statistics import LevelStatistics
from gputrees.training.losses import Loss, make_loss
from gputrees.training.memory import refusing
from gputrees.training.rounds import BoostedRows, Booster, BoostingPlan
from gputrees.training.stopping import Validation, hold_out


class Sample(NamedTuple):
    """Some rows of a table, with their targets and positive weights."""

    table: InputTable
    rows: np.ndarray
    y: np.ndarray
    weights: np.ndarray

    @staticmethod
    def of(table: InputTable, y: np.ndarray, weights: np.ndarray | None) -> "Sample":
        if weights is None:
            return Sample(table, np.arange(len(y)), y.astype(float), np.ones(len(y)))
        return Sample(table, np.arange(len(y)), y.astype(float), weights).where(weights > 0)

    def where(self, chosen: np.ndarray) -> "Sample":
        return Sample(self.table, self.rows[chosen], self.y[chosen], self.weights[chosen])


class BaseBooster(GputreesEstimator):
    n_estimators: int
    loss: str
    learning_rate: float
    l2_regularization: float
    subsample: float
    n_iter_no_change: int | None
    validation_fraction: float
    tol: float

    def _count_outputs(self, classes: np.ndarray | None, y: np.ndarray) -> int:
        """The trees in a round. Refuses targets that the loss cannot take."""
        raise NotImplementedError

    def _read_validation(
        self, y: Any, sample_weight: Any, n_rows: int, classes: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        raise NotImplementedError

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Boost on a table and its targets. A failed fit leaves the estimator as it was.

        The loss on `X_val` and `y_val` is recorded after each round. Without them,
        `n_iter_no_change` sets `validation_fraction` of the rows aside for that.

        Returns
        -------
        self
        """
        table = self._start_fit(X)
        classes, y, weights = self._read_targets(y, sample_weight, table.n_rows)
        training, held, seed = Sample.of(table, y, weights), None, self._seed()
        n_outputs = self._count_outputs(classes, training.y)
        if n_outputs * len(training.y) > MAX_ROWS:
            raise ValueError(
                f"Boosting takes at most {MAX_ROWS:,} rows × classes, and this fit has "
                f"{len(training.y):,} × {n_outputs:,}. Use fewer rows, or a forest."
            )
        if X_val is not None and y_val is not None:
            try:
                other = read_table(X_val, table.schema, estimator_name=type(self).__name__)
                targets = self._read_validation(y_val, sample_weight_val, other.n_rows, classes)
            except ValueError as error:
                raise ValueError(f"In the validation data: {error}") from error
            held = Sample.of(other, *targets)
        elif not (X_val is y_val is sample_weight_val):
            raise ValueError("Validation needs both X_val and y_val.")
        elif self.n_iter_no_change is not None:
            groups = training.y * (classes is not None)
            is_held = hold_out(seed, groups.astype(np.int64), float(self.validation_fraction))
            if not is_held.any():
                raise ValueError("There are too few rows to set any aside. Pass X_val and y_val.")
            training, held = training.where(~is_held), training.where(is_held)
        return self._finish_fit(
            table, lambda engine: self._boost(engine, training, held, classes, n_outputs, seed)
        )

    def _plan(
        self, training: Sample, n_levels: np.ndarray, loss: Loss, baseline: np.ndarray, seed: int
    ) -> BoostingPlan:
        search, weights = BINS_ONLY if self.max_bins else EXACT, training.weights
        one_row = loss.l2_unit(baseline) * (one_row_weight(weights) / weights.max())
        return BoostingPlan(
            self._rule(search, len(training.y), len(n_levels), seed, 2)._replace(boosting=True),
            loss,
            seed,
            # The baseline is the best single leaf already.
            learning_rate=0.0 if self.max_depth == 0 else float(self.learning_rate),
            l2=float(self.l2_regularization * one_row),
            subsample=float(self.subsample),
            n_levels=n_levels,
        )

    def _boost(
        self,
        engine: Engine,
        training: Sample,
        held: Sample | None,
        classes: np.ndarray | None,
        n_outputs: int,
        seed: int,
    ) -> Fit:
        table, n_rounds = training.table, int(self.n_estimators)
        kept = training.rows if len(training.rows) < table.n_rows else None
        targets = training.y[:, None] if classes is None else training.y.astype(np.int64)
        statistics = LevelStatistics(targets, training.weights, seed)
        choice = FeatureChoice(statistics, kept, table.n_columns)
        features, n_trees = choice.features(table), n_rounds * n_outputs
        folds = choice.folds(features, table.n_rows)
        foundation = self._foundation(n_trees, n_outputs, self.loss, table.schema, features)
        model = foundation.model
        earlier, first = self._boosted if self._warm_fit() else None, model.n_trees // n_outputs
        alpha = float(getattr(self, "alpha", 0.5))
        if earlier and self.loss == "quantile" and alpha != earlier.alpha:
            raise ValueError(
                f"A warm start must keep the model's alpha={earlier.alpha}, but has {alpha}."
            )
        loss = make_loss(self.loss, alpha, n_outputs)
        shares = training.weights / training.weights.max()
        baseline = earlier.baseline if earlier else loss.baseline(training.y, shares)

        def rows_of(sample: Sample) -> BoostedRows:
            raw_predictions = baseline
            if first:
                read = foundation.features.table(
                    sample.table, folds if sample is training else None
                )
                totals = prediction.add_up(engine, model, read, baseline, VALUES)
                raw_predictions = totals[sample.rows]
            return BoostedRows(
                engine, loss, sample.y, sample.weights / sample.weights.max(), raw_predictions
            )

        def validation() -> Validation | None:
            if held is None:
                return None
            # A warm start may be the first fit to validate.
            seen = np.full(first + 1, np.nan)
            if earlier and earlier.validation_history is not None:
                seen = earlier.validation_history[: first + 1]
            cells = prediction.cells_of(engine, features.table(held.table), held.rows)
            patience, tolerance = self.n_iter_no_change, float(self.tol)
            return Validation(cells, rows_of(held), seen.tolist(), patience, tolerance)

        read = features.table(table, folds)
        plan = self._plan(training, read.n_levels, loss, baseline, seed)
        binning = Binning(int(self.max_bins or MISSING_BIN), plan.rule.search == BINS_ONLY)
        with (
            refusing(engine, read, binning, n_outputs),
            progress(self.verbose, n_rounds - first, "round") as report,
        ):
            booster = Booster(engine, encode(engine, read, binning, kept), plan, rows_of(training))
            trees, losses, validation_losses = boost(booster, first, n_rounds, validation(), report)
        if earlier:
            losses = np.concatenate([earlier.loss_history[:first], losses])
        boosted = Boosted(
            baseline,
            alpha,
            float(self.learning_rate),
            booster.rows.total_weight,
            _without_rounding_rises(losses),
            validation_losses,
        )
        if earlier:
            foundation.model = _keeping_importances(model, earlier, boosted)
        return Fit(
            foundation.with_trees(trees),
            table.schema,
            foundation.features.for_prediction(),
            classes,
            n_outputs,
            self.loss,
            parameters.count_features(self.max_features, table.n_columns),
            table.n_rows,
            seed,
            engine.name,
            boosted=boosted,
        )

    @property
    def _boosted(self) -> Boosted:
        return self._present(self._fitted.boosted, "rounds", "after boosting")

    @property
    def n_estimators_(self) -> int:
        """The rounds kept: fewer than `n_estimators` if it stopped early."""
        return self._fitted.model.n_trees // self._fit.n_outputs

    @property
    def n_trees_per_iteration_(self) -> int:
        """The trees in a round."""
        return self._fitted.n_outputs

    @property
    def loss_history_(self) -> np.ndarray:
        """The mean training loss before the first round and after each round kept.

        It is squared or absolute error, pinball loss, half the Poisson deviance, or log loss.
        """
        return self._boosted.loss_history

    @property
    def validation_history_(self) -> np.ndarray:
        """The mean validation loss before the first round and after each round run.

        Only after a fit with `X_val` or `n_iter_no_change`.
        """
        when = "after a fit with X_val or n_iter_no_change"
        return self._present(self._boosted.validation_history, "validation_history_", when)

    def _linked(self, raw_predictions: Array, is_raw: bool) -> Array:
        outputs = raw_predictions if is_raw else self._fit.link.inverse(raw_predictions.T).T
        return namespace(outputs).asarray(outputs, copy=True)

    def _outputs(self, X: Any, is_raw: bool) -> Array:
        model, baseline = self._fitted.model, self._boosted.baseline

        def compute(engine: Engine, table: Table, on_device: bool) -> Array:
            raw_predictions = prediction.add_up(engine, model, table, baseline, VALUES, on_device)
            return self._linked(raw_predictions, is_raw)

        return self._run(X, compute)

    def _staged(self, X: Any, is_raw: bool) -> Iterator[Array]:
        table = self._read_features(X)
        trees, n_outputs = self.trees_, self._fit.n_outputs
        engine = self._hardware().prediction_engine(table, trees.n_trees)
        with engine.scope():
            cells = engine.asarray(table.row_block(0, table.n_rows))
            raw_predictions = engine.asarray(np.tile(self._boosted.baseline, (table.n_rows, 1)))
        for first in range(0, trees.n_trees, n_outputs):
            with engine.scope():  # Not across the yield: the caller may never come back.
                one_round = trees.between(first, first + n_outputs).moved(engine.asarray)
                engine.add_leaves(one_round, cells, raw_predictions, VALUES)
                outputs = deliver(self._linked(raw_predictions, is_raw), table)
            yield outputs


def _keeping_importances(model: Model, before: Boosted, after: Boosted) -> Model:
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
