"""Gradient boosting for regression and classification."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from gputrees.core.arrays import Array
from gputrees.estimators.base import copy_with
from gputrees.estimators.base_booster import BaseBooster, as_raw
from gputrees.estimators.public import public
from gputrees.estimators.results import (
    accuracy_of,
    by_label_column,
    classes_of,
    count_classes,
    labels_at,
    logarithms,
    squeezed,
)
from gputrees.model.fitted import Fit
from gputrees.model.metrics import r_squared
from gputrees.model.offsets import check_offset
from gputrees.model.outputs import through_link


def _shaped(fit: Fit, predictions: Array) -> Array:
    return predictions if fit.quantiles else squeezed(predictions)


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
        alpha: Any = 0.9,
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
        validation_rows: str = "random",
        scoring: str | Callable[..., Any] | None = None,
        tol: float = 0.0,
        warm_start: bool = False,
        offset_column: int | str | None = None,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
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
        """The predicted mean, median or quantile: a column for each of several targets or alphas.

        Returns
        -------
        array of shape (n_rows,) or (n_rows, n_outputs)
        """
        return _shaped(fit := self._fitted, self._outputs(fit, X, offset, through_link))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The R² of the predictions. Of several quantiles, that nearest the median is scored.

        Returns
        -------
        float
        """
        model = copy_with(self, fit := self._fitted)
        check_offset(fit, offset, is_scoring=True)
        # A subclass's own `predict` need not take an offset.
        predicted = model.predict(X) if offset is None else model.predict(X, offset=offset)
        if fit.quantiles:
            predicted = predicted[:, int(np.abs(np.subtract(fit.quantiles, 0.5)).argmin())]
        return r_squared(y, predicted, sample_weight)

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """What `predict` gives after each round.

        Returns
        -------
        iterator of arrays
        """
        stages = self._staged(fit := self._fitted, X, offset, through_link)
        return (_shaped(fit, outputs) for outputs in stages)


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
        validation_rows: str = "random",
        scoring: str | Callable[..., Any] | None = None,
        tol: float = 0.0,
        warm_start: bool = False,
        offset_column: int | str | None = None,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        max_bins: int | None = 255,
        categorical_features: Any = None,
        random_state: Any = None,
        device: str = "auto",
        engine: str = "fused",
        n_jobs: int | None = None,
        verbose: int | None = None,
    ) -> None:
        self._keep(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # With a `decision_function`, this tag would promise one `classes_` for all label columns.
        tags.target_tags.multi_output = False
        return tags

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels, or a list of those for several label columns."""
        return classes_of(self._fitted)

    @property
    def n_classes_(self) -> int:
        """The number of classes, or a list of those for several label columns."""
        return count_classes(self._fitted)

    def decision_function(self, X: Any, *, offset: Any = None) -> Array:
        """The log-odds of the second of two classes, or for more, the inputs of the softmax.

        Those of several label columns lie side by side.

        Returns
        -------
        array of shape (n_rows,) or (n_rows, n_classes)
        """
        return squeezed(self._outputs(self._fitted, X, offset, as_raw))

    def predict_proba(self, X: Any, *, offset: Any = None) -> Array:
        """The probability of each class, in the order of `classes_`.

        Returns
        -------
        array of shape (n_rows, n_classes), or a list with one for each of several label columns
        """
        return by_label_column(fit := self._fitted, self._outputs(fit, X, offset, through_link))

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """The class of highest probability, and the first of them in a tie.

        Returns
        -------
        array of shape (n_rows,) or (n_rows, n_outputs)
        """
        fit = self._fitted
        return labels_at(fit.classes, self._outputs(fit, X, offset, _likeliest))

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Array:
        """The logarithm of `predict_proba`.

        Returns
        -------
        array of shape (n_rows, n_classes), or a list with one for each of several label columns
        """
        shares = self._outputs(fit := self._fitted, X, offset, through_link)
        return by_label_column(fit, logarithms(shares))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The accuracy: the share of rows whose every label is predicted rightly.

        Returns
        -------
        float
        """
        fit = self._fitted
        check_offset(fit, offset, is_scoring=True)
        return accuracy_of(fit, self._outputs(fit, X, offset, _likeliest), y, sample_weight)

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
        stages = self._staged(fit := self._fitted, X, offset, through_link)
        return (by_label_column(fit, shares) for shares in stages)

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """What `predict` gives after each round.

        Returns
        -------
        iterator of arrays
        """
        stages = self._staged(fit := self._fitted, X, offset, through_link)
        return (labels_at(fit.classes, fit.likeliest(shares)) for shares in stages)
