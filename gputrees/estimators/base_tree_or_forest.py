"""What single trees and forests share: a tree is a forest of one, without a bootstrap."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from gputrees.core.arrays import Array, to_host
from gputrees.estimators.base import GputreesEstimator
from gputrees.estimators.results import labels_at, logarithms, squeezed
from gputrees.fitting.forest import fit_forest
from gputrees.fitting.labels import find_labels
from gputrees.fitting.settings import ForestSettings, leaf_mode
from gputrees.fitting.targets import needs_one_label_column, read_known_labels
from gputrees.model import prediction
from gputrees.model.fitted import Fit
from gputrees.model.metrics import accuracy, r_squared


class BaseTreeOrForest(GputreesEstimator):
    splitter: str  # a parameter of a tree, and a constant of each kind of forest

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _settle(self, parameters: dict[str, Any], fitted: Fit | None) -> ForestSettings:
        return ForestSettings.of(parameters | {"splitter": self.splitter}, fitted)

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
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels, or a list of those for several label columns."""
        fit = self._fitted
        return list(fit.label_columns) if fit.label_columns else fit.classes  # type: ignore[return-value]

    @property
    def n_classes_(self) -> int:
        """The number of classes, or a list of those for several label columns."""
        fit = self._fitted
        return fit.label_columns.sizes.tolist() if fit.label_columns else fit.n_outputs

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
        shares = self._average(fit := self._fitted, X)
        return fit.label_columns.split(shares) if fit.label_columns else shares

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`.

        Returns
        -------
        array of shape (n_rows, n_classes), or a list with one for each of several label columns
        """
        logs = logarithms(self._average(fit := self._fitted, X))
        return fit.label_columns.split(logs) if fit.label_columns else logs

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
        predicted = to_host(self._average(fit, X, fit.likeliest))
        truth = [
            find_labels(known, classes)[labels]
            for known, classes, labels in read_known_labels(fit, y, len(predicted))
        ]
        firsts = fit.label_columns.starts if fit.label_columns else 0
        return accuracy(np.stack(truth, axis=1), predicted - firsts, sample_weight)
