"""Single decision trees."""

from typing import Any

from scipy.sparse import csr_matrix
from sklearn.base import clone
from sklearn.utils import Bunch

from gputrees.core.arrays import Array, to_host
from gputrees.estimators.base import settings_of
from gputrees.estimators.base_tree_or_forest import (
    BaseTreeOrForest,
    TreeOrForestClassifier,
    TreeOrForestRegressor,
)
from gputrees.estimators.public import public
from gputrees.fitting.executors import run_locally
from gputrees.fitting.forest import find_pruning_path
from gputrees.model.paths import paths_to
from gputrees.model.tree_view import TreeView


class BaseDecisionTree(BaseTreeOrForest):
    @property
    def tree_(self) -> TreeView:
        """The tree as scikit-learn's arrays, which `help(model.tree_)` explains."""
        return self._fitted.cached("tree", TreeView)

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
        return self._find_leaves(self._fitted, X)[:, 0]

    def decision_path(self, X: Any) -> csr_matrix:
        """1 for each node of `tree_` that a row passes. The result is on the host.

        Returns
        -------
        sparse matrix of shape (n_rows, n_nodes)
        """
        fit = self._fitted
        return paths_to(fit.model.on_host(), to_host(self._find_leaves(fit, X)))

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """Each `ccp_alpha` at which a tree on this table loses a branch, from 0 up.

        `impurities` is the weighted impurity of the leaves that are left. This estimator stays as
        it was.

        Returns
        -------
        Bunch of the arrays ccp_alphas and impurities
        """
        # The clone has a copy of any generator in `random_state`, so this one's does not move on.
        settings, data = settings_of(clone(self)), {"y": y, "sample_weight": sample_weight}
        alphas, impurities = run_locally(find_pruning_path, settings, X, **data)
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
