"""Turns the user's X into a checked table."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gputrees.core.arrays import Array, namespace, to_host
from gputrees.core.table import MAX_COLUMNS, MAX_ROWS
from gputrees.tables.blocks import ColumnTable, InputTable, MatrixTable
from gputrees.tables.categories import completed, declared_categories, one_spelling
from gputrees.tables.columns import Column
from gputrees.tables.containers import as_array, is_sparse, namespace_on, on_device
from gputrees.tables.conversion import check_finite, check_kind, learn_encoding, to_cells
from gputrees.tables.disguises import text_doubt
from gputrees.tables.doubts import warn
from gputrees.tables.encoding import FLOAT
from gputrees.tables.frames import (
    frame_contents,
    frame_shape,
    gpu_of_series,
    is_frame,
    is_series,
    series_column,
)
from gputrees.tables.matrices import learn_matrix, match_matrix, plain_matrix
from gputrees.tables.names import labelled_schema, match_columns
from gputrees.tables.objects import array_column
from gputrees.tables.records import ONE_ROW, are_records, read_plain_records, record_columns
from gputrees.tables.schema import Schema
from gputrees.tables.signs import ranked, read_signs
from gputrees.tables.unseen import prediction_doubt, warm_start_doubt

_FIRST_ROWS = 256
_BLOCK_CELLS = 2**18
_ORDINARY_TYPES = "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]


class TrainingReader(NamedTuple):
    """Reads a training table: all of it, or on a cluster some of its columns at a time."""

    schema: Schema  # with the encodings, unless they are to be learnt
    declared: set[int] | None = None  # the columns named as categories; None to learn nothing
    signs: np.ndarray | None = None
    order: list[int] | None = None  # where each of the schema's columns is in X, if not in place

    @staticmethod
    def of(
        n_columns: int,
        labels: list[Any] | None,
        categorical_features: Any = None,
        monotonic_cst: Any = None,
        earlier: Schema | None = None,
        estimator_name: str = "Estimator",
    ) -> "TrainingReader":
        """Check the parameters against the columns of X. A warm start has an `earlier` schema.

        `categorical_features` names further category columns: by name, by index or with a mask.
        The categories that `monotonic_cst` constrains keep the order of their types.
        """
        if earlier:
            order = match_columns(n_columns, labels, earlier, estimator_name)
            return TrainingReader(earlier, order=order)
        schema = labelled_schema(n_columns, labels)
        declared = declared_categories(categorical_features, schema)
        return TrainingReader(schema, declared, read_signs(monotonic_cst, schema))

    def between(self, start: int, stop: int) -> "TrainingReader":
        """Make the reader of a table of just these columns, in order. Errors still name them."""
        schema = replace(self.schema.select(np.arange(start, stop)), with_missing=())
        if schema.all_tags() is None:
            schema = replace(schema, tags=tuple(map(str, range(start, stop))))
        if self.declared is None:
            return TrainingReader(schema)
        declared = {column - start for column in self.declared if start <= column < stop}
        return TrainingReader(
            schema, declared, None if self.signs is None else self.signs[start:stop]
        )

    def joined(self, parts: list[Schema]) -> Schema:
        """The whole table's schema, from those that its consecutive groups of columns got."""
        joined = Schema.join(parts)
        if self.declared is None:
            return replace(self.schema, encodings=joined.encodings).also_missing(
                joined.with_missing
            )
        return replace(joined, names=self.schema.names, tags=self.schema.tags)

    def read(self, X: Any) -> InputTable:
        """Read `X`, and leave it to the caller to warn of the table's doubts."""
        return self._read(_open(X)[2])

    def _read(self, contents: Any) -> InputTable:
        if self.declared is None:
            return _match(contents, self.schema, self.order, is_warm=True)
        return _learn(contents, self.schema, self.declared, self.signs)


def read_training_table(X: Any, *parameters: Any, **more: Any) -> InputTable:
    """Check `X`, and learn how to encode its columns. `TrainingReader.of` takes the rest."""
    n_columns, labels, contents = _open(X)
    table = TrainingReader.of(n_columns, labels, *parameters, **more)._read(contents)
    warn(table.doubts)
    return table


def _learn(
    contents: Any, schema: Schema, declared: set[int], signs: np.ndarray | None
) -> InputTable:
    table = _learn_encodings(contents, schema, declared, signs)
    table.schema = replace(
        table.schema, finer_than_float32=_finer_than_float32(table.head(_FIRST_ROWS))
    )
    return table


def _finer_than_float32(table: InputTable) -> tuple[int, ...]:
    """Return the columns in which float32 would merge values too often for chance."""
    columns = table.columns_in_use()
    first = table.select(columns)
    merges: list[bool] = []
    for cells in first.column_blocks(_BLOCK_CELLS // _FIRST_ROWS):
        if cells.dtype != np.float64:
            merges += [False] * len(cells)
            continue
        xp = namespace(cells)
        with on_device(table.gpu), np.errstate(over="ignore", invalid="ignore"):
            values = xp.sort(cells, axis=1)
            n_steps, n_kept = (
                xp.sum(xp.astype(column[:, 1:] > column[:, :-1], xp.int64), axis=1)
                for column in (values, values.astype(np.float32))
            )
            merges += to_host(100 * (n_steps - n_kept) > n_steps).tolist()
    return tuple(columns[np.array(merges, bool)].tolist())


def _learn_encodings(
    contents: Any, schema: Schema, declared: set[int], signs: np.ndarray | None
) -> ColumnTable | MatrixTable:
    if (matrix := plain_matrix(contents)) is not None:
        with on_device(matrix.gpu):
            return learn_matrix(matrix, schema, declared)
    cells, encodings, doubts, missing = [], [], [], []
    for index in range(schema.n_columns):
        title = schema.title(index)
        column = one_spelling(_read_column(contents, index, title))
        encoding = learn_encoding(column, title, index in declared)
        if signs is not None and signs[index] and column.is_category:
            encoding = ranked(encoding, contents[index], title)
        cells.append(to_cells(column, encoding))
        if column.missing.any():
            missing.append(index)
        if encoding != FLOAT:
            encodings.append((index, encoding))
        if column.kind == "text" and index not in declared:
            doubts.append(text_doubt(column, encoding, title))
    schema = replace(schema, encodings=tuple(encodings), with_missing=tuple(missing))
    return _column_table(contents, schema, cells, doubts)


def _column_table(
    contents: Any, schema: Schema, cells: list[Array], doubts: list[str | None]
) -> ColumnTable:
    gpu = gpu_of_series(contents[0]) if isinstance(contents, list) else None
    table = ColumnTable(schema, list(map(namespace_on(gpu).asarray, cells)), len(cells[0]), gpu)
    table.doubts = tuple(filter(None, doubts))
    return table


def read_table(
    X: Any, schema: Schema, *, estimator_name: str = "Estimator", is_warm: bool = False
) -> InputTable:
    """Check `X` against the schema of a training table, and encode it in the same way.

    `is_warm` says that it is for a warm start, and not for a prediction.
    """
    if are_records(X) and not is_warm and (table := read_plain_records(X, schema)):
        return table
    n_columns, labels, contents = _open(X)
    order = match_columns(n_columns, labels, schema, estimator_name)
    table = _match(contents, schema, order, is_warm)
    warn(table.doubts)
    return table


def _match(contents: Any, schema: Schema, order: list[int] | None, is_warm: bool) -> InputTable:
    if order is not None and not isinstance(contents, list):
        contents, order = contents[:, order], None
    if (matrix := plain_matrix(contents)) is not None:
        with on_device(matrix.gpu):
            return match_matrix(matrix, schema, is_warm)
    review = warm_start_doubt if is_warm else prediction_doubt
    cells, doubts, missing, found = [], [], [], {}
    for index, position in enumerate(order or range(schema.n_columns)):
        title, encoding = schema.title(index), schema.encoding(index)
        column = _read_column(contents, position, title)
        check_kind(column, encoding, title)
        if is_warm and encoding.is_partial:
            found[index] = encoding = completed(encoding, column, title)
        cells.append(to_cells(column, encoding))
        doubts.append(review(column, cells[-1], encoding, title))
        if is_warm and column.missing.any():
            missing.append(index)
    schema = schema.also_missing(missing) if missing else schema
    if found:
        schema = replace(schema, encodings=tuple((dict(schema.encodings) | found).items()))
    return _column_table(contents, schema, cells, doubts)


def shape_of(X: Any) -> tuple[int, int]:
    """Return the checked numbers of rows and columns of `X`, from no more than its first row."""
    shape: tuple[int, ...]
    if are_records(X):
        shape = len(X), len(X[0])
    elif isinstance(X, list | tuple) and X:
        shape = len(X), *as_array(X[:1], "X").shape[1:]
    elif is_frame(X):
        shape = frame_shape(X)
    elif len(getattr(X, "shape", ())) == 2:
        shape = tuple(X.shape)
    else:
        n_columns, _, contents = _open(X)
        shape = len(contents[0] if isinstance(contents, list) else contents), n_columns
    check_shape(shape)
    return shape[0], shape[1]


def _open(X: Any) -> tuple[int, list[Any] | None, Any]:
    """Return the width of `X`, its labels if any, and a matrix or a list of its columns."""
    # Ordinary arrays skip the search for a container, which would dominate a one-row prediction.
    if type(X) is not np.ndarray or X.dtype.char not in _ORDINARY_TYPES:
        if is_frame(X):
            shape, labels, contents = frame_contents(X)
            check_shape(shape)
            return shape[1], labels, contents
        if are_records(X):
            check_shape((len(X), len(X[0])))
            return len(X[0]), *record_columns(X)
        if is_series(X):
            check_shape((len(X),))
        if is_sparse(X):
            check_shape(X.shape)
            return X.shape[1], None, X
        given, X = X, as_array(X, "X")
        if X.ndim == 0:
            raise ValueError(
                f"X must be a table, such as an array or a data frame, not {type(given).__name__}. "
                f"{ONE_ROW}."
            )
        if X.dtype.names and X.ndim == 1:
            check_shape((len(X), len(X.dtype.names)))
            return len(X.dtype.names), list(X.dtype.names), [X[name] for name in X.dtype.names]
    check_shape(X.shape)
    return X.shape[1], None, X


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        if shape == (0,):
            raise ValueError("X is empty: it has 0 sample(s) while a minimum of 1 is required.")
        raise ValueError(
            f"Expected a 2D table for X, got {len(shape)}D data of shape {shape}. Reshape your "
            "data to one row for each sample: X.reshape(-1, 1) for a single feature, or "
            f"X.reshape(1, -1) for a single sample. {ONE_ROW}, or [row.to_dict()] for a Series."
        )
    n_rows, n_columns = shape
    if not (n_rows and n_columns):
        raise ValueError(
            f"X is empty: it has 0 {'sample' if n_columns else 'feature'}(s) (shape={shape}) "
            "while a minimum of 1 is required."
        )
    if n_rows > MAX_ROWS or n_columns > MAX_COLUMNS:
        raise ValueError(
            f"X has {n_rows:,} rows and {n_columns:,} columns, and the limits are {MAX_ROWS:,} "
            f"and {MAX_COLUMNS:,}. Use a part of it."
        )


def _read_column(contents: Any, index: int, title: str) -> Column:
    values = contents[index] if isinstance(contents, list) else contents[:, index]
    read = array_column if isinstance(values, np.ndarray) else series_column
    column = read(values, title)
    check_finite(column, title)
    return column
