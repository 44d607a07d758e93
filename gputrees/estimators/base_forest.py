"""What the four forests add to a tree: many trees, their bags, and for regressors quantiles."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from scipy.sparse import csr_matrix

from gputrees.core.arrays import Array, to_host
from gputrees.estimators.base import set_fit
from gputrees.estimators.base_tree_or_forest import (
    BaseTreeOrForest,
    TreeOrForestClassifier,
    TreeOrForestRegressor,
)
from gputrees.estimators.results import squeezed
from gputrees.estimators.trees import (
    BaseDecisionTree,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
)
from gputrees.explain import quantiles as search
from gputrees.fitting.out_of_bag import bags
from gputrees.model.fitted import Bagged, Fit
from gputrees.model.paths import paths_to
from gputrees.model.prediction import Model

_WITH_OUT_OF_BAG = "after a fit with oob_score set"


def _bagged(fit: Fit) -> Bagged:
    assert fit.bagged is not None
    return fit.bagged


class BaseForest(BaseTreeOrForest):
    _tree_class: ClassVar[type[BaseDecisionTree]]

    @property
    def oob_score_(self) -> float:
        """The unweighted score of the out-of-bag predictions.

        It leaves out rows of weight zero, and rows that every tree drew, itself or as a copy. Only
        after a fit with `oob_score`.
        """
        score = _bagged(self._fitted).out_of_bag_score
        return self._present(score, "oob_score_", _WITH_OUT_OF_BAG)

    @property
    def estimators_(self) -> list[BaseDecisionTree]:
        """Each tree as an estimator of its own, with the forest's columns and labels."""
        return self._fitted.cached("estimators", self._single_trees)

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
        return self._fitted.cached("estimator", lambda _: self.estimator)

    def _single_trees(self, fit: Fit) -> list[BaseDecisionTree]:
        settings, trees = self.estimator_.get_params(), fit.model.on_host()
        plain = replace(fit, bagged=Bagged(_bagged(fit).sampling))
        models = (Model(trees.between(index, index + 1)) for index in range(trees.n_trees))
        return [set_fit(self._tree_class(**settings), replace(plain, model=one)) for one in models]

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """For each tree, the rows that it drew. They are regenerated on each use."""
        fit = self._fitted
        return list(bags(fit.model.on_host(), _bagged(fit).sampling))

    def apply(self, X: Any) -> Array:
        """The node at which each row ends in each tree.

        Returns
        -------
        array of shape (n_rows, n_estimators)
        """
        return self._find_leaves(self._fitted, X)

    def decision_path(self, X: Any) -> tuple[csr_matrix, np.ndarray]:
        """1 for each node that a row passes, and where each tree's nodes start. Both on the host.

        Returns
        -------
        sparse matrix of shape (n_rows, n_nodes), and array of shape (n_estimators + 1,)
        """
        trees = (fit := self._fitted).model.on_host()
        return paths_to(trees, to_host(self._find_leaves(fit, X))), trees.tree_starts.copy()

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
        columns = (fit := self._fitted).label_columns
        shares = self._present(_bagged(fit).out_of_bag, "oob_decision_function_", _WITH_OUT_OF_BAG)
        return columns.padded(shares).swapaxes(1, 2) if columns else shares


class BaseForestRegressor(TreeOrForestRegressor, BaseForest):
    _tree_class = DecisionTreeRegressor

    @property
    def oob_prediction_(self) -> np.ndarray:
        """Out-of-bag predictions, NaN for a row that every tree drew.

        Only after a fit with `oob_score`.
        """
        means = _bagged(self._fitted).out_of_bag
        return squeezed(self._present(means, "oob_prediction_", _WITH_OUT_OF_BAG))

    def predict_quantiles(self, X: Any, quantiles: Any) -> Array:
        """Quantiles of the training targets in and around each row's leaves, by their weights.

        This is Meinshausen's quantile regression forest, calibrated on held-out rows. Each result
        is one of the targets, and a higher quantile is never lower. Only after a fit with
        `keep_targets=True`.

        Returns
        -------
        array of shape (n_rows, n_quantiles) or (n_rows, n_outputs, n_quantiles)
        """
        fit, shares = self._fitted, search.read_quantiles(quantiles)
        if _bagged(fit).kept_targets is None:
            raise ValueError("Quantiles need the training targets. Fit with keep_targets=True.")
        table = self._read(fit, X)
        found = self._hardware().predict(
            table, fit.model.n_trees, lambda engine: search.predict(engine, fit, table, shares)
        )
        outputs = [fit.n_outputs] if fit.n_outputs > 1 else []
        return found.reshape(table.n_rows, *outputs, *shares.shape)
