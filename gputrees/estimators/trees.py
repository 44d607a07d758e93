"""Single decision trees."""

from typing import Any, ClassVar

from sklearn.utils._param_validation import StrOptions

from gputrees.core.arrays import Array
from gputrees.estimators import parameters
from gputrees.estimators.base_tree_or_forest import (
    BaseTreeOrForest,
    TreeOrForestClassifier,
    TreeOrForestRegressor,
)
from gputrees.model.tree_view import TreeView

_CONSTRAINTS = {**parameters.TREE, "splitter": [StrOptions({"best", "random"})]}


class BaseDecisionTree(BaseTreeOrForest):
    @property
    def tree_(self) -> TreeView:
        """The tree as scikit-learn's arrays."""
        return self._derived("tree", TreeView)

    def get_depth(self) -> int:
        """The most splits between the root and a leaf."""
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        return self.tree_.n_leaves

    def apply(self, X: Any) -> Array:
        """(n_rows,): the node of `tree_` at which each row ends."""
        return self._find_leaves(X)[:, 0]


class DecisionTreeClassifier(TreeOrForestClassifier, BaseDecisionTree):
    """A classification tree, by exact search unless `max_bins` is set. See docs/parameters.md."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **_CONSTRAINTS,
        "criterion": parameters.CLASS_CRITERION,
        "class_weight": parameters.CLASS_WEIGHT,
    }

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


class DecisionTreeRegressor(TreeOrForestRegressor, BaseDecisionTree):
    """A regression tree, by exact search unless `max_bins` is set. See docs/parameters.md."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **_CONSTRAINTS,
        "criterion": parameters.VALUE_CRITERION,
    }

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
