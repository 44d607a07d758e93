"""Gradient boosting for regression and classification."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from gputrees.core.arrays import Array, to_host
from gputrees.estimators.base_booster import BaseBooster, as_raw, through_link
from gputrees.estimators.public import public
from gputrees.estimators.results import labels_at, logarithms, squeezed
from gputrees.fitting.labels import find_labels
from gputrees.model.fitted import Fit
from gputrees.model.metrics import accuracy, r_squared
from gputrees.model.offsets import check_offset
from gputrees.tables import read_labels


def _likeliest(fit: Fit, raw_predictions: Array) -> Array:
    return fit.likeliest(through_link(fit, raw_predictions))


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
        max_depth: int | str | None = "auto",
        max_leaf_nodes: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float | str = "auto",
        min_weight_fraction_leaf: float = 0.0,
        min_child_weight: float | str = "auto",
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
        offset_column: int | str | None = None,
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

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """The predicted mean, median or quantile.

        Returns
        -------
        array of shape (n_rows,)
        """
        return self._outputs(self._fitted, X, offset, through_link)[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The R² of the predictions.

        Returns
        -------
        float
        """
        check_offset(self._fitted, offset, is_scoring=True)
        # A subclass's own `predict` need not take an offset.
        predicted = self.predict(X) if offset is None else self.predict(X, offset=offset)
        return r_squared(y, predicted, sample_weight)

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """What `predict` gives after each round.

        Returns
        -------
        iterator of arrays
        """
        return map(squeezed, self._staged(self._fitted, X, offset, through_link))


@public("boosting", "classifier")
class GradientBoostingClassifier(ClassifierMixin, BaseBooster):
    """Boosted trees under log loss, for two classes or many."""

    def __init__(
        self,
        n_estimators: int | str = 100,
        *,
        loss: str | Callable[..., Any] = "log_loss",
        learning_rate: float | str = "auto",
        max_depth: int | str | None = "auto",
        max_leaf_nodes: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float | str = "auto",
        min_weight_fraction_leaf: float = 0.0,
        min_child_weight: float | str = "auto",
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
        offset_column: int | str | None = None,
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

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels."""
        return self._present(self._fitted.classes, "classes_", "as a classifier")

    @property
    def n_classes_(self) -> int:
        """The number of classes."""
        return len(self.classes_)

    def decision_function(self, X: Any, *, offset: Any = None) -> Array:
        """The log-odds of the second of two classes, or for more, the inputs of the softmax.

        Returns
        -------
        array of shape (n_rows,) or (n_rows, n_classes)
        """
        return squeezed(self._outputs(self._fitted, X, offset, as_raw))

    def predict_proba(self, X: Any, *, offset: Any = None) -> Array:
        """The probability of each class, in the order of `classes_`.

        Returns
        -------
        array of shape (n_rows, n_classes)
        """
        return self._outputs(self._fitted, X, offset, through_link)

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """The class of highest probability, and the first of them in a tie.

        Returns
        -------
        array of shape (n_rows,)
        """
        fit = self._fitted
        return labels_at(fit.classes, self._outputs(fit, X, offset, _likeliest))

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
        fit = self._fitted
        assert fit.classes is not None
        check_offset(fit, offset, is_scoring=True)
        predicted = to_host(self._outputs(fit, X, offset, _likeliest))[:, 0]
        classes, labels = read_labels(y, len(predicted))
        return accuracy(find_labels(fit.classes, classes)[labels], predicted, sample_weight)

    def staged_decision_function(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """What `decision_function` gives after each round.

        Returns
        -------
        iterator of arrays
        """
        return map(squeezed, self._staged(self._fitted, X, offset, as_raw))

    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """What `predict_proba` gives after each round.

        Returns
        -------
        iterator of arrays
        """
        return self._staged(self._fitted, X, offset, through_link)

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """What `predict` gives after each round.

        Returns
        -------
        iterator of arrays
        """
        stages = self._staged(fit := self._fitted, X, offset, through_link)
        return (labels_at(fit.classes, fit.likeliest(shares)) for shares in stages)
