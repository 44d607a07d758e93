"""A classifier's labels: where they stand among its classes, and what `class_weight` gives them."""

from collections.abc import Iterable
from itertools import compress
from numbers import Number
from typing import Any

import numpy as np

from gputrees.core.table import MAX_ROWS


def find_labels(classes: np.ndarray, labels: Iterable[Any]) -> np.ndarray:
    """The index in `classes` of each label, or -1. A time matches in any unit or type."""
    if classes.dtype.kind in "mM":
        matches = (np.flatnonzero(classes == label) for label in labels)
        return np.array([found[0] if len(found) else -1 for found in matches], np.int64)
    indices = {label: index for index, label in enumerate(classes.tolist())}
    return np.array([indices.get(label, -1) for label in labels], np.int64)


def _kinds(labels: np.ndarray) -> set[str]:
    """Name the kinds of these labels. Two labels of different kinds are never equal."""
    if labels.dtype.kind in "mM":
        return {"times or other objects"}
    names = {"text": str, "bytes": bytes, "numbers": Number | np.bool_}
    return {
        next((name for name in names if issubclass(kind, names[name])), "times or other objects")
        for kind in set(map(type, labels.tolist()))
    }


def find_scored_labels(known: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Find a score's true labels among the known ones. A new class is allowed, a new type not."""
    indices = find_labels(known, found)
    if strange := _kinds(unknown := found[indices < 0]) - _kinds(known):
        raise ValueError(
            f"y holds {min(strange)}, such as {unknown[:3].tolist()}, but the model's classes are "
            f"{min(_kinds(known))}, such as {known[:3].tolist()}. Convert y to the classes' type."
        )
    return indices


def match_labels(known: np.ndarray, found: np.ndarray, name: str) -> np.ndarray:
    """The index in `known` of each of the `found` classes."""
    indices = find_labels(known, found)
    if unknown := found[indices < 0].tolist():
        raise ValueError(
            f"{name} holds the classes {unknown}, which the model was not started with."
        )
    return indices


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
    """Multiply each row's weight by the weight of its class."""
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
