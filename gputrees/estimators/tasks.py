"""What classifiers share, and how the predictions of either task are shaped and scored."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import r2_score

from gputrees.core.arrays import Array, namespace, to_host
from gputrees.estimators.base import GputreesEstimator
from gputrees.tables import read_values, read_weights
from gputrees.tables.containers import device_of


class Classifier(ClassifierMixin, GputreesEstimator):
    class_weight: Any

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels."""
        return self._present(self._fitted.classes, "classes_", "as a classifier")

    @property
    def n_classes_(self) -> int:
        """The number of classes."""
        return len(self.classes_)


def squeezed(outputs: Array) -> Array:
    """(n_rows, k) outputs as users get them: (n_rows,) if k is 1."""
    return outputs[:, 0] if outputs.shape[1] == 1 else outputs


def logarithms(probabilities: Array) -> Array:
    with device_of(probabilities), np.errstate(divide="ignore"):
        return namespace(probabilities).log(probabilities)


def _scoring_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    """Scaled exactly to at most 1, so that their sums neither overflow nor vanish."""
    weights = read_weights(sample_weight, n_rows)
    return None if weights is None else np.ldexp(weights, -np.frexp(weights.max())[1])


def accuracy(truth: np.ndarray, predicted: np.ndarray, sample_weight: Any = None) -> float:
    """For indices of classes. A row is right if all its labels are."""
    is_right = (truth == predicted).reshape(len(truth), -1).all(axis=1)
    return float(np.average(is_right, weights=_scoring_weights(sample_weight, len(truth))))


def r_squared(y: Any, predicted: Array, sample_weight: Any) -> float:
    """For `y` and `sample_weight` as a user gives them."""
    truth = read_values(y, len(predicted), True)
    weights = _scoring_weights(sample_weight, len(truth))
    return float(r2_score(truth, to_host(predicted), sample_weight=weights))
