"""The values that take the place of "auto" among boosting's parameters."""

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
# The least fall in log loss, summed over the validation rows, that counts as an improvement. If the
# rows are few and all classed rightly, their loss falls for ever, and the model only gets too sure.
LEAST_LOG_LOSS_FALL = 0.1
ROUNDS_UNMEASURED = 100  # where no row can be set aside
_MORE_ROUNDS = 0.75  # times the share of rows that was set aside: 15% for a fifth
_LEAST_LEAVES = 15  # A tree on a small table still has room for this many.


def filled_in(given: dict[str, Any], earlier: Boosted | None) -> dict[str, Any]:
    """Values for those of the `given` parameters that are "auto". `n_estimators` gets None."""
    values: dict[str, Any] = _ACCURATE if given["n_estimators"] == "auto" else _PLAIN
    if earlier and earlier.is_automatic:
        values = _ACCURATE | {"learning_rate": earlier.learning_rate}
    values = values | {"n_estimators": None}
    return {name: value for name, value in values.items() if given[name] == "auto"}


def leaf_rows(usual: float, n_rows: int) -> float:
    """The fewest rows in a leaf: the usual number, unless a small table needs fewer."""
    return min(max(n_rows // _LEAST_LEAVES, 1), usual)


def in_words(name: str) -> str:
    """What `filled_in` gives a parameter, for its documentation."""
    plain, accurate = (
        "all" if each[name] is None else f"{each[name]:g}" for each in (_PLAIN, _ACCURATE)
    )
    return f'"auto" is {plain}, or {accurate} under `n_estimators="auto"`.'


def rounds_for_all(n_best: int, n_trained: int, n_rows: int) -> int:
    """The rounds for `n_rows`, if `n_best` were best on `n_trained` of them."""
    return math.ceil(n_best * (1 + _MORE_ROUNDS * (1 - n_trained / n_rows)))
