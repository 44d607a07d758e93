"""Opens a model file."""

from typing import Any

from sklearn.base import is_classifier

from gputrees.estimators import boosters, forests, parameter_table, ranker, trees
from gputrees.estimators.base import GputreesEstimator, set_fit
from gputrees.estimators.base_booster import BaseBooster
from gputrees.storage import container, state, values
from gputrees.storage.checks import Record, require
from gputrees.training.losses import NDCG_AT

_ESTIMATORS: dict[str, type[GputreesEstimator]] = {
    kind.__name__: kind
    for kind in (
        trees.DecisionTreeClassifier,
        trees.DecisionTreeRegressor,
        forests.RandomForestClassifier,
        forests.RandomForestRegressor,
        forests.ExtraTreesClassifier,
        forests.ExtraTreesRegressor,
        boosters.GradientBoostingClassifier,
        boosters.GradientBoostingRegressor,
        ranker.GradientBoostingRanker,
    )
}


def load(path: container.PathOrFile) -> Any:
    """Open the estimator that `save` wrote. This runs no code from the file, and needs no GPU.

    A truncated, altered, foreign or newer file is a ValueError.

    Parameters
    ----------
    path : str, path-like or binary file object
        The model file. A file object is read from where it stands to its end, and left open.

    Returns
    -------
    estimator
    """
    name = container.name_of(path)
    try:
        return _estimator(*container.read(path))
    # JSON can put any type, at any depth, where another belongs.
    except (RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"Cannot load {name}. {error}") from error


def _estimator(stored: dict[str, Any], arrays: dict[str, Any]) -> GputreesEstimator:
    document = Record(stored, "contents")
    name = document.take("estimator", str)
    require(name in _ESTIMATORS, f"gputrees has no estimator {name!r:.80}.")
    parameters, fields = document.take("parameters", dict), document.take("fit", dict)
    document.finish()
    model = _ESTIMATORS[name](**{key: values.decode(data) for key, data in parameters.items()})
    parameter_table.check(model)
    fit = state.unpack(fields | {"classes": values.decode(fields.get("classes"))}, arrays)
    require(
        is_classifier(model) == (fit.classes is not None)
        and isinstance(model, BaseBooster) == (fit.boosted is not None)
        and isinstance(model, ranker.GradientBoostingRanker) == fit.criterion.startswith(NDCG_AT)
        and (fit.model.n_trees == 1 or not isinstance(model, trees.BaseDecisionTree)),
        f"Its trees are not those of a {name}.",
    )
    return set_fit(model, fit)
