"""Class labels, regression targets and sample weights, checked and brought to the host."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from gputrees.core.arrays import to_host
from gputrees.core.callers import users_stack_level
from gputrees.core.table import MAX_CLASSES
from gputrees.tables.columns import KIND_NAMES, factorize
from gputrees.tables.containers import as_array, is_sparse
from gputrees.tables.disguises import odd_text
from gputrees.tables.frames import (
    frame_contents,
    is_frame,
    is_series,
    on_host,
    series_column,
    series_values,
)
from gputrees.tables.numeric import floats_of_objects
from gputrees.tables.objects import array_column, is_missing

# Squares of targets, and sums of them, must stay finite.
MAX_TARGET = 1e150


def read_labels(y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes in order, and each row's int64 index among them."""
    column, *others = _target_columns(y, n_rows, warn=True)
    if others:
        raise ValueError(
            f"y should be a 1d array of labels, but has {1 + len(others)} columns. "
            "Fit one classifier for each, or turn one-hot columns into one column of labels."
        )
    return _read_label_column(column, "y")


def read_label_columns(y: Any, n_rows: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Do as `read_labels` does, for each of one or more columns."""
    columns = _target_columns(y, n_rows, warn=True)
    return [
        _read_label_column(column, "y" if len(columns) == 1 else f"Column {index} of y")
        for index, column in enumerate(columns)
    ]


def _read_label_column(column: Any, title: str) -> tuple[np.ndarray, np.ndarray]:
    values, codes = (column, None) if isinstance(column, np.ndarray) else series_values(column)
    missing = _missing_labels(values)
    if codes is not None:
        missing = np.append(missing, True)[codes]
    if missing.any():
        raise ValueError(
            f"{title} has no label in row {missing.argmax()}: it holds NaN or another missing "
            "value. Drop the row, or give it a label."
        )
    values = np.asarray(values)
    classes, indices = _factorize_labels(values)
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"{title} has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. "
            "Merge rare classes, or use a regressor if y is a quantity."
        )
    return classes, indices if codes is None else indices[codes]


def _missing_labels(values: np.ndarray) -> np.ndarray:
    masked = np.ma.getmaskarray(values)
    if values.dtype.kind in "fmM":
        return masked | np.isnan(np.asarray(values))
    if values.dtype.kind in "OT":
        objects = values.tolist()
        if not set(map(type, objects)) <= {str, int, bool}:
            return np.fromiter(map(is_missing, objects), bool, len(objects))
    return masked


def _factorize_labels(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if values.dtype.kind == "f":
        _check_discrete(values[np.isinf(values) | (values != np.floor(values))][:1].tolist())
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported in y. Use real numbers or text as labels.")
    if values.dtype.kind not in "OT":
        return factorize(values)
    objects = values.tolist()
    try:
        distinct = sorted(set(objects))
    except TypeError as error:
        types = ", ".join(sorted({type(label).__name__ for label in objects}))
        raise ValueError(
            f"Unknown label type: y holds {types}, which cannot be put in order. "
            "Convert the labels to one type, such as str."
        ) from error
    _check_discrete([label for label in distinct if isinstance(label, float | np.floating)])
    positions = {label: index for index, label in enumerate(distinct)}
    indices = np.fromiter(map(positions.__getitem__, objects), np.int64, len(objects))
    classes = np.fromiter(distinct, object, len(distinct))
    # scikit-learn's metrics refuse numbers that are held as objects.
    if all(isinstance(label, int | float | np.generic) for label in distinct):
        native = np.array(distinct)
        became_float = native.dtype.kind == "f" and all(type(label) is int for label in distinct)
        if native.dtype.kind in "mM" or (native.tolist() == distinct and not became_float):
            classes = native
    return classes, indices


def _check_discrete(floats: list[Any]) -> None:
    for label in floats:
        if not float(label).is_integer():
            raise ValueError(
                f"Unknown label type: continuous. y holds {label}, which is not a whole number. "
                "Use a regressor, or convert the labels to integers or text."
            )


def read_values(y: Any, n_rows: int, several: bool) -> np.ndarray:
    """Read float64 targets: (n_rows,) for one, or (n_rows, k) if `several` are allowed."""
    columns = _target_columns(y, n_rows, warn=not several)
    if len(columns) > 1 and not several:
        raise ValueError(
            f"y should be a 1d array, but has {len(columns)} columns. Fit one model for each."
        )
    targets = []
    for index, column in enumerate(columns):
        title = "y" if len(columns) == 1 else f"Column {index} of y"
        values = _read_numbers(column, title)
        rule = f"a finite number of magnitude at most {MAX_TARGET:g}"
        _check_rows(values, np.abs(values) <= MAX_TARGET, title, rule)
        targets.append(values)
    return targets[0] if len(targets) == 1 else np.stack(targets, axis=1)


def count_target_columns(y: Any, n_rows: int) -> int:
    return len(_target_columns(y, n_rows, warn=False))


def read_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    """Read (n_rows,) float64 weights, or return None where there are none."""
    if sample_weight is None:
        return None
    title = "sample_weight"
    if not (is_frame(sample_weight) or is_series(sample_weight)):
        sample_weight = _host_array(sample_weight, title)
        if sample_weight.ndim == 0:
            sample_weight = np.broadcast_to(sample_weight, n_rows)
    column, *others = _split_columns(sample_weight, title, n_rows)
    if others:
        raise ValueError(f"{title} has {1 + len(others)} columns. Give one weight for each row.")
    weights = _read_numbers(column, title)
    _check_rows(weights, (weights >= 0) & (weights < np.inf), title, "a finite weight of 0 or more")
    if not weights.any():
        raise ValueError(f"{title} is zero in every row. Give at least one row a positive weight.")
    return weights


def read_offsets(
    offset: Any, n_rows: int, n_outputs: int, limit: float, may_share: bool = False
) -> np.ndarray | None:
    """Read (n_rows, n_outputs) float64 offsets of magnitude up to `limit`, if there are any.

    If the outputs `may_share` their offsets, one column serves them all.
    """
    if offset is None:
        return None
    if not (is_frame(offset) or is_series(offset)):
        offset = _host_array(offset, "offset")
        if offset.ndim == 0:
            offset = np.broadcast_to(offset, (n_rows, n_outputs))
    columns = [_read_numbers(each, "offset") for each in _split_columns(offset, "offset", n_rows)]
    if may_share and len(columns) == 1:
        columns *= n_outputs
    if len(columns) != n_outputs:
        shape = (n_rows,) if n_outputs == 1 else (n_rows, n_outputs)
        raise ValueError(
            f"offset has {len(columns)} columns. Give it the shape of the raw predictions, {shape}."
        )
    rule = f"a raw prediction, such as the logarithm of an exposure, of magnitude at most {limit:g}"
    for values in columns:
        _check_rows(values, np.abs(values) <= limit, "offset", rule)
    return np.stack(columns, axis=1)


def read_groups(groups: Any, n_rows: int, name: str = "groups") -> np.ndarray:
    """Number the group of each row, whatever the type of the values that name the groups."""
    if not (is_frame(groups) or is_series(groups)):
        groups = _host_array(groups, name)
    data, *others = _split_columns(groups, name, n_rows)
    if others:
        raise ValueError(f"{name} has {1 + len(others)} columns. Give one group for each row.")
    column = (array_column if isinstance(data, np.ndarray) else series_column)(data, name)
    if column.missing.any():
        raise ValueError(
            f"{name} has a missing value in row {column.missing.argmax()}. Drop the row, or give "
            "it a group of its own."
        )
    return factorize(column.values if column.codes is None else column.codes)[1]


def read_queries(groups: Any, y: np.ndarray, suffix: str = "") -> np.ndarray:
    """Number each row's query, and check its relevance. Errors add `suffix` to both names."""
    if groups is None:
        raise ValueError(
            f"A ranker needs groups{suffix}, with the query of each row. For a search or "
            "cross-validation to pass them on, call "
            "sklearn.set_config(enable_metadata_routing=True)."
        )
    if y.min() < 0:
        raise ValueError(
            f"y{suffix} holds {y.min()} in row {y.argmin()}, but no relevance may be negative. "
            "Give the least relevant rows 0."
        )
    return read_groups(groups, len(y), f"groups{suffix}")


def _host_array(data: Any, name: str) -> np.ndarray:
    array = as_array(data, name)
    return array if isinstance(array, np.ndarray) else to_host(array)


def _target_columns(y: Any, n_rows: int, warn: bool) -> list[Any]:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if is_frame(y) or is_series(y):
        return _split_columns(y, "y", n_rows)
    array = _host_array(y, "y")
    columns = _split_columns(array, "y", n_rows)
    if warn and array.shape[1:] == (1,):
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Please change the shape "
            "of y to (n_samples,), for example using ravel().",
            DataConversionWarning,
            stacklevel=users_stack_level(),
        )
    return columns


def _split_columns(data: Any, name: str, n_rows: int) -> list[Any]:
    """Return the columns of a frame, a series or a host array: at least one, each of `n_rows`."""
    shape: tuple[int, ...]
    data = on_host(data)
    if is_frame(data):
        shape, _, data = frame_contents(data)
        data = data.toarray() if is_sparse(data) else data
    else:
        shape = (len(data),) if is_series(data) else data.shape
    if len(shape) not in (1, 2) or shape[1:] == (0,):
        raise ValueError(f"{name} should be a 1d array, but has shape {shape}. Give one per row.")
    if shape[0] != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows, "
            f"but {name} has {shape[0]}. Give one for each row of X."
        )
    if isinstance(data, list):
        return data
    return [data] if len(shape) == 1 else list(data.T)


def _read_numbers(data: Any, title: str) -> np.ndarray:
    """Return a column as a new float64 array, with NaN for missing."""
    column = (array_column if isinstance(data, np.ndarray) else series_column)(data, title)
    if column.missing.all():
        return np.full(len(column.missing), np.nan)
    if column.kind != "number":
        example = f", such as {odd_text(column)!r:.40}" if column.kind == "text" else ""
        raise ValueError(
            f"{title} holds {KIND_NAMES[column.kind]}{example}. Convert it to numbers."
        )
    values = column.values if column.codes is None else column.values[column.codes]
    if values.dtype.kind == "O":
        values = floats_of_objects(values)
    numbers = values.astype(np.float64)
    numbers[column.missing] = np.nan
    return numbers


def _check_rows(values: np.ndarray, is_valid: np.ndarray, title: str, rule: str) -> None:
    if not is_valid.all():
        row = int(is_valid.argmin())
        found = "NaN" if np.isnan(values[row]) else values[row]
        raise ValueError(f"{title} holds {found} in row {row}. Drop the row, or give it {rule}.")
