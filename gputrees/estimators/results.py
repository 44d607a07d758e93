"""Shapes the results of predictions as users get them."""

import numpy as np

from gputrees.core.arrays import Array, beside, lookup, namespace, to_host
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
