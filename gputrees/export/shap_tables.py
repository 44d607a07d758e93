"""shap's TreeExplainer, taught to read tables as the model does. Importing this imports shap."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import shap
from sklearn.base import clone

from gputrees.core.arrays import to_host
from gputrees.estimators.base import GputreesEstimator
from gputrees.export.inputs import Coding
from gputrees.tables import Schema, is_sparse
from gputrees.tables.names import labelled_schema


def _by_rows(explain: Callable[[Any], np.ndarray], X: Any) -> np.ndarray:
    """As in shap, a series or a one-dimensional array is a single row."""
    if isinstance(X, pd.Series):
        return explain(pd.DataFrame([X.to_dict()]))[0]
    if isinstance(X, np.ndarray) and X.ndim == 1 and not X.dtype.names:
        return explain(X[None, :])[0]
    return explain(X)


def _cells(X: Any, schema: Schema) -> Any:
    """X as plots show it: on the host, and with its columns in the order of the values."""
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

    def __call__(self, X: Any, *rest: Any, **options: Any) -> shap.Explanation:
        explanation = super().__call__(X, *rest, **options)
        # The values come in the model's order of columns, whatever that of X.
        names = getattr(self, "data_feature_names", None)
        names = self._schema.tags if names is None else list(names)
        return shap.Explanation(
            explanation.values,
            explanation.base_values,
            _cells(X, self._schema),
            feature_names=list(names) if names else explanation.feature_names,
            compute_time=explanation.compute_time,
        )


class ExportedExplainer(_TableExplainer):
    """shap's own methods, on a copy of the trees."""

    def __init__(self, trees: dict[str, Any], coding: Coding, data: Any, **options: Any) -> None:
        self._coding, self._schema = coding, coding.schema
        if isinstance(data, shap.maskers.Independent):
            data = shap.maskers.Independent(self._matrix(data.data), max_samples=len(data.data))
        elif data is not None:
            data = self._matrix(data)
        super().__init__(trees, data, **options)
        if np.shape(self.expected_value) == (1,):
            self.expected_value: Any = self.expected_value[0]

    def _matrix(self, X: Any) -> np.ndarray:
        return self._coding.matrix(X, "The explainer")

    def shap_values(self, X: Any, *rest: Any, **options: Any) -> Any:
        return super().shap_values(_by_rows(self._matrix, X), *rest, **options)

    def shap_interaction_values(self, X: Any, *rest: Any, **options: Any) -> Any:
        return super().shap_interaction_values(_by_rows(self._matrix, X), *rest, **options)


class OwnExplainer(_TableExplainer):
    """The model's own SHAP values. It exports the trees only for what those do not cover."""

    data = masker = None
    model_output, feature_perturbation, approximate = "raw", "tree_path_dependent", False

    def __init__(
        self,
        model: GputreesEstimator,
        export: Callable[[GputreesEstimator], tuple[dict[str, Any], Coding]],
        feature_names: list[str] | None = None,
        **_: Any,
    ) -> None:
        self._estimator, self._export = clone(model), export  # A later fit must not reach it.
        self._estimator._fit, self._schema = model._fit, model._fit.schema
        self.feature_names = self.data_feature_names = feature_names
        self.expected_value = model.expected_value_

    @cached_property
    def _exported(self) -> ExportedExplainer:
        return ExportedExplainer(*self._export(self._estimator), None)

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
        from_call: bool = False,
    ) -> np.ndarray:
        if approximate or tree_limit not in (None, -1):
            return self._exported.shap_values(X, y, tree_limit, approximate, check_additivity)
        return _by_rows(lambda rows: to_host(self._estimator.shap_values(rows)), X)

    def shap_interaction_values(self, X: Any, *rest: Any, **options: Any) -> Any:
        return self._exported.shap_interaction_values(X, *rest, **options)
