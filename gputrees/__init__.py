"""Decision trees, forests and gradient boosting: the same model on GPU and CPU."""

from gputrees.estimators.boosters import GradientBoostingClassifier, GradientBoostingRegressor
from gputrees.estimators.forests import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gputrees.estimators.trees import DecisionTreeClassifier, DecisionTreeRegressor
from gputrees.impurity import entropy, gini

__all__ = [
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "entropy",
    "gini",
]
