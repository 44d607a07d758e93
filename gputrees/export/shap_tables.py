"""Teaches shap's TreeExplainer to read tables as the model does. Importing this imports shap."""

import time
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import shap

from gputrees.core.arrays import to_host
from gputrees.estimators.base import GputreesEstimator, copy_with
from gputrees.export.shap_trees import ShapModel, for_shap
from gputrees.model.fitted import fit_of
from gputrees.tables import Schema, is_sparse
from gputrees.tables.names import labelled_schema

_TOLERANCE = 2e-5  # of the leaves' range: shap adds in float32, and gives empty nodes a weight
_ROUNDING = 1e-13


def _is_row(X: Any) -> bool:
    """As in shap, a series or a one-dimensional array is a single row."""
    return isinstance(X, pd.Series | np.ndarray) and X.ndim == 1 and X.dtype.kind != "V"


def _as_table(X: Any) -> Any:
    if not _is_row(X):
        return X
    return pd.DataFrame([X.to_dict()]) if isinstance(X, pd.Series) else X[None, :]


def _refuse_limit(tree_limit: int | None) -> None:
    if tree_limit not in (None, -1):
        raise ValueError(
            "With tree_limit, shap's values would not add up from its expected_value. To explain "
            "a booster's first n rounds, use shap_explainer(model.truncated(n))."
        )


def _cells(X: Any, schema: Schema) -> Any:
    """Give X as plots show it: on the host, and with its columns in the order of the values."""
    if is_sparse(X) and not isinstance(X, pd.DataFrame):
        X = X.toarray()
    if hasattr(X, "__cuda_array_interface__"):
        return to_host(X)
    if isinstance(X, np.ndarray) and X.dtype.names:
        X = pd.DataFrame(X)
    X = X.to_pandas() if hasattr(X, "to_pandas") else X
    if not isinstance(X, pd.DataFrame):
        return np.array(X, object) if isinstance(X, list) else X
    found, expected = labelled_schema(X.shape[1], list(X)).all_tags(), schema.all_tags()
    if found and expected and set(found) == set(expected):
        X = X.iloc[:, pd.Index(found).get_indexer(expected)]
    cells = X.to_numpy()
    # shap colours no column that holds pandas' own missing value.
    return np.where(pd.isna(cells), np.nan, cells) if cells.dtype == object else cells


class _TableExplainer(shap.TreeExplainer):
    _schema: Schema

    def __call__(
        self,
        X: Any,
        y: Any = None,
        interactions: bool = False,
        check_additivity: bool = True,
        approximate: bool = False,
    ) -> shap.Explanation:
        start, table = time.perf_counter(), _as_table(X)
        if interactions and approximate:
            raise ValueError("shap has no approximate interaction values. Leave out approximate.")
        if interactions:
            values = self.shap_interaction_values(table)
        else:
            values = self.shap_values(table, y, None, approximate, check_additivity)
        # The values come in the model's order of columns, whatever that of X.
        names = getattr(self, "data_feature_names", None)
        names = self._schema.tags if names is None else names
        explanation = shap.Explanation(
            values,
            self._base_values(len(values), y),
            _cells(table, self._schema),
            feature_names=list(names) if names is not None and len(names) else None,
            compute_time=time.perf_counter() - start,
        )
        return explanation if table is X else explanation[0]

    def _base_values(self, n_rows: int, y: Any) -> np.ndarray:
        if callable(self.expected_value):  # The expected loss depends on the label.
            return self.expected_value(np.ravel(y))
        return np.repeat([self.expected_value], n_rows, axis=0)


class ExportedExplainer(_TableExplainer):
    """Runs shap's own methods on a copy of the trees, and checks what they return."""

    def __init__(self, model: ShapModel, data: Any, **options: Any) -> None:
        self._coding, self._schema = model.coding, model.coding.schema
        self._classes, self._leaf_range = model.classes, model.leaf_range
        if isinstance(data, shap.maskers.Independent):
            rows = data.data
            if data.output_dataframe:  # It keeps a frame's cells and names apart.
                rows = pd.DataFrame(rows, columns=data.feature_names).infer_objects()
            data = shap.maskers.Independent(self._matrix(rows), max_samples=len(rows))
        elif data is not None:
            data = self._matrix(data)
        super().__init__(model.trees, data, **options)
        if self.model_output == "log_loss":
            self.expected_value: Any = self._expected_loss
        elif np.shape(self.expected_value) == (1,):
            self.expected_value = self.expected_value[0]

    def _matrix(self, X: Any) -> np.ndarray:
        return self._coding.matrix(_as_table(X), "The explainer")

    def _targets(self, y: Any) -> np.ndarray:
        """Turn labels into the numbers that shap's losses take: 0 and 1 for two classes."""
        if y is None:
            raise ValueError('With model_output="log_loss", pass the labels y as well as X.')
        if self._classes is None:
            return np.ravel(np.asarray(y, float))
        indices = {label: index for index, label in enumerate(self._classes)}
        try:
            return np.array([indices[label] for label in np.ravel(y)], float)
        except KeyError as error:
            raise ValueError(
                f"y holds {error}, but the model's classes are {self._classes.tolist()}."
            ) from None

    def _expected_loss(self, y: Any) -> Any:
        """Find the background's mean loss under a label, or under each of several."""
        targets, inverse = np.unique(self._targets(y), return_inverse=True)
        losses = [self.model.predict(self.data, np.full(len(self.data), each)) for each in targets]
        return np.reshape(np.mean(losses, axis=1)[inverse], np.shape(y))[()]

    def _check_sums(self, sums: np.ndarray, matrix: np.ndarray, y: Any = None) -> None:
        """Refuse values that do not add up. shap checks only raw outputs, and only to 1%."""
        outputs = self.model.predict(matrix, None if y is None else self._targets(y))
        base = self._base_values(len(matrix), y)
        slope = 1 if y is None else 1 + np.sqrt(abs(outputs)) + np.sqrt(abs(base))  # of a loss
        allowed = _TOLERANCE * self._leaf_range * slope + _ROUNDING * (abs(outputs) + abs(base))
        if not (abs(base + sums - outputs) <= allowed).all():
            raise ValueError(
                "shap's own method lost its precision on this model, so its values do not add up "
                "to the output. That happens on very deep trees, and with targets too large or "
                "small for float32. model.shap_values(X) is exact for every model."
            )

    def shap_values(
        self,
        X: Any,
        y: Any = None,
        tree_limit: int | None = None,
        approximate: bool = False,
        check_additivity: bool = True,
    ) -> np.ndarray:
        _refuse_limit(tree_limit)
        if approximate and self.model_output != "raw":
            raise ValueError('shap approximates only model_output="raw". Leave out approximate.')
        matrix, is_loss = self._matrix(X), self.model_output == "log_loss"
        targets = self._targets(y) if is_loss else None
        values = super().shap_values(matrix, targets, None, approximate, check_additivity=False)
        if check_additivity:
            self._check_sums(values.sum(axis=1), matrix, y if is_loss else None)
        return values[0] if _is_row(X) else values

    def shap_interaction_values(
        self, X: Any, y: Any = None, tree_limit: int | None = None
    ) -> np.ndarray:
        _refuse_limit(tree_limit)
        if self.feature_perturbation != "tree_path_dependent":
            raise ValueError(
                "shap has no interaction values against background data. Make the explainer "
                'without data, or with feature_perturbation="tree_path_dependent".'
            )
        matrix, expected = self._matrix(X), self.expected_value
        values = super().shap_interaction_values(matrix)
        self.expected_value = expected  # shap overwrites it.
        self._check_sums(values.sum(axis=(1, 2)), matrix)
        return values[0] if _is_row(X) else values


class OwnExplainer(_TableExplainer):
    """Gives the model's own SHAP values. It exports the trees only for what those do not cover."""

    data = masker = None
    model_output, feature_perturbation, approximate = "raw", "tree_path_dependent", False

    def __init__(self, model: GputreesEstimator, feature_names: list[str] | None) -> None:
        self._estimator = copy_with(model, fit := fit_of(model))  # A later fit must not reach it.
        self._schema = fit.schema
        self.feature_names = self.data_feature_names = feature_names
        self.expected_value = self._estimator.expected_value_

    @cached_property
    def _exported(self) -> ExportedExplainer:
        return ExportedExplainer(for_shap(self._estimator, "raw", False), None)

    @property
    def model(self) -> Any:
        return self._exported.model

    def shap_values(
        self,
        X: Any,
        y: Any = None,
        tree_limit: int | None = None,
        approximate: bool = False,
        check_additivity: bool = True,
    ) -> np.ndarray:
        _refuse_limit(tree_limit)
        if approximate:
            return self._exported.shap_values(X, y, None, approximate, check_additivity)
        values = to_host(self._estimator.shap_values(_as_table(X)))
        return values[0] if _is_row(X) else values

    def shap_interaction_values(self, X: Any, *rest: Any, **options: Any) -> Any:
        return self._exported.shap_interaction_values(X, *rest, **options)
