"""Cutting up and joining the partitions of Dask arrays and frames."""

from typing import Any

import dask
import dask.array
import dask.dataframe
import numpy as np
import scipy.sparse
from dask.dataframe.dispatch import concat
from dask.delayed import Delayed

from gputrees.tables.containers import as_array, is_sparse
from gputrees.tables.frames import is_frame


def is_partitioned(X: Any) -> bool:
    return isinstance(X, dask.array.Array | dask.dataframe.DataFrame | dask.dataframe.Series)


def labels_of(X: Any) -> list[Any] | None:
    """Return a partitioned table's column labels, if it has any. Refuse what is not a table."""
    if X.ndim != 2:
        raise ValueError(
            f"Expected a 2D table for X, got {X.ndim}D data. For a single feature, use X[:, None] "
            "on an array or X.to_frame() on a series."
        )
    return None if isinstance(X, dask.array.Array) else X.columns.tolist()


def row_partitions(X: Any) -> list[Delayed]:
    """Split a Dask array or frame into consecutive runs of whole rows."""
    if not isinstance(X, dask.array.Array):
        return X.to_delayed()
    # Rechunking would need the sizes of the chunks, which may be unknown.
    return [
        blocks[0] if len(blocks) == 1 else dask.delayed(_join_arrays)(list(blocks), 1)
        for blocks in X.to_delayed()
    ]


def shape_of(partition: Any) -> tuple[int, int]:
    return partition.shape


def cut(partition: Any, rows: slice, columns: slice | np.ndarray) -> Any:
    if is_frame(partition):
        return partition.iloc[rows, columns].reset_index(drop=True)
    if is_sparse(partition):
        return partition.tocsr()[rows, columns]
    return as_array(partition[rows, columns], "X")


def _join_arrays(parts: list[Any], axis: int) -> Any:
    if all(map(is_sparse, parts)):
        return (scipy.sparse.hstack if axis else scipy.sparse.vstack)(parts, format="csr")
    parts = [as_array(part, "X") for part in parts]
    is_masked = any(isinstance(part, np.ma.MaskedArray) for part in parts)
    return (np.ma.concatenate if is_masked else np.concatenate)(parts, axis=axis)


def stack(parts: list[Any]) -> Any:
    """Join the rows of the parts. A category gets all their levels, and any order they share."""
    if len(parts) == 1:
        return parts[0]
    if not is_frame(parts[0]):
        return _join_arrays(parts, 0)
    parts, orders = [part.copy(deep=False) for part in parts], {}
    for label, dtype in parts[0].dtypes.items():
        if dtype == "category":
            columns = _with_typed_levels([part[label] for part in parts])
            shared = columns[0].dtype
            if shared.ordered and all(column.dtype == shared for column in columns):
                orders[label] = shared
            # pandas joins no orders that differ, and cuDF drops even one that all the parts share.
            for part, column in zip(parts, columns, strict=True):
                part[label] = column.cat.as_unordered()
    joined = concat(parts, uniform=True)
    for label, dtype in orders.items():
        joined[label] = joined[label].astype(dtype)
    return joined


def _with_typed_levels(columns: list[Any]) -> list[Any]:
    """A partition with no value in a category column guesses its type, which blocks a join."""
    is_blank = [bool(column.isna().all()) for column in columns]
    typed = columns[int(np.argmin(is_blank))].dtype
    return [
        column.astype("category").cat.set_categories(typed.categories, typed.ordered)
        if blank
        else column
        for column, blank in zip(columns, is_blank, strict=True)
    ]
