"""A TreeExplainer that gives the model's own values for any table. Importing this imports shap."""

import time
from typing import Any

import numpy as np
import pandas as pd
import shap

from gputrees.core.arrays import to_host
from gputrees.estimators.base import GputreesEstimator, copy_with
from gputrees.explain.background import Background, Output, outputs_of
from gputrees.model.fitted import fit_of
from gputrees.tables import Schema, is_sparse
from gputrees.tables.names import labelled_schema
from gputrees.tables.records import are_records

_BACKGROUND_ROWS = 100  # as in shap


def _is_row(X: Any) -> bool:
    """Whether X is a series or a one-dimensional array, which shap takes for a single row."""
    return isinstance(X, pd.Series | np.ndarray) and X.ndim == 1 and X.dtype.kind != "V"


def _as_table(X: Any) -> Any:
    if not _is_row(X):
        return X
    return pd.DataFrame([X.to_dict()]) if isinstance(X, pd.Series) else X[None, :]


def _cells(X: Any, schema: Schema) -> Any:
    """Give X as plots show it: on the host, and with its columns in the order of the values."""
    if is_sparse(X) and not isinstance(X, pd.DataFrame):
        X = X.toarray()
    if hasattr(X, "__cuda_array_interface__"):
        return to_host(X)
    if are_records(X) or (isinstance(X, np.ndarray) and X.dtype.names):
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


def _background(model: GputreesEstimator, data: Any, output: Output) -> Background:
    """Read the rows of a masker, or draw those of a table that shap would draw."""
    most = _BACKGROUND_ROWS
    if isinstance(masker := data, shap.maskers.Independent):
        data, most = masker.data, masker.shape[0]
        if masker.output_dataframe:  # It keeps a frame's cells and names apart.
            data = pd.DataFrame(data, columns=masker.feature_names).infer_objects()
    try:
        rows = model._shap_rows(fit_of(model), _as_table(data))
    except ValueError as error:
        error.add_note("X is here the background data: a table, or shap.maskers.Independent.")
        raise
    chosen = np.sort(shap.utils.sample(np.arange(rows.table.n_rows), most))
    engine = model._hardware().prediction_engine(rows.table, 1, needs_kernels=True)
    with engine.scope():
        return rows.as_background(engine, chosen, output)


class TableExplainer(shap.TreeExplainer):
    """An explainer with the methods of shap's class, whose values gputrees computes."""

    def __init__(
        self, model: GputreesEstimator, data: Any, output: str, method: str, names: Any
    ) -> None:
        self.model = copy_with(model, fit := fit_of(model))  # A later fit must not reach it.
        self.model_output, self.feature_perturbation, self.masker = output, method, None
        names = (fit.schema.names or fit.schema.tags) if names is None else names
        self.feature_names = list(names) if names is not None and len(names) else None
        self._background = None
        self.expected_value: Any = self.model.expected_value_
        if data is not None:
            self._background = _background(self.model, data, outputs_of(fit)[output])
            self.expected_value = self._background.expected().squeeze()[()]
        if output == "log_loss":
            self.expected_value = self._expected_loss

    def _targets(self, y: Any) -> np.ndarray:
        """Turn labels into the numbers that the losses take: 0 and 1 for two classes."""
        if y is None:
            raise ValueError('With model_output="log_loss", pass the labels y as well as X.')
        if (classes := fit_of(self.model).classes) is None:
            if not np.isfinite(targets := np.ravel(np.asarray(y, float))).all():
                raise ValueError(
                    "y holds NaN or infinity, which has no loss. Leave out those rows."
                )
            return targets
        indices = {label: index for index, label in enumerate(classes)}
        try:
            return np.array([indices[label] for label in np.ravel(y)], float)
        except KeyError as error:
            raise ValueError(
                f"y holds {error}, but the model's classes are {classes.tolist()}."
            ) from None

    def _expected_loss(self, y: Any) -> Any:
        """Find the background's mean loss under a label, or under each of several."""
        assert self._background is not None
        targets, inverse = np.unique(self._targets(y), return_inverse=True)
        losses = np.concatenate([self._background.expected(target) for target in targets])
        return losses[inverse].reshape(np.shape(y))[()]

    def _values(self, X: Any, y: Any, tree_limit: int | None, has_interactions: bool) -> np.ndarray:
        if tree_limit not in (None, -1):
            raise ValueError(
                "With tree_limit, the values would not add up from expected_value. To explain a "
                "booster's first n rounds, use shap_explainer(model.truncated(n))."
            )
        rows = self.model._shap_rows(fit := fit_of(self.model), _as_table(X))
        rows = rows._replace(background=self._background, has_interactions=has_interactions)
        if self.model_output == "log_loss":
            if len(targets := self._targets(y)) != rows.table.n_rows:
                raise ValueError(
                    f"X has {rows.table.n_rows} rows, but y has {len(targets)} labels."
                )
            rows = rows._replace(targets=targets[:, None])
        values = to_host(self.model._explain(fit, rows))
        return values[0] if _is_row(X) else values

    def shap_values(
        self,
        X: Any,
        y: Any = None,
        tree_limit: int | None = None,
        approximate: bool = False,
        check_additivity: bool = True,
    ) -> np.ndarray:
        """Compute the SHAP values. They are exact, whatever the last two arguments say."""
        return self._values(X, y, tree_limit, False)

    def shap_interaction_values(
        self, X: Any, y: Any = None, tree_limit: int | None = None
    ) -> np.ndarray:
        """Compute a symmetric matrix for each row, whose rows add up to its SHAP values."""
        return self._values(X, y, tree_limit, True)

    def __call__(
        self,
        X: Any,
        y: Any = None,
        interactions: bool = False,
        check_additivity: bool = True,
        approximate: bool = False,
    ) -> shap.Explanation:
        start, table = time.perf_counter(), _as_table(X)
        values, expected = self._values(table, y, None, interactions), self.expected_value
        explanation = shap.Explanation(
            values,
            expected(np.ravel(y)) if callable(expected) else np.repeat([expected], len(values), 0),
            _cells(table, fit_of(self.model).schema),  # in the model's order, as the values are
            feature_names=self.feature_names,
            compute_time=time.perf_counter() - start,
        )
        return explanation if table is X else explanation[0]
