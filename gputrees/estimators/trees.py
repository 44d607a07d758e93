"""Single decision trees."""

from typing import Any

from gputrees.core.arrays import Array
from gputrees.estimators.base_tree_or_forest import (
    BaseTreeOrForest,
    TreeOrForestClassifier,
    TreeOrForestRegressor,
)
from gputrees.estimators.public import public
from gputrees.model.tree_view import TreeView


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
        min_impurity_decrease: float = 0.0,
        class_weight: Any = None,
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
        min_impurity_decrease: float = 0.0,
        max_bins: int | None = None,
        categorical_features: Any = None,
        random_state: Any = None,
        device: str = "auto",
        engine: str = "fused",
        n_jobs: int | None = None,
        verbose: int | None = None,
    ) -> None:
        self._keep(locals())
