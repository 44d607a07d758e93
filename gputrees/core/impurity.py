"""The impurity of a node, from the weight of each class in it."""

from typing import Any

import numpy as np

from gputrees.core.arrays import to_host


def _relative(counts: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the counts divided by the largest, and their sum.

    That cannot overflow, and makes equal counts exactly 1.
    """
    counts = np.asarray(
        to_host(counts) if hasattr(counts, "__cuda_array_interface__") else counts, float
    )
    if counts.ndim == 0 or not np.all(np.isfinite(counts) & (counts >= 0)):
        raise ValueError("counts must be a sequence of finite numbers, none of them negative.")
    largest = counts.max(axis=-1, keepdims=True, initial=0.0)
    relative = counts / np.where(largest > 0, largest, 1.0)
    return relative, relative.sum(axis=-1)


def gini(counts: Any) -> Any:
    """The Gini impurity of class counts or weights, along the last axis.

    Exactly 0 for a pure or empty node, and 1 − 1/k for k equal classes.

    Parameters
    ----------
    counts : array-like of shape (..., n_classes)
        Finite, and not negative.

    Returns
    -------
    float, or ndarray of shape (...)
    """
    relative, total = _relative(counts)
    return (total > 0) - (relative * relative).sum(axis=-1) / np.maximum(total * total, 1.0)


def entropy(counts: Any) -> Any:
    """The entropy in nats of class counts or weights, along the last axis.

    Exactly 0 for a pure or empty node, and ln k for k equal classes.

    Parameters
    ----------
    counts : array-like of shape (..., n_classes)
        Finite, and not negative.

    Returns
    -------
    float, or ndarray of shape (...)
    """
    relative, total = _relative(counts)
    total = np.maximum(total, 1.0)
    logs = np.log(relative, out=np.zeros_like(relative), where=relative > 0)
    return np.log(total) - (relative * logs).sum(axis=-1) / total


def classification_error(counts: Any) -> Any:
    """The share of the weight that is not in the largest class."""
    return 1.0 - 1.0 / np.maximum(_relative(counts)[1], 1.0)


CLASS_IMPURITIES = {
    "gini": gini,
    "entropy": entropy,
    "log_loss": entropy,
    "classification_error": classification_error,
}
