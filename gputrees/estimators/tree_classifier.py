"""What tree and forest classifiers share: one label column or several, and votes."""

from typing import Any

import numpy as np
from sklearn.utils import Tags

from gputrees.core.arrays import Array, to_host
from gputrees.core.host_memory import free_host_bytes
from gputrees.engines.contract import SHARES, VOTES
from gputrees.estimators.base_tree_or_forest import BaseTreeOrForest, Outputs
from gputrees.estimators.labels import (
    class_weight_by_column,
    find_labels,
    labels_at,
    match_labels,
    weigh_classes,
)
from gputrees.estimators.tasks import Classifier, accuracy, logarithms
from gputrees.model.fitted import Fit
from gputrees.model.label_columns import LabelColumns
from gputrees.tables import read_label_columns, read_weights
from gputrees.tables.containers import device_of
from gputrees.training.memory import refusal


def likeliest_outputs(fit: Fit, shares: Array) -> Array:
    """Indices in `fit.classes`: one for each row, or for each of its several label columns."""
    return fit.label_columns.likeliest(shares) if fit.label_columns else shares.argmax(axis=1)


def _columns_of(fit: Fit) -> LabelColumns:
    assert fit.classes is not None
    return fit.label_columns or LabelColumns([fit.classes])


def _read_like(fit: Fit, y: Any, n_rows: int) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each label column: the model's classes, those of `y`, and each row's among the last."""
    known, found = _columns_of(fit), read_label_columns(y, n_rows)
    if len(found) != len(known):
        raise ValueError(
            f"The model has {len(known)} label column(s), but y has {len(found)}. "
            "Give the columns that it was fitted on."
        )
    return [(classes, *column) for classes, column in zip(known, found, strict=True)]


class TreeOrForestClassifier(Classifier, BaseTreeOrForest):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels, or a list of those for several label columns."""
        columns = self._fitted.label_columns
        return list(columns) if columns else super().classes_  # type: ignore[return-value]

    @property
    def n_classes_(self) -> int:
        """The number of classes, or a list of those for several label columns."""
        columns = self._fitted.label_columns
        return columns.sizes.tolist() if columns else super().n_classes_

    @property
    def n_outputs_(self) -> int:
        """The number of targets or label columns."""
        return self._fitted.n_label_columns

    def _refuse_with_columns(self, name: str, value: str, instead: str) -> None:
        if getattr(self, name, None) == value:
            raise ValueError(
                f'{name}="{value}" needs a single label column. Set {name}="{instead}", or fit one '
                "classifier for each column."
            )

    def _read_outputs(self, y: Any, sample_weight: Any, n_rows: int) -> Outputs:
        if earlier := self._warm_fit():
            found = [
                (known, match_labels(known, classes, "y")[labels])
                for known, classes, labels in _read_like(earlier, y, n_rows)
            ]
        else:
            found = read_label_columns(y, n_rows)
        weights = read_weights(sample_weight, n_rows)
        each = class_weight_by_column(self.class_weight, len(found))
        for class_weight, (classes, labels) in zip(each, found, strict=True):
            weights = weigh_classes(class_weight, classes, labels, weights)
        if len(found) == 1:
            return Outputs(found[0][0], None, found[0][1], weights)

        self._refuse_with_columns("criterion", "classification_error", "gini")
        self._refuse_with_columns("voting", "hard", "soft")
        columns = LabelColumns(classes for classes, _ in found)
        n_classes = int(columns.sizes.sum())
        if (needed := 8 * n_rows * n_classes) > (free := free_host_bytes()):
            what = f"Training on {n_rows:,} rows with {n_classes:,} classes in several columns"
            raise refusal(what, needed, free, "the host", "Fit one classifier for each column.")
        y = np.stack([labels for _, labels in found], axis=1) + columns.starts
        return Outputs(columns.side_by_side(), columns, y, weights)

    @property
    def _mode(self) -> int:
        return VOTES if getattr(self, "voting", "soft") == "hard" else SHARES

    def _average(self, X: Any) -> Array:
        if self._fitted.label_columns:  # It may have been set since the fit.
            self._refuse_with_columns("voting", "hard", "soft")
        return super()._average(X)

    def predict_proba(self, X: Any) -> Array:
        """The class shares in each row's leaf, averaged over the trees.

        They are in the order of `classes_`.

        Returns
        -------
        array of shape (n_rows, n_classes), or a list with one for each of several label columns
        """
        shares = self._average(X)
        columns = self._fit.label_columns
        return columns.split(shares) if columns else shares

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`.

        Returns
        -------
        array of shape (n_rows, n_classes), or a list with one for each of several label columns
        """
        logs, columns = logarithms(self._average(X)), self._fit.label_columns
        return columns.split(logs) if columns else logs

    def predict(self, X: Any) -> Array:
        """The class of highest probability, and the first of them in a tie.

        Returns
        -------
        array of shape (n_rows,) or (n_rows, n_outputs)
        """
        shares, fit = self._average(X), self._fit
        assert fit.classes is not None
        with device_of(shares):
            return labels_at(fit.classes, likeliest_outputs(fit, shares))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy: the share of rows whose every label is predicted rightly.

        Returns
        -------
        float
        """
        shares, columns = to_host(self._average(X)), _columns_of(self._fit)
        truth = [
            find_labels(known, classes)[labels]
            for known, classes, labels in _read_like(self._fit, y, len(shares))
        ]
        predicted = columns.likeliest(shares) - columns.starts
        return accuracy(np.stack(truth, axis=1), predicted, sample_weight)
