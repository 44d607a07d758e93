"""What classifiers and regressors each add: their targets, predictions and scores."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score

from gputrees.core.arrays import Array, beside, lookup, namespace, to_host
from gputrees.estimators import parameters
from gputrees.estimators.base import GputreesEstimator
from gputrees.tables import (
    read_labels,
    read_values,
    read_weights,
)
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

    def _read_targets(
        self, y: Any, sample_weight: Any, n_rows: int
    ) -> tuple[np.ndarray | None, np.ndarray, np.ndarray | None]:
        classes, labels = read_labels(y, n_rows)
        if self._warm_fit():
            classes, labels = self.classes_, match_labels(self.classes_, classes, "y")[labels]
        weights = read_weights(sample_weight, n_rows)
        return (
            classes,
            labels,
            parameters.weigh_classes(self.class_weight, classes, labels, weights),
        )

    def predict_proba(self, X: Any) -> Array:
        """(n_rows, n_classes): the probability of each of `classes_`."""
        raise NotImplementedError

    def _likeliest(self, probabilities: Array) -> Array:
        with device_of(probabilities):
            return labels_at(self.classes_, probabilities.argmax(axis=1))

    def predict(self, X: Any) -> Array:
        """The class of highest probability, and the first of them in a tie.

        Returns
        -------
        array of shape (n_rows,)
        """
        return self._likeliest(self.predict_proba(X))

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`.

        Returns
        -------
        array of shape (n_rows, n_classes)
        """
        probabilities = self.predict_proba(X)
        with device_of(probabilities), np.errstate(divide="ignore"):
            return namespace(probabilities).log(probabilities)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy: the share of rows predicted rightly.

        Returns
        -------
        float
        """
        predicted = to_host(self.predict_proba(X)).argmax(axis=1)
        classes, labels = read_labels(y, len(predicted))
        truth = parameters.find_labels(self.classes_, classes)[labels]
        weights = scoring_weights(sample_weight, len(truth))
        return float(accuracy_score(truth, predicted, sample_weight=weights))


def labels_at(classes: np.ndarray, indices: Array) -> Array:
    if classes.dtype.kind not in "biuf":  # A GPU holds only numbers.
        return classes[to_host(indices)]
    return lookup(beside(indices, classes), indices)


def scoring_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    """Scaled exactly to at most 1, so that their sums neither overflow nor vanish."""
    weights = read_weights(sample_weight, n_rows)
    return None if weights is None else np.ldexp(weights, -np.frexp(weights.max())[1])


def match_labels(known: np.ndarray, found: np.ndarray, name: str) -> np.ndarray:
    """The index in `known` of each of the `found` classes."""
    indices = parameters.find_labels(known, found)
    if unknown := found[indices < 0].tolist():
        raise ValueError(
            f"{name} holds the classes {unknown}, which the model was not started with."
        )
    return indices


def squeezed(outputs: Array) -> Array:
    """(n_rows, k) outputs as users get them: (n_rows,) if k is 1."""
    return outputs[:, 0] if outputs.shape[1] == 1 else outputs


class Regressor(RegressorMixin, GputreesEstimator):
    def _read_targets(
        self, y: Any, sample_weight: Any, n_rows: int
    ) -> tuple[np.ndarray | None, np.ndarray, np.ndarray | None]:
        several = self.__sklearn_tags__().target_tags.multi_output
        return None, read_values(y, n_rows, several), read_weights(sample_weight, n_rows)

    def predict(self, X: Any) -> Array:
        """(n_rows,), or (n_rows, n_outputs) for several targets."""
        raise NotImplementedError

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of the predictions.

        Returns
        -------
        float
        """
        predicted = to_host(self.predict(X))
        truth = read_values(y, len(predicted), True)
        weights = scoring_weights(sample_weight, len(truth))
        return float(r2_score(truth, predicted, sample_weight=weights))
