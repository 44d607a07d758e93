"""Shapes the results of predictions as users get them."""

from typing import Any

import numpy as np

from gputrees.core.arrays import Array, beside, lookup, namespace, to_host
from gputrees.fitting.labels import find_scored_labels
from gputrees.fitting.targets import read_known_labels
from gputrees.model.fitted import Fit
from gputrees.model.metrics import accuracy
from gputrees.tables.containers import device_of


def squeezed(outputs: Array) -> Array:
    """Drop the second axis of (n_rows, k) outputs if k is 1."""
    return outputs[:, 0] if outputs.shape[1] == 1 else outputs


def logarithms(probabilities: Array) -> Array:
    with device_of(probabilities), np.errstate(divide="ignore"):
        return namespace(probabilities).log(probabilities)


def labels_at(classes: np.ndarray | None, indices: Array) -> Array:
    """The labels that these (n_rows, n_label_columns) indices stand for."""
    assert classes is not None
    with device_of(indices):
        if classes.dtype.kind not in "biuf":  # A GPU holds only numbers.
            return classes[to_host(squeezed(indices))]
        return lookup(beside(indices, classes), squeezed(indices))


def classes_of(fit: Fit) -> Any:
    return list(fit.label_columns) if fit.label_columns else fit.classes


def count_classes(fit: Fit) -> Any:
    return fit.label_columns.sizes.tolist() if fit.label_columns else len(classes_of(fit))


def by_label_column(fit: Fit, shares: Array) -> Array:
    """Give a number for each class as one array, or as a list for several label columns."""
    return fit.label_columns.split(shares) if fit.label_columns else shares


def accuracy_of(fit: Fit, likeliest: Array, y: Any, sample_weight: Any) -> float:
    """Score the result of `Fit.likeliest` against the user's labels."""
    predicted = to_host(likeliest) - (fit.label_columns.starts if fit.label_columns else 0)
    truth = [
        find_scored_labels(known, classes)[labels]
        for known, classes, labels in read_known_labels(fit, y, len(predicted))
    ]
    return accuracy(np.stack(truth, axis=1), predicted, sample_weight)
