"""What single trees and forests share: a tree is a forest of one, without a bootstrap."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from gputrees.core.arrays import Array
from gputrees.estimators.base import GputreesEstimator
from gputrees.estimators.results import (
    accuracy_of,
    by_label_column,
    classes_of,
    count_classes,
    labels_at,
    logarithms,
    squeezed,
)
from gputrees.fitting.forest import fit_forest
from gputrees.fitting.settings import ForestSettings, leaf_mode
from gputrees.fitting.targets import needs_one_label_column
from gputrees.model import prediction
from gputrees.model.fitted import Fit
from gputrees.model.metrics import r_squared


class BaseTreeOrForest(GputreesEstimator):
    splitter: str  # a parameter of a tree, and a constant of each kind of forest

    def _settle(self, parameters: dict[str, Any], fitted: Fit | None) -> ForestSettings:
        constants = {"splitter": self.splitter, "is_forest": "n_estimators" in parameters}
        return ForestSettings.of(parameters | constants, fitted)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the model on a table and its targets. A failed fit leaves the estimator as it was.

        Returns
        -------
        self
        """
        return self._fit_locally(fit_forest, X, y=y, sample_weight=sample_weight)

    @property
    def n_outputs_(self) -> int:
        """The number of targets or label columns."""
        fit = self._fitted
        return fit.n_outputs if fit.classes is None else fit.n_label_columns

    def _average(self, fit: Fit, X: Any, then: Callable[[Array], Array] | None = None) -> Array:
        """The mean of each row's leaves. `then` is applied to that while it is on the device."""
        if fit.label_columns and getattr(self, "voting", None) == "hard":  # set since the fit
            raise needs_one_label_column("voting", "hard", "soft")

        def finish(totals: Array) -> Array:
            if fit.label_columns:
                totals = fit.label_columns.as_shares(totals)
            else:
                totals /= fit.model.n_trees
            return then(totals) if then else totals

        table, zeros = self._read(fit, X), np.zeros(fit.n_outputs)
        return self._run(fit, table, prediction.add_up, base=zeros, mode=self._mode, finish=finish)


class TreeOrForestRegressor(RegressorMixin, BaseTreeOrForest):
    def predict(self, X: Any) -> Array:
        """The mean target in each row's leaf, averaged over the trees.

        Returns
        -------
        array of shape (n_rows,) or (n_rows, n_outputs)
        """
        return squeezed(self._average(self._fitted, X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of the predictions.

        Returns
        -------
        float
        """
        return r_squared(y, self.predict(X), sample_weight)


class TreeOrForestClassifier(ClassifierMixin, BaseTreeOrForest):
    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels, or a list of those for several label columns."""
        return classes_of(self._fitted)

    @property
    def n_classes_(self) -> int:
        """The number of classes, or a list of those for several label columns."""
        return count_classes(self._fitted)

    @property
    def _mode(self) -> int:
        return leaf_mode(getattr(self, "voting", "soft"))

    def predict_proba(self, X: Any) -> Array:
        """The class shares in each row's leaf, averaged over the trees.

        They are in the order of `classes_`.

        Returns
        -------
        array of shape (n_rows, n_classes), or a list with one for each of several label columns
        """
        return by_label_column(fit := self._fitted, self._average(fit, X))

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`.

        Returns
        -------
        array of shape (n_rows, n_classes), or a list with one for each of several label columns
        """
        return by_label_column(fit := self._fitted, logarithms(self._average(fit, X)))

    def predict(self, X: Any) -> Array:
        """The class of highest probability, and the first of them in a tie.

        Returns
        -------
        array of shape (n_rows,) or (n_rows, n_outputs)
        """
        fit = self._fitted
        return labels_at(fit.classes, self._average(fit, X, fit.likeliest))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy: the share of rows whose every label is predicted rightly.

        Returns
        -------
        float
        """
        fit = self._fitted
        return accuracy_of(fit, self._average(fit, X, fit.likeliest), y, sample_weight)
