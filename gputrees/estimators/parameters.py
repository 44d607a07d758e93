"""What the parameters come to for a table of a given size."""

import math
from collections.abc import Iterable
from itertools import compress
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from gputrees.core.table import MAX_ROWS

UNLIMITED = 2**31 - 1


def seed_of(random_state: Any) -> int:
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**63 - 1, dtype=np.int64))


def count_rows(setting: float, n_rows: int) -> int:
    """A number of rows, given as itself or as a share of them all."""
    return min(
        int(setting) if isinstance(setting, Integral) else math.ceil(setting * n_rows), UNLIMITED
    )


def count_leaves(max_leaf_nodes: int | None, n_rows: int) -> int | None:
    """None where no tree could pass the limit."""
    return int(max_leaf_nodes) if max_leaf_nodes and max_leaf_nodes < n_rows else None


def count_features(max_features: Any, n_columns: int) -> int:
    if max_features is None:
        return n_columns
    if isinstance(max_features, Integral):
        return min(int(max_features), n_columns)
    if isinstance(max_features, str):
        return max(int({"sqrt": math.sqrt, "log2": math.log2}[max_features](n_columns)), 1)
    return max(int(max_features * n_columns), 1)


def find_labels(classes: np.ndarray, labels: Iterable[Any]) -> np.ndarray:
    """The index in `classes` of each label, or -1. A time matches in any unit or type."""
    if classes.dtype.kind in "mM":
        matches = (np.flatnonzero(classes == label) for label in labels)
        return np.array([found[0] if len(found) else -1 for found in matches], np.int64)
    indices = {label: index for index, label in enumerate(classes.tolist())}
    return np.array([indices.get(label, -1) for label in labels], np.int64)


def _class_factors(class_weight: dict[Any, Any], classes: np.ndarray) -> np.ndarray:
    indices = find_labels(classes, class_weight)
    is_known = indices >= 0
    if not is_known.all() and is_known.sum() < len(classes):
        unknown = list(compress(class_weight, ~is_known))
        raise ValueError(
            f"class_weight names {unknown}, which y does not hold. The classes are {classes}."
        )
    factors = np.ones(len(classes))
    try:
        factors[indices[is_known]] = list(compress(class_weight.values(), is_known))
    except (TypeError, ValueError):
        factors[:] = np.nan
    if not np.all(np.isfinite(factors) & (factors >= 0)):
        raise ValueError(f"class_weight must be finite and not negative. Got {class_weight}.")
    return factors


def _product(factors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        product = factors * weights
    if (np.isinf(product) | ((product == 0) & (factors > 0) & (weights > 0))).any():
        raise ValueError(
            "class_weight times sample_weight leaves the range of float64. "
            "Scale the weights nearer to 1."
        )
    return product


def weigh_classes(
    class_weight: Any, classes: np.ndarray, labels: np.ndarray, weights: np.ndarray | None
) -> np.ndarray | None:
    """`weights` times the weight of each row's class."""
    if class_weight is None:
        return weights
    if class_weight == "balanced_subsample":
        if weights is not None:  # Each bag multiplies later, by a factor between these two.
            _product(np.array([[1 / len(classes)], [MAX_ROWS]]), weights)
        return weights
    if class_weight == "balanced":
        counts = np.bincount(
            labels if weights is None else labels[weights > 0], minlength=len(classes)
        )
        factors = counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)
    else:
        factors = _class_factors(class_weight, classes)
    weights = factors[labels] if weights is None else _product(factors[labels], weights)
    if not weights.any():
        raise ValueError("class_weight leaves no row a positive weight.")
    return weights


def class_weight_by_column(class_weight: Any, n_columns: int) -> list[Any]:
    """The `class_weight` of each label column."""
    if class_weight is None or isinstance(class_weight, str):
        return n_columns * [class_weight]
    each = [class_weight] if isinstance(class_weight, dict) else class_weight
    if len(each) != n_columns or not all(isinstance(one, dict) for one in each):
        raise ValueError(
            f"class_weight must be a list with one dict for each label column, and y has "
            f"{n_columns}. Got {class_weight!r:.200}."
        )
    return each


def rows_with_weight(weights: np.ndarray | None) -> np.ndarray | None:
    """The rows of positive weight, or None if that is all of them."""
    return None if weights is None or weights.all() else np.flatnonzero(weights)
