"""Lazy predictions, one task for each partition."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from uuid import uuid4

import dask
import distributed
import numpy as np
import pandas
from dask.delayed import Delayed

from gputrees.core.arrays import to_host
from gputrees.dask.cluster import current_client, send
from gputrees.dask.partitions import is_partitioned, labels_of
from gputrees.estimators.base import GputreesEstimator, copy_with
from gputrees.model.fitted import Bagged, Fit, fit_of
from gputrees.model.offsets import check_offset
from gputrees.model.outputs import raw_classes
from gputrees.tables.doubts import warnings_to
from gputrees.tables.frames import on_host
from gputrees.tables.names import match_columns


def predict(estimator: GputreesEstimator, X: Any) -> Any:
    """`estimator.predict(X)`, lazily and in the partitions of X.

    A Dask array gives an array. A frame gives a series with its index, or a frame for several
    targets.

    Parameters
    ----------
    estimator : estimator
        A fitted gputrees estimator.
    X : Dask array or frame
        The rows to predict.

    Returns
    -------
    Dask array, series or frame
    """
    fit = _checked_fit(estimator, X)
    if fit.classes is not None:
        columns = np.arange(fit.n_label_columns) if fit.label_columns else None
        return _lazily(estimator, fit, X, _Output("predict", fit.classes.dtype, columns))
    columns = np.arange(fit.n_outputs) if fit.n_outputs > 1 else None
    columns = np.array(fit.quantiles) if fit.quantiles else columns
    return _lazily(estimator, fit, X, _Output("predict", np.dtype(float), columns))


def predict_proba(estimator: GputreesEstimator, X: Any) -> Any:
    """`estimator.predict_proba(X)`, lazily: an array, or a frame with a column for each class.

    Parameters
    ----------
    estimator : estimator
        A fitted gputrees classifier.
    X : Dask array or frame
        The rows to predict.

    Returns
    -------
    Dask array or frame, or a list with one for each of several label columns
    """
    if (classes := (fit := _checked_fit(estimator, X)).classes) is None:
        raise TypeError(f"{type(estimator).__name__} has no probabilities. Use predict.")
    if columns := fit.label_columns:
        output = _Output("predict_proba", np.dtype(float), np.arange(len(classes)))
        shares = _lazily(estimator, fit, X, output)
        if labels_of(X) is None:
            return columns.split(shares)
        names = [dict(enumerate(*each)) for each in zip(columns, columns.starts, strict=True)]
        return [shares[list(own)].rename(columns=own) for own in names]
    return _lazily(estimator, fit, X, _Output("predict_proba", np.dtype(float), classes))


def shap_values(estimator: GputreesEstimator, X: Any) -> Any:
    """`estimator.shap_values(X)`, lazily and in the partitions of X.

    A Dask array gives an array. A frame gives a frame with its index and the model's columns. With
    several outputs, each column has a second level that names the class or numbers the target.

    Parameters
    ----------
    estimator : estimator
        A fitted gputrees estimator.
    X : Dask array or frame
        The rows to explain.

    Returns
    -------
    Dask array or frame
    """
    fit = _checked_fit(estimator, X)
    shape, columns = (fit.schema.n_columns, fit.n_outputs), np.arange(fit.schema.n_columns)
    if (labels := labels_of(X)) is not None:
        order = match_columns(len(labels), labels, fit.schema, type(estimator).__name__)
        columns = pandas.Index(labels)[order or columns]
    if fit.n_outputs > 1:
        outputs = np.arange(fit.n_outputs) if fit.classes is None else fit.classes
        outputs = outputs[raw_classes(fit)] if fit.boosted and fit.label_columns else outputs
        columns = pandas.MultiIndex.from_product([columns, outputs])
    output = _Output("shap_values", np.dtype(float), columns, shape[: 1 + (fit.n_outputs > 1)])
    return _lazily(estimator, fit, X, output)


def _checked_fit(estimator: GputreesEstimator, X: Any) -> Fit:
    fit = fit_of(estimator)
    if not is_partitioned(X):
        raise TypeError(
            f"X must be a Dask array or frame, not {type(X).__name__}. For data in memory, call "
            "the estimator's own method."
        )
    labels = labels_of(X)
    if not np.isnan(n_columns := X.shape[1]):
        match_columns(n_columns, labels, fit.schema, type(estimator).__name__)
    return fit


@dataclass(frozen=True, eq=False)
class _Output:
    method: str
    dtype: np.dtype
    columns: np.ndarray | None  # None for one value a row
    row_shape: tuple[int, ...] = ()  # in an array, if that is not the columns side by side

    def empty(self) -> np.ndarray:
        if self.row_shape:
            return np.empty((0, *self.row_shape), self.dtype)
        return np.empty(0 if self.columns is None else (0, len(self.columns)), self.dtype)

    def labelled(self, values: np.ndarray, index: Any) -> Any:
        """Put the values in pandas, with this index of pandas or of cuDF."""
        index = on_host(index)
        if self.columns is None:
            return pandas.Series(values, index, self.dtype if self.dtype.kind == "O" else None)
        return pandas.DataFrame(values.reshape(-1, len(self.columns)), index, self.columns)

    def compute(self, rows: Any, estimator: GputreesEstimator, number: int) -> np.ndarray:
        if not rows.shape[0]:
            return self.empty()
        try:
            # A worker's own warnings would end in its log, and not reach the client.
            with warnings_to(distributed.warn):
                found = getattr(estimator, self.method)(rows)
            # The shares of several label columns come as a list, and travel side by side.
            return np.hstack([*map(to_host, found)]) if isinstance(found, list) else to_host(found)
        except ValueError as error:
            error.add_note(f"This is in partition {number} of X. Rows count from its start.")
            raise


def _predict_block(output: _Output, block: Any, estimator: Any, block_id: Any = None) -> Any:
    return output.compute(block, estimator, block_id[0])


def _predict_frame(output: _Output, frame: Any, estimator: Any, partition_info: Any = None) -> Any:
    return output.labelled(output.compute(frame, estimator, partition_info["number"]), frame.index)


def _shared(estimator: GputreesEstimator, fit: Fit) -> Delayed:
    """The estimator as it is now, under one key, so that each worker gets it once."""
    boosted = fit.boosted and fit.boosted._replace(needs_offset=False)
    fit = replace(fit, bagged=fit.bagged and Bagged(fit.bagged.sampling), boosted=boosted)
    # Dask has its own view of progress, and already runs a partition on each of a worker's threads.
    copy = copy_with(estimator, fit, verbose=False, n_jobs=estimator.n_jobs or 1)
    client = current_client()
    held = copy if client is None else send(client, copy)
    return dask.delayed(held, name=f"estimator-{uuid4().hex}", traverse=client is not None)


def _lazily(estimator: GputreesEstimator, fit: Fit, X: Any, output: _Output) -> Any:
    if output.method != "shap_values":
        check_offset(fit, None)  # Here, as a worker's warning would end in its log.
    shared, empty = _shared(estimator, fit), output.empty()
    if labels_of(X) is not None:
        meta = output.labelled(empty, X._meta.index)
        task = partial(_predict_frame, output)
        return X.map_partitions(task, shared, meta=meta, enforce_metadata=False)
    return X.map_blocks(
        partial(_predict_block, output),
        shared,
        drop_axis=1,
        new_axis=list(range(1, empty.ndim)) or None,
        chunks=(X.chunks[0], *empty.shape[1:]),
        dtype=empty.dtype,
        meta=empty,
    )
