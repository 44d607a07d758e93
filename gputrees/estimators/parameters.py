"""What the parameters come to for a table of a given size."""

import math
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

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


def rows_with_weight(weights: np.ndarray | None) -> np.ndarray | None:
    """The rows of positive weight, or None if that is all of them."""
    return None if weights is None or weights.all() else np.flatnonzero(weights)
