"""Gradient boosting for regression and classification."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from gputrees.core.arrays import Array, to_host
from gputrees.estimators.base_booster import BaseBooster
from gputrees.estimators.labels import find_labels, labels_at, match_labels, weigh_classes
from gputrees.estimators.public import public
from gputrees.estimators.tasks import Classifier, accuracy, logarithms, r_squared, squeezed
from gputrees.tables import read_labels, read_values, read_weights
from gputrees.tables.containers import device_of
from gputrees.training.samples import Sample


@public("boosting", "regressor")
class GradientBoostingRegressor(RegressorMixin, BaseBooster):
    """Boosted regression trees with Newton steps."""

    def __init__(
        self,
        n_estimators: int | str = 100,
        *,
        loss: str | Callable[..., Any] = "squared_error",
        alpha: float = 0.9,
        power: float = 1.5,
        learning_rate: float | str = "auto",
        max_depth: int | None = 6,
        max_leaf_nodes: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float | str = "auto",
        min_weight_fraction_leaf: float = 0.0,
        min_child_weight: float = 0.0,
        min_impurity_decrease: float = 0.0,
        l1_regularization: float = 0.0,
        l2_regularization: float | str = "auto",
        subsample: float | str = "auto",
        max_features: float | str | None = "auto",
        max_features_per_tree: float | str | None = None,
        n_iter_no_change: int | None = None,
        validation_fraction: float | str = "auto",
        scoring: str | Callable[..., Any] | None = None,
        tol: float = 0.0,
        warm_start: bool = False,
        monotonic_cst: Any = None,
        max_bins: int | None = 255,
        categorical_features: Any = None,
        random_state: Any = None,
        device: str = "auto",
        engine: str = "fused",
        n_jobs: int | None = None,
        verbose: int | None = None,
    ) -> None:
        self._keep(locals())

    def _count_outputs(self, classes: np.ndarray | None) -> int:
        return 1

    def _check_targets(self, sample: Sample, is_training: bool) -> None:
        if self.loss not in ("poisson", "tweedie", "gamma"):
            return
        y, loss = sample.y, f'loss="{self.loss}"'
        found = (
            f"{'y' if is_training else 'y_val'} holds {y.min()} in row {sample.rows[y.argmin()]}"
        )
        if y.min() < 0:
            raise ValueError(
                f"{found}, but {loss} takes no negative target. Drop it, or use another loss."
            )
        if self.loss == "gamma" and not y.all():
            raise ValueError(
                f'{found}, but {loss} takes only positive targets. Drop it, or use "tweedie".'
            )
        if is_training and not y.any():
            raise ValueError(f"{loss} needs a positive target, but y is all zeros.")

    def _read_targets(
        self, y: Any, sample_weight: Any, n_rows: int, known: np.ndarray | None, name: str
    ) -> tuple[np.ndarray | None, np.ndarray, np.ndarray | None]:
        return None, read_values(y, n_rows, False), read_weights(sample_weight, n_rows)

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """The predicted mean, median or quantile.

        Returns
        -------
        array of shape (n_rows,)
        """
        return self._outputs(X, offset, is_raw=False)[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The R² of the predictions.

        Returns
        -------
        float
        """
        # A subclass's own `predict` need not take an offset.
        predicted = self.predict(X) if offset is None else self.predict(X, offset=offset)
        return r_squared(y, predicted, sample_weight)

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """What `predict` gives after each round.

        Returns
        -------
        iterator of arrays
        """
        return map(squeezed, self._staged(X, offset, is_raw=False))


@public("boosting", "classifier")
class GradientBoostingClassifier(Classifier, BaseBooster):
    """Boosted trees under log loss, for two classes or many."""

    def __init__(
        self,
        n_estimators: int | str = 100,
        *,
        loss: str | Callable[..., Any] = "log_loss",
        learning_rate: float | str = "auto",
        max_depth: int | None = 6,
        max_leaf_nodes: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float | str = "auto",
        min_weight_fraction_leaf: float = 0.0,
        min_child_weight: float = 0.0,
        min_impurity_decrease: float = 0.0,
        l1_regularization: float = 0.0,
        l2_regularization: float | str = "auto",
        subsample: float | str = "auto",
        max_features: float | str | None = "auto",
        max_features_per_tree: float | str | None = None,
        class_weight: Any = None,
        n_iter_no_change: int | None = None,
        validation_fraction: float | str = "auto",
        scoring: str | Callable[..., Any] | None = None,
        tol: float = 0.0,
        warm_start: bool = False,
        monotonic_cst: Any = None,
        max_bins: int | None = 255,
        categorical_features: Any = None,
        random_state: Any = None,
        device: str = "auto",
        engine: str = "fused",
        n_jobs: int | None = None,
        verbose: int | None = None,
    ) -> None:
        self._keep(locals())

    def _count_outputs(self, classes: np.ndarray | None) -> int:
        if classes is None or len(classes) < 2:
            raise ValueError("y holds only one class, and boosting needs two or more.")
        return 1 if len(classes) == 2 else len(classes)

    def _read_targets(
        self, y: Any, sample_weight: Any, n_rows: int, known: np.ndarray | None, name: str
    ) -> tuple[np.ndarray | None, np.ndarray, np.ndarray | None]:
        classes, labels = read_labels(y, n_rows)
        if known is not None:
            classes, labels = known, match_labels(known, classes, name)[labels]
        weights = read_weights(sample_weight, n_rows)
        return classes, labels, weigh_classes(self.class_weight, classes, labels, weights)

    def _likeliest(self, probabilities: Array) -> Array:
        with device_of(probabilities):
            return labels_at(self.classes_, probabilities.argmax(axis=1))

    def decision_function(self, X: Any, *, offset: Any = None) -> Array:
        """The log-odds of the second of two classes, or for more, the inputs of the softmax.

        Returns
        -------
        array of shape (n_rows,) or (n_rows, n_classes)
        """
        return squeezed(self._outputs(X, offset, is_raw=True))

    def predict_proba(self, X: Any, *, offset: Any = None) -> Array:
        """The probability of each class, in the order of `classes_`.

        Returns
        -------
        array of shape (n_rows, n_classes)
        """
        return self._outputs(X, offset, is_raw=False)

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """The class of highest probability, and the first of them in a tie.

        Returns
        -------
        array of shape (n_rows,)
        """
        return self._likeliest(self.predict_proba(X, offset=offset))

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Array:
        """The logarithm of `predict_proba`.

        Returns
        -------
        array of shape (n_rows, n_classes)
        """
        return logarithms(self.predict_proba(X, offset=offset))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The accuracy: the share of rows predicted rightly.

        Returns
        -------
        float
        """
        predicted = to_host(self.predict_proba(X, offset=offset)).argmax(axis=1)
        classes, labels = read_labels(y, len(predicted))
        return accuracy(find_labels(self.classes_, classes)[labels], predicted, sample_weight)

    def staged_decision_function(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """What `decision_function` gives after each round.

        Returns
        -------
        iterator of arrays
        """
        return map(squeezed, self._staged(X, offset, is_raw=True))

    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """What `predict_proba` gives after each round.

        Returns
        -------
        iterator of arrays
        """
        return self._staged(X, offset, is_raw=False)

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """What `predict` gives after each round.

        Returns
        -------
        iterator of arrays
        """
        return map(self._likeliest, self.staged_predict_proba(X, offset=offset))
