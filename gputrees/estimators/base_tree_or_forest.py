"""What single trees and forests share: a tree is a forest of one, without a bootstrap."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from gputrees.binning.bins import Binning
from gputrees.core.arrays import Array
from gputrees.core.table import MAX_CLASSES, Table
from gputrees.core.trees import Trees
from gputrees.engines.contract import (
    BINNED,
    ENTROPY,
    ERRORS,
    EXACT,
    MISSING_BIN,
    POISSON,
    RANDOM,
    SQUARES,
    Engine,
)
from gputrees.estimators import parameters
from gputrees.estimators.base import GputreesEstimator
from gputrees.estimators.progress import progress
from gputrees.estimators.tasks import r_squared, squeezed
from gputrees.model import prediction
from gputrees.model.fitted import Bagged, Fit
from gputrees.model.foundation import Foundation
from gputrees.model.label_columns import LabelColumns
from gputrees.tables import InputTable, read_values, read_weights
from gputrees.tables.features import Features
from gputrees.training.bagging import ForestGrower, ForestPlan
from gputrees.training.feature_choice import FeatureChoice, Source
from gputrees.training.level_statistics import LevelStatistics
from gputrees.training.loads import grow_forest, whole_grower
from gputrees.training.sampling import Sampling

_CRITERIA = {
    "entropy": ENTROPY,
    "log_loss": ENTROPY,
    "classification_error": ERRORS,
    "poisson": POISSON,
}


class Outputs(NamedTuple):
    """What a forest is to predict."""

    classes: np.ndarray | None
    label_columns: LabelColumns | None
    y: np.ndarray  # as in `ForestPlan`, for all the rows
    weights: np.ndarray | None


class Job(NamedTuple):
    """A fit that is checked and planned. It needs only the cells of the table now."""

    plan: ForestPlan
    binning: Binning
    features: Features  # that the new trees are trained on
    folds: np.ndarray | None
    foundation: Foundation
    start: Fit  # with the foundation's trees
    n_trees: int  # to end with

    def grower(self, engine: Engine, table: InputTable) -> ForestGrower:
        return whole_grower(engine, self.features.table(table, self.folds), self.binning, self.plan)

    def with_trees(self, trees: Trees | None, device: str) -> Fit:
        return replace(self.start, model=self.foundation.with_trees(trees), device=device)


def _check_counts(y: np.ndarray, weights: np.ndarray | None) -> None:
    if y.min() < 0:
        raise ValueError(
            f'y holds {y.min()} in row {y.min(axis=1).argmin()}, but criterion="poisson" takes no '
            "negative target. Drop it, or use another criterion."
        )
    if not (y if weights is None else y[weights > 0]).any():
        raise ValueError('criterion="poisson" needs a positive target, but y is all zeros.')


class BaseTreeOrForest(GputreesEstimator):
    criterion: str
    min_samples_split: float
    min_weight_fraction_leaf: float
    min_impurity_decrease: float
    max_leaf_nodes: int | None
    ccp_alpha: float
    splitter: str

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _count_trees(self) -> int:
        return 1

    def _count_draws(self, n_rows: int) -> int | None:
        return None

    def _with_out_of_bag(self, fit: Fit, job: Job, engine: Engine, table: InputTable) -> Fit:
        return fit

    def _read_outputs(self, y: Any, sample_weight: Any, n_rows: int) -> Outputs:
        raise NotImplementedError

    def _plan(self, source: Source, y: Any, sample_weight: Any) -> Job:
        schema, n_rows = source.schema, source.n_rows
        classes, label_columns, y, weights = self._read_outputs(y, sample_weight, n_rows)
        n_outputs = y.shape[1] if classes is None else len(classes)
        if n_outputs > MAX_CLASSES:
            raise ValueError(f"y has {n_outputs:,} outputs, and the limit is {MAX_CLASSES:,}.")
        if self.criterion == "poisson":
            _check_counts(y, weights)
        signs = self._signs(schema, n_outputs <= 1 + (classes is not None) and not label_columns)
        if (kept := parameters.rows_with_weight(weights)) is not None and weights is not None:
            y, weights = y[kept], weights[kept]
        seed = self._seed()
        sampling = Sampling(seed, len(y), self._count_draws(len(y)), kept)
        choice = FeatureChoice(LevelStatistics(y, weights, seed), kept, schema.n_columns)
        features = choice.features(source)
        search = RANDOM if self.splitter == "random" else BINNED if self.max_bins else EXACT
        rule = self._rule(search, len(y), len(features), seed, self.min_samples_split)
        plan = ForestPlan(
            rule._replace(
                criterion=_CRITERIA.get(self.criterion, SQUARES), signs=features.signs(signs)
            ),
            sampling,
            y,
            weights,
            features.n_levels(schema),
            float(self.min_weight_fraction_leaf),
            float(self.min_impurity_decrease),
            getattr(self, "class_weight", None) == "balanced_subsample",
            parameters.count_leaves(self.max_leaf_nodes, len(y)),
            float(self.ccp_alpha),
        )
        n_trees = self._count_trees()
        # Friedman's improvement is the fall in squared error.
        criterion = "squared_error" if self.criterion == "friedman_mse" else self.criterion
        foundation = self._foundation(n_trees, n_outputs, criterion, schema, features)
        start = Fit(
            foundation.model,
            schema,
            foundation.features.for_prediction(),
            classes,
            n_outputs,
            criterion,
            parameters.count_features(self.max_features, schema.n_columns),
            n_rows,
            seed,
            "cpu",
            bagged=Bagged(sampling),
            label_columns=label_columns,
            signs=signs,
        )
        binning = Binning(int(self.max_bins or MISSING_BIN), False)
        return Job(
            plan, binning, features, choice.folds(features, n_rows), foundation, start, n_trees
        )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the model on a table and its targets. A failed fit leaves the estimator as it was.

        Returns
        -------
        self
        """
        table = self._start_fit(X)
        job = self._plan(table, y, sample_weight)
        return self._finish_fit(table, lambda engine: self._grow(engine, table, job))

    def _grow(self, engine: Engine, table: InputTable, job: Job) -> Fit:
        first, trees = job.start.model.n_trees, None
        with progress(self.verbose, job.n_trees - first, "tree") as report:
            if first < job.n_trees:
                host = partial(replace(self._hardware(), device="cpu").make_engine, None)
                cells, numbers = job.features.table(table, job.folds), range(first, job.n_trees)
                trees = grow_forest(engine, host, cells, job.binning, job.plan, numbers, report)
            return self._with_out_of_bag(job.with_trees(trees, engine.name), job, engine, table)

    def _average(self, X: Any) -> Array:
        fit, mode = self._fitted, self._mode

        def compute(engine: Engine, table: Table, on_device: bool) -> Array:
            zeros = np.zeros(fit.n_outputs)
            totals = prediction.add_up(engine, fit.model, table, zeros, mode, on_device)
            if fit.label_columns:
                return fit.label_columns.as_shares(totals)
            totals /= fit.model.n_trees
            return totals

        return self._run(X, compute)


class TreeOrForestRegressor(RegressorMixin, BaseTreeOrForest):
    def _read_outputs(self, y: Any, sample_weight: Any, n_rows: int) -> Outputs:
        targets = read_values(y, n_rows, True).reshape(n_rows, -1)
        return Outputs(None, None, targets, read_weights(sample_weight, n_rows))

    @property
    def n_outputs_(self) -> int:
        """The number of targets or label columns."""
        return self._fitted.n_outputs

    def predict(self, X: Any) -> Array:
        """The mean target in each row's leaf, averaged over the trees.

        Returns
        -------
        array of shape (n_rows,) or (n_rows, n_outputs)
        """
        return squeezed(self._average(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of the predictions.

        Returns
        -------
        float
        """
        return r_squared(y, self.predict(X), sample_weight)
