"""What the four forests add to a tree: many trees, bootstrap samples and out-of-bag scores."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.metrics import r2_score

from gputrees.core.arrays import Array, to_host
from gputrees.core.callers import users_stack_level
from gputrees.core.table import MAX_ROWS
from gputrees.engines.contract import Engine
from gputrees.estimators.base_tree_or_forest import (
    BaseTreeOrForest,
    Job,
    TreeOrForestRegressor,
)
from gputrees.estimators.tasks import accuracy, squeezed
from gputrees.estimators.tree_classifier import TreeOrForestClassifier, likeliest_outputs
from gputrees.estimators.trees import (
    BaseDecisionTree,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
)
from gputrees.model import prediction
from gputrees.model.fitted import Bagged, Fit
from gputrees.model.paths import paths_to
from gputrees.model.prediction import Model
from gputrees.tables import InputTable
from gputrees.training.feature_choice import Source
from gputrees.training.memory import refuse_out_of_bag
from gputrees.training.sampling import Sampling

_WITH_OUT_OF_BAG = "after a fit with oob_score set"


def _bags(model: Model, sampling: Sampling) -> Iterator[np.ndarray]:
    """Each tree's draws, checked against the number of rows that reached its leaves."""
    trees = model.on_host()
    for tree in range(trees.n_trees):
        rows = sampling.samples(tree)
        if np.count_nonzero(np.bincount(rows)) != trees.between(tree, tree + 1).leaf_rows.sum():
            raise ValueError(
                "The bags of the earlier trees are unknown once a warm start changes the rows, "
                "bootstrap, max_samples or random_state. oob_score and estimators_samples_ need "
                "them: keep those four as they were, or fit with warm_start=False."
            )
        yield rows.astype(np.int32)


class BaseForest(BaseTreeOrForest):
    n_estimators: int
    bootstrap: bool
    max_samples: float | None
    oob_score: Any
    _tree_class: ClassVar[type[BaseDecisionTree]]

    def _check_parameters(self) -> None:
        super()._check_parameters()
        for name in ("max_samples", "oob_score"):
            if getattr(self, name) and not self.bootstrap:
                raise ValueError(f"{name} needs bootstrap=True. Set that, or leave {name} unset.")

    def _count_trees(self) -> int:
        return int(self.n_estimators)

    def _count_draws(self, n_rows: int) -> int | None:
        if not self.bootstrap:
            return None
        wanted = 1.0 if self.max_samples is None else self.max_samples
        n_draws = int(wanted) if isinstance(wanted, Integral) else max(int(wanted * n_rows), 1)
        if n_draws > MAX_ROWS:
            raise ValueError(f"max_samples asks for {n_draws:,} draws. The limit is {MAX_ROWS:,}.")
        return n_draws

    def _plan(self, source: Source, y: Any, sample_weight: Any) -> Job:
        job = super()._plan(source, y, sample_weight)
        if self.oob_score:
            refuse_out_of_bag(source.n_rows, job.start.n_outputs)
            for _ in _bags(job.start.model, job.plan.sampling):
                pass
        return job

    def _with_out_of_bag(self, fit: Fit, job: Job, engine: Engine, table: InputTable) -> Fit:
        if not self.oob_score:
            return fit
        sampling = job.plan.sampling
        rows = job.foundation.features.table(table, job.folds)
        means = prediction.out_of_bag(engine, fit.model, rows, sampling, fit.n_outputs, self._mode)
        return self._score_out_of_bag(fit, job, means)

    def _score_out_of_bag(self, fit: Fit, job: Job, means: np.ndarray) -> Fit:
        """`fit` with these (n_rows, n_outputs) out-of-bag predictions, and their score."""
        sampling = job.plan.sampling
        kept = slice(None) if sampling.kept_rows is None else sampling.kept_rows
        if fit.label_columns:
            means = fit.label_columns.as_shares(means)
        predicted = (means if fit.classes is None else likeliest_outputs(fit, means))[kept]
        is_scored = ~np.isnan(means[kept, 0])
        if not is_scored.all():
            warnings.warn(
                f"{np.count_nonzero(~is_scored)} rows are in every tree's bag. Their out-of-bag "
                "predictions are NaN, and oob_score_ leaves them out. More trees would cover them.",
                stacklevel=users_stack_level(),
            )
        truth, predicted = job.plan.y[is_scored], predicted[is_scored]
        metric = r2_score if fit.classes is None else accuracy
        if fit.classes is not None:
            if callable(self.oob_score):
                truth, predicted = fit.classes[truth], fit.classes[predicted]
        elif fit.n_outputs == 1:
            truth, predicted = truth[:, 0], predicted[:, 0]
        metric = self.oob_score if callable(self.oob_score) else metric
        score = float(metric(truth, predicted)) if len(truth) else np.nan
        return replace(fit, bagged=Bagged(sampling, means, score))

    @property
    def _bagged(self) -> Bagged:
        return self._present(self._fitted.bagged, "bags", "after a forest's fit")

    @property
    def oob_score_(self) -> float:
        """The unweighted score of the out-of-bag predictions.

        It leaves out rows that every tree drew, and rows of weight zero. Only after a fit with
        `oob_score`.
        """
        return self._present(self._bagged.out_of_bag_score, "oob_score_", _WITH_OUT_OF_BAG)

    @property
    def estimators_(self) -> list[BaseDecisionTree]:
        """Each tree as an estimator of its own, with the forest's columns and labels."""
        return self._derived("estimators", self._single_trees)

    @property
    def estimator(self) -> BaseDecisionTree:
        """An unfitted tree with the forest's settings, also before a fit."""
        settings = {name: getattr(self, name) for name in self._tree_class().get_params()}
        if settings.get("class_weight") == "balanced_subsample":
            settings["class_weight"] = "balanced"
        return self._tree_class(**settings)

    @property
    def estimator_(self) -> BaseDecisionTree:
        """`estimator`, as the template of `estimators_`."""
        return self._derived("estimator", lambda _: self.estimator)

    def _single_trees(self, fit: Fit) -> list[BaseDecisionTree]:
        settings = self.estimator_.get_params()
        trees, estimators = fit.model.on_host(), []
        for index in range(trees.n_trees):
            estimators.append(self._tree_class(**settings))
            model = Model(trees.between(index, index + 1))
            estimators[-1]._fit = replace(fit, model=model, bagged=Bagged(self._bagged.sampling))
        return estimators

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """For each tree, the rows that it drew. They are regenerated on each use."""
        return list(_bags(self._fitted.model, self._bagged.sampling))

    def apply(self, X: Any) -> Array:
        """The node at which each row ends in each tree.

        Returns
        -------
        array of shape (n_rows, n_estimators)
        """
        return self._find_leaves(X)

    def decision_path(self, X: Any) -> tuple[csr_matrix, np.ndarray]:
        """1 for each node that a row passes, and where each tree's nodes start. Both on the host.

        Returns
        -------
        sparse matrix of shape (n_rows, n_nodes), and array of shape (n_estimators + 1,)
        """
        trees = self.trees_
        return paths_to(trees, to_host(self._find_leaves(X))), trees.tree_starts.copy()

    def __len__(self) -> int:
        return self._fitted.model.n_trees

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[BaseDecisionTree]:
        return iter(self.estimators_)

    def __bool__(self) -> bool:
        """Python would ask `__len__`, which an unfitted forest cannot answer."""
        return True


class BaseForestClassifier(TreeOrForestClassifier, BaseForest):
    _tree_class = DecisionTreeClassifier

    @property
    def oob_decision_function_(self) -> np.ndarray:
        """(n_rows, n_classes) out-of-bag probabilities, NaN for a row that every tree drew.

        Several label columns are a third axis, with zeros after each one's own classes. Only after
        a fit with `oob_score`.
        """
        shares = self._present(self._bagged.out_of_bag, "oob_decision_function_", _WITH_OUT_OF_BAG)
        columns = self._fit.label_columns
        return columns.padded(shares).swapaxes(1, 2) if columns else shares


class BaseForestRegressor(TreeOrForestRegressor, BaseForest):
    _tree_class = DecisionTreeRegressor

    @property
    def oob_prediction_(self) -> np.ndarray:
        """Out-of-bag predictions, NaN for a row that every tree drew.

        Only after a fit with `oob_score`.
        """
        means = self._present(self._bagged.out_of_bag, "oob_prediction_", _WITH_OUT_OF_BAG)
        return squeezed(means)
