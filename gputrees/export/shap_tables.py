"""shap's TreeExplainer, taught to read tables as the model does. Importing this imports shap."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import shap

from gputrees.export.inputs import Coding


class TableExplainer(shap.TreeExplainer):
    def __init__(self, trees: dict[str, Any], coding: Coding, data: Any, **options: Any) -> None:
        self._coding = coding
        if isinstance(data, shap.maskers.Independent):
            data = shap.maskers.Independent(self._matrix(data.data), max_samples=len(data.data))
        elif data is not None:
            data = self._matrix(data)
        if coding.schema.names is not None:
            options.setdefault("feature_names", list(coding.schema.names))
        super().__init__(trees, data, **options)
        if np.shape(self.expected_value) == (1,):
            self.expected_value: Any = self.expected_value[0]

    def _matrix(self, X: Any) -> np.ndarray:
        return self._coding.matrix(X, "The explainer")

    def _explain(self, method: Callable[..., Any], X: Any, *rest: Any, **options: Any) -> Any:
        """As in shap, a series or a one-dimensional array is a single row."""
        if isinstance(X, pd.Series):
            X = self._matrix(pd.DataFrame([X.to_dict()]))[0]
        elif isinstance(X, np.ndarray) and X.ndim == 1 and not X.dtype.names:
            X = self._matrix(X[None, :])[0]
        else:
            X = self._matrix(X)
        return method(X, *rest, **options)

    def shap_values(self, X: Any, *rest: Any, **options: Any) -> Any:
        return self._explain(super().shap_values, X, *rest, **options)

    def shap_interaction_values(self, X: Any, *rest: Any, **options: Any) -> Any:
        return self._explain(super().shap_interaction_values, X, *rest, **options)

    def __call__(self, X: Any, *rest: Any, **options: Any) -> shap.Explanation:
        # The values come in the model's order of columns, so the data beside them must too.
        names = self._coding.schema.names
        if names is not None and (frame := _as_pandas(X)) is not None:
            X = frame[list(names)] if set(frame.columns) == set(names) else frame
        return super().__call__(X, *rest, **options)


def _as_pandas(X: Any) -> pd.DataFrame | None:
    if isinstance(X, pd.DataFrame):
        return X
    return X.to_pandas() if hasattr(X, "to_pandas") else None
