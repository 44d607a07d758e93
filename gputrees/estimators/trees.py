"""Single decision trees."""

from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.base import clone
from sklearn.utils import Bunch

from gputrees.core.arrays import Array, to_host
from gputrees.engines.contract import Engine
from gputrees.estimators.base_tree_or_forest import (
    BaseTreeOrForest,
    TreeOrForestRegressor,
)
from gputrees.estimators.public import public
from gputrees.estimators.tree_classifier import TreeOrForestClassifier
from gputrees.model.fitted import Fit
from gputrees.model.paths import paths_to
from gputrees.model.summaries import Summary
from gputrees.model.tree_view import TreeView
from gputrees.model.weakest_links import pruning_path


class BaseDecisionTree(BaseTreeOrForest):
    @property
    def tree_(self) -> TreeView:
        """The tree as scikit-learn's arrays, which `help(model.tree_)` explains."""
        return self._derived("tree", TreeView)

    def get_depth(self) -> int:
        """The most splits from root to leaf.

        Returns
        -------
        int
        """
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        """The number of leaves.

        Returns
        -------
        int
        """
        return self.tree_.n_leaves

    def apply(self, X: Any) -> Array:
        """The node of `tree_` at which each row ends.

        Returns
        -------
        array of shape (n_rows,)
        """
        return self._find_leaves(X)[:, 0]

    def decision_path(self, X: Any) -> csr_matrix:
        """1 for each node of `tree_` that a row passes. The result is on the host.

        Returns
        -------
        sparse matrix of shape (n_rows, n_nodes)
        """
        return paths_to(self.trees_, to_host(self._find_leaves(X)))

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """Each `ccp_alpha` at which a tree on this table loses a branch, from 0 up.

        `impurities` is the weighted impurity of the leaves that are left. This estimator stays as
        it was.

        Returns
        -------
        Bunch of the arrays ccp_alphas and impurities
        """
        whole = clone(self).set_params(ccp_alpha=0.0)
        table = whole._start_fit(X)
        job, decreases = whole._plan(table, y, sample_weight), list[np.ndarray]()

        def grow(engine: Engine) -> Fit:
            # The very numbers that a fit compares with `ccp_alpha`, so that each alpha cuts.
            tree = job.grower(engine, table).grow_batch(
                engine, 0, 1, lambda: None, decreases.append
            )
            return job.with_trees(tree, engine.name)

        fit = whole._finish_fit(table, grow)._fit
        alphas, impurities = pruning_path(Summary(fit, fit.model.on_host()), decreases[-1])
        return Bunch(ccp_alphas=alphas, impurities=impurities)


@public("tree", "classifier")
class DecisionTreeClassifier(TreeOrForestClassifier, BaseDecisionTree):
    """A classification tree, by exact search unless `max_bins` is set."""

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        class_weight: Any = None,
        monotonic_cst: Any = None,
        max_bins: int | None = None,
        categorical_features: Any = None,
        random_state: Any = None,
        device: str = "auto",
        engine: str = "fused",
        n_jobs: int | None = None,
        verbose: int | None = None,
    ) -> None:
        self._keep(locals())


@public("tree", "regressor")
class DecisionTreeRegressor(TreeOrForestRegressor, BaseDecisionTree):
    """A regression tree, by exact search unless `max_bins` is set."""

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        max_bins: int | None = None,
        categorical_features: Any = None,
        random_state: Any = None,
        device: str = "auto",
        engine: str = "fused",
        n_jobs: int | None = None,
        verbose: int | None = None,
    ) -> None:
        self._keep(locals())
