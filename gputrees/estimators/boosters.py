"""Gradient boosting for regression and classification."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gputrees.core.arrays import Array
from gputrees.estimators import parameters
from gputrees.estimators.base_booster import BaseBooster
from gputrees.estimators.public import public
from gputrees.estimators.tasks import Classifier, Regressor, match_labels, squeezed
from gputrees.tables import read_labels, read_values, read_weights


@public("boosting", "regressor")
class GradientBoostingRegressor(Regressor, BaseBooster):
    """Boosted regression trees with Newton steps."""

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        loss: str = "squared_error",
        alpha: float = 0.9,
        learning_rate: float = 0.1,
        max_depth: int | None = 6,
        min_samples_leaf: float | str = "auto",
        l2_regularization: float = 5.0,
        subsample: float = 1.0,
        max_features: float | str | None = None,
        n_iter_no_change: int | None = None,
        validation_fraction: float = 0.1,
        tol: float = 0.0,
        warm_start: bool = False,
        max_bins: int | None = 255,
        categorical_features: Any = None,
        random_state: Any = None,
        device: str = "auto",
        engine: str = "fused",
        n_jobs: int | None = None,
        verbose: int | None = None,
    ) -> None:
        self._keep(locals())

    def _count_outputs(self, classes: np.ndarray | None, y: np.ndarray) -> int:
        if self.loss == "poisson":
            _refuse_negative_counts(y, "y")
            if not y.any():
                raise ValueError('loss="poisson" needs a positive target, but y is all zeros.')
        return 1

    def _read_validation(
        self, y: Any, sample_weight: Any, n_rows: int, classes: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        y = read_values(y, n_rows, False)
        if self.loss == "poisson":
            _refuse_negative_counts(y, "y_val")
        return y, read_weights(sample_weight, n_rows)

    def predict(self, X: Any) -> Array:
        """The predicted mean, median or quantile.

        Returns
        -------
        array of shape (n_rows,)
        """
        return self._outputs(X, is_raw=False)[:, 0]

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """What `predict` gives after each round.

        Returns
        -------
        iterator of arrays
        """
        return map(squeezed, self._staged(X, is_raw=False))


def _refuse_negative_counts(y: np.ndarray, name: str) -> None:
    if y.min() < 0:
        raise ValueError(f'{name} holds {y.min()}, but loss="poisson" takes no negative target.')


@public("boosting", "classifier")
class GradientBoostingClassifier(Classifier, BaseBooster):
    """Boosted trees under log loss, for two classes or many."""

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        loss: str = "log_loss",
        learning_rate: float = 0.1,
        max_depth: int | None = 6,
        min_samples_leaf: float | str = "auto",
        l2_regularization: float = 5.0,
        subsample: float = 1.0,
        max_features: float | str | None = None,
        class_weight: Any = None,
        n_iter_no_change: int | None = None,
        validation_fraction: float = 0.1,
        tol: float = 0.0,
        warm_start: bool = False,
        max_bins: int | None = 255,
        categorical_features: Any = None,
        random_state: Any = None,
        device: str = "auto",
        engine: str = "fused",
        n_jobs: int | None = None,
        verbose: int | None = None,
    ) -> None:
        self._keep(locals())

    def _count_outputs(self, classes: np.ndarray | None, y: np.ndarray) -> int:
        if classes is None or len(classes) < 2:
            raise ValueError("y holds only one class, and boosting needs two or more.")
        return 1 if len(classes) == 2 else len(classes)

    def _read_validation(
        self, y: Any, sample_weight: Any, n_rows: int, classes: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        assert classes is not None
        found, labels = read_labels(y, n_rows)
        labels = match_labels(classes, found, "y_val")[labels]
        weights = read_weights(sample_weight, n_rows)
        return labels, parameters.weigh_classes(self.class_weight, classes, labels, weights)

    def decision_function(self, X: Any) -> Array:
        """The log-odds of the second of two classes, or for more, the inputs of the softmax.

        Returns
        -------
        array of shape (n_rows,) or (n_rows, n_classes)
        """
        return squeezed(self._outputs(X, is_raw=True))

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class, in the order of `classes_`.

        Returns
        -------
        array of shape (n_rows, n_classes)
        """
        return self._outputs(X, is_raw=False)

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        """What `decision_function` gives after each round.

        Returns
        -------
        iterator of arrays
        """
        return map(squeezed, self._staged(X, is_raw=True))

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        """What `predict_proba` gives after each round.

        Returns
        -------
        iterator of arrays
        """
        return self._staged(X, is_raw=False)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """What `predict` gives after each round.

        Returns
        -------
        iterator of arrays
        """
        return map(self._likeliest, self.staged_predict_proba(X))
