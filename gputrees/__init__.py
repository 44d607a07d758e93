"""Decision trees, forests and gradient boosting: the same model on GPU and CPU."""

from importlib import import_module
from types import ModuleType

from gputrees.core.impurity import entropy, gini
from gputrees.display.charts import plot_importances, plot_loss
from gputrees.display.diagram import plot_tree
from gputrees.display.text import export_text
from gputrees.estimators.boosters import GradientBoostingClassifier, GradientBoostingRegressor
from gputrees.estimators.comparison import same_model
from gputrees.estimators.forests import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gputrees.estimators.importances import oob_permutation_importance
from gputrees.estimators.loading import load
from gputrees.estimators.ranker import GradientBoostingRanker
from gputrees.estimators.trees import DecisionTreeClassifier, DecisionTreeRegressor
from gputrees.export import export_input, shap_explainer, to_onnx, to_sklearn, to_treelite
from gputrees.tables.doubts import TableWarning

__version__ = "0.3.0"

__all__ = [
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRanker",
    "GradientBoostingRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "TableWarning",
    "entropy",
    "export_input",
    "export_text",
    "gini",
    "load",
    "oob_permutation_importance",
    "plot_importances",
    "plot_loss",
    "plot_tree",
    "same_model",
    "shap_explainer",
    "to_onnx",
    "to_sklearn",
    "to_treelite",
]


def __getattr__(name: str) -> ModuleType:
    if name == "dask":  # Dask is optional, and slow to import.
        return import_module("gputrees.dask")
    raise AttributeError(f"module 'gputrees' has no attribute {name!r}")
