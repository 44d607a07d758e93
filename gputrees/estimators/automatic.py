"""What boosting's settings of "auto" come to."""

import math
from typing import Any

from gputrees.model.fitted import Boosted

_PLAIN = {
    "learning_rate": 0.1,
    "min_samples_leaf": 20,
    "l2_regularization": 5.0,
    "subsample": 1.0,
    "max_features": None,
    "validation_fraction": 0.1,
}
# With n_estimators="auto".
_ACCURATE = {
    "learning_rate": 0.04,
    "min_samples_leaf": 10,
    "l2_regularization": 3.0,
    "subsample": 0.8,
    "max_features": 0.35,
    "validation_fraction": 0.2,
}
PATIENCE, MOST_ROUNDS = 60, 5000
# In all the validation rows together. Where they are few and all classed rightly, their log loss
# falls for ever, and only makes the model too sure.
LEAST_LOG_LOSS_FALL = 0.1
ROUNDS_UNMEASURED = 100  # where no row can be set aside
_MORE_ROUNDS = 0.75  # times the share of rows that was set aside: 15% for a fifth
_LEAST_LEAVES = 15  # for which a small table is left room


def filled_in(given: dict[str, Any], n_rows: int, earlier: Boosted | None) -> dict[str, Any]:
    """Values for those of the `given` parameters that are "auto", but for `n_estimators`."""
    values: dict[str, Any] = dict(_ACCURATE if given["n_estimators"] == "auto" else _PLAIN)
    if earlier and earlier.is_automatic:
        values = _ACCURATE | {"learning_rate": earlier.learning_rate}
    values["min_samples_leaf"] = min(max(n_rows // _LEAST_LEAVES, 1), values["min_samples_leaf"])
    return {name: value for name, value in values.items() if given[name] == "auto"}


def in_words(name: str) -> str:
    """What `filled_in` gives a parameter, for its documentation."""
    plain, accurate = (
        "all" if each[name] is None else f"{each[name]:g}" for each in (_PLAIN, _ACCURATE)
    )
    return f'"auto" is {plain}, or {accurate} under `n_estimators="auto"`.'


def rounds_for_all(n_best: int, n_trained: int, n_rows: int) -> int:
    """The rounds for `n_rows`, if `n_best` were best on `n_trained` of them."""
    return math.ceil(n_best * (1 + _MORE_ROUNDS * (1 - n_trained / n_rows)))
