"""The values that take the place of "auto" among boosting's parameters."""

import math
from typing import Any

import numpy as np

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
DEPTH = 6  # unless `max_leaf_nodes` limits the trees
PATIENCE, MOST_ROUNDS = 60, 5000
# The least fall in log loss, summed over the validation rows, that counts as an improvement. If the
# rows are few and all classed rightly, their loss falls for ever, and the model only gets too sure.
LEAST_LOG_LOSS_FALL = 0.1
ROUNDS_UNMEASURED = 100  # where no row can be set aside
_MORE_ROUNDS = 0.75  # times the share of rows that was set aside: 15% for a fifth
# A leaf should expect about so many positive targets where most are zero, and so many rows beyond
# an outer quantile. But it need not hold over this share of all the rows.
POSITIVE_ROWS, TAIL_ROWS, _LARGEST_LEAF = 100, 10, 0.1
_FEW_TARGETS = 20  # Among so few values a quantile lands on a tie, and covers its share anyway.
_LEAST_LEAVES = 15  # A tree on a small table still has room for this many.


def filled_in(given: dict[str, Any], earlier: Boosted | None) -> dict[str, Any]:
    """Values for those of the `given` parameters that are "auto".

    `n_estimators` and `min_child_weight` get None, since they depend on the data.
    """
    values: dict[str, Any] = _ACCURATE if given["n_estimators"] == "auto" else _PLAIN
    if earlier and earlier.is_automatic:
        values = _ACCURATE | {"learning_rate": earlier.learning_rate}
    depth = None if given["max_leaf_nodes"] else DEPTH
    values = values | {"n_estimators": None, "min_child_weight": None, "max_depth": depth}
    return {name: value for name, value in values.items() if given[name] == "auto"}


def leaf_rows(usual: float, n_rows: int) -> float:
    """The fewest rows in a leaf: the usual number, unless a small table needs fewer."""
    return min(max(n_rows // _LEAST_LEAVES, 1), usual)


def least_hessian(loss: Any, alpha: float, y: np.ndarray) -> float:
    """The least hessian in a leaf, in ordinary rows, for a loss that a rare kind of row decides.

    Smaller leaves would single out those few rows, and new rows would then fall outside a quantile
    or exceed the predicted total. Unlike a count of rows, a hessian still allows a small leaf where
    a rate has been found to be high.
    """
    n_rows = 0.0
    if loss == "quantile" and len(np.unique(y)) > _FEW_TARGETS:
        n_rows = TAIL_ROWS * abs(1 - 2 * alpha) / min(alpha, 1 - alpha)
    elif loss in ("poisson", "tweedie"):
        n_rows = POSITIVE_ROWS * (len(y) / np.count_nonzero(y) - 1)
    return min(n_rows, len(y) * _LARGEST_LEAF)


def in_words(name: str) -> str:
    """What `filled_in` gives a parameter, for its documentation."""
    plain, accurate = (
        "all" if each[name] is None else f"{each[name]:g}" for each in (_PLAIN, _ACCURATE)
    )
    return f'"auto" is {plain}, or {accurate} under `n_estimators="auto"`.'


def rounds_for_all(n_best: int, n_trained: int, n_rows: int) -> int:
    """The rounds for `n_rows`, if `n_best` were best on `n_trained` of them."""
    return math.ceil(n_best * (1 + _MORE_ROUNDS * (1 - n_trained / n_rows)))
