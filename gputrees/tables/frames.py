"""Data frames and series. Their libraries are touched only once the user has imported them.

narwhals reads them all, except for pandas' own column types, which it does not describe:
objects, periods, sparse columns, and categories that are not text. cuDF has the same types, so
its numbers are read where they lie, and its other columns through pandas.
"""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from gputrees.tables.categories import with_codes
from gputrees.tables.columns import (
    Column,
    empty_column,
    factorize,
    number_column,
    text_column,
    time_column,
)
from gputrees.tables.objects import array_column, is_missing, object_column


def _is_instance(data: Any, library: str, *classes: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(data, tuple(getattr(module, name) for name in classes))


def is_frame(data: Any) -> bool:
    # Asked of the type, since a lazy frame would run its query to answer.
    return hasattr(type(data), "columns") or _is_instance(data, "pandas", "DataFrame")


def is_series(data: Any) -> bool:
    return (
        _is_instance(data, "pandas", "Series", "Index")
        or _is_instance(data, "pandas.api.extensions", "ExtensionArray")
        or _is_instance(data, "cudf", "Series", "Index")
        or _is_instance(data, "polars", "Series")
        or _is_instance(data, "pyarrow", "Array", "ChunkedArray")
        or _is_instance(data, "narwhals", "Series")
    )


def _native(data: Any) -> Any:
    return data.to_native() if _is_instance(data, "narwhals", "DataFrame", "Series") else data


def _is_like_pandas(frame: Any) -> bool:
    return _is_instance(frame, "pandas", "DataFrame") or _is_instance(frame, "cudf", "DataFrame")


def _has_sparse_zeros(dtype: Any) -> bool:
    """Whether columns of this pandas type are what SciPy calls sparse."""
    if not _is_instance(dtype, "pandas", "SparseDtype") or dtype.subtype.kind not in "biuf":
        return False
    return not is_missing(dtype.fill_value) and dtype.fill_value == 0


def on_host(data: Any) -> Any:
    """Convert a cuDF frame or series to pandas, and leave anything else as it is."""
    is_cudf = _is_instance(_native(data), "cudf", "DataFrame", "Series", "Index")
    return _native(data).to_pandas() if is_cudf else data


def gpu_of_series(series: Any) -> int | None:
    """Return the current GPU for a cuDF series, since cuDF works only on that one."""
    return sys.modules["cupy"].cuda.Device().id if _is_instance(series, "cudf", "Series") else None


def frame_contents(frame: Any) -> tuple[tuple[int, int], list[Any], Any]:
    """Return a frame's shape, its labels, and its columns as a list of series or one matrix."""
    frame = _native(frame)
    if _is_instance(frame, "pandas", "DataFrame"):
        dtypes = set(frame.dtypes)
        dtype = dtypes.pop() if len(dtypes) == 1 else None
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            return frame.shape, frame.columns.tolist(), frame.to_numpy()
        if _has_sparse_zeros(dtype):
            return frame.shape, frame.columns.tolist(), frame.sparse.to_coo().tocsr()
    if _is_like_pandas(frame):
        return frame.shape, frame.columns.tolist(), [series for _, series in frame.items()]
    if _is_instance(frame, "pyarrow", "Table", "RecordBatch"):
        # narwhals takes neither a batch nor duplicated names, which get our own message.
        return frame.shape, frame.column_names, frame.columns
    wrapped = _wrap_frame(frame)
    return wrapped.shape, wrapped.columns, list(wrapped.iter_columns())


def frame_shape(frame: Any) -> tuple[int, int]:
    is_known = _is_like_pandas(frame) or _is_instance(frame, "pyarrow", "Table", "RecordBatch")
    return (frame if is_known else _wrap_frame(frame)).shape


def _wrap_frame(frame: Any) -> Any:
    import narwhals

    wrapped = narwhals.from_native(frame, pass_through=True)
    if not isinstance(wrapped, narwhals.DataFrame):
        raise ValueError(
            f"A {type(frame).__module__}.{type(frame).__name__} is lazy, or not a frame that "
            "gputrees reads. Collect it into a pandas, Polars or PyArrow table first."
        )
    return wrapped


def series_column(series: Any, title: str) -> Column:
    """Read a series of any library as a column."""
    series = _native(series)
    if _is_instance(series, "cudf", "Series"):
        return _cudf_column(series, title)
    if _is_pandas(series):
        return _pandas_column(_pandas_series(series), title)
    return _narwhals_column(series, title)


def ordered_levels(series: Any, title: str) -> Column | None:
    """List the levels of an ordered category type, lowest first. Any other type gives None."""
    series = on_host(_native(series))
    if _is_instance(series, "polars", "Series") and _is_instance(series.dtype, "polars", "Enum"):
        return series_column(series.dtype.categories, title)
    if _is_pandas(series):
        if _is_instance(series.dtype, "pandas", "CategoricalDtype") and series.dtype.ordered:
            return series_column(series.dtype.categories, title)
        if _is_instance(series.dtype, "pandas", "ArrowDtype"):
            series = series.array.__arrow_array__()
    if _is_instance(series, "pyarrow", "Array", "ChunkedArray") and getattr(
        series.type, "ordered", False
    ):
        first, *others = (
            part.dictionary for part in getattr(series, "chunks", [series]) if len(part)
        )
        return series_column(first, title) if all(map(first.equals, others)) else None
    return None


def series_values(series: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """Return a series as NumPy values of the user's type, with codes if that is quicker.

    A missing row has code -1, or else a missing value.
    """
    series = _native(series)
    if _is_pandas(series):
        series = _pandas_series(series)
        if isinstance(series.dtype, np.dtype) and series.dtype.kind != "O":
            return series.to_numpy(), None
        try:
            codes, distinct = series.factorize()
        except (TypeError, NotImplementedError):
            return series.to_numpy(object), None
        return np.asarray(distinct), codes
    import narwhals

    wrapped = _wrap(series)
    if wrapped.dtype == narwhals.String:
        return _factorize_text(wrapped)
    is_zoned = getattr(wrapped.dtype, "time_zone", None) is not None
    if wrapped.null_count() or is_zoned or wrapped.dtype in (narwhals.Int128, narwhals.UInt128):
        return np.fromiter(wrapped.to_list(), object), None
    return wrapped.to_numpy(), None


def _is_pandas(series: Any) -> bool:
    return _is_instance(series, "pandas", "Series", "Index") or _is_instance(
        series, "pandas.api.extensions", "ExtensionArray"
    )


def _pandas_series(series: Any) -> Any:
    pandas = sys.modules["pandas"]
    return series if isinstance(series, pandas.Series) else pandas.Series(series)


def _coded(values: Column, codes: np.ndarray) -> Column:
    """Return the column whose rows are `values[codes]`, with -1 for missing."""
    if values.missing.all():
        return empty_column(len(codes))
    values = with_codes(values)
    own = np.asarray(values.codes)
    if not np.array_equal(own, np.arange(len(own))):
        codes = np.append(own, -1).take(codes)
    return replace(values, missing=codes < 0, codes=codes)


def _in_use(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a category type's codes that occur, and each row's index among them, or else -1.

    So a category that no row holds takes no part, whatever its value is.
    """
    used, codes = factorize(codes)
    return (used[1:], codes - 1) if len(used) and used[0] < 0 else (used, codes)


def _category_column(values: Any, codes: np.ndarray, title: str) -> Column:
    return replace(_coded(series_column(values, title), codes), is_category=True)


def _pandas_column(series: Any, title: str) -> Column:
    pandas, dtype = sys.modules["pandas"], series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return array_column(series.to_numpy(), title)
    if isinstance(dtype, pandas.CategoricalDtype):
        used, codes = _in_use(series.array.codes)
        return _category_column(dtype.categories.take(used), codes, title)
    if isinstance(dtype, pandas.ArrowDtype):
        return _narwhals_column(series.array.__arrow_array__(), title)
    if isinstance(dtype, pandas.SparseDtype):
        return _pandas_column(series.sparse.to_dense(), title)
    if isinstance(dtype, pandas.PeriodDtype):
        return time_column(series.dt.start_time.to_numpy(), title)
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return time_column(series.dt.tz_convert(None).to_numpy(), title, zone=dtype.tz)
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):
        values = series.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return number_column(values, series.isna().to_numpy())
    if isinstance(dtype, pandas.StringDtype):
        codes, distinct = series.factorize()
        return text_column(distinct.to_numpy(object), codes)
    if pandas.api.types.infer_dtype(series) == "string":
        codes, distinct = series.factorize()
        return _coded(object_column(distinct.tolist(), title), codes)
    return object_column(series.tolist(), title)


def _cudf_column(series: Any, title: str) -> Column:
    if series.dtype.kind not in "biuf":
        return _pandas_column(series.to_pandas(index=False), title)
    if not series.null_count:
        return number_column(series.values)
    # Filled first, since CuPy would get integers with nulls as rounded floats, and no booleans.
    filled = series.fillna(False if series.dtype.kind == "b" else 0)
    return number_column(filled.values, series.isna().values)


def _plain_arrow(array: Any) -> Any:
    """Return an Arrow array with its dictionary spelt out, in a type that Arrow can compute on."""
    pyarrow = sys.modules["pyarrow"]
    if pyarrow.types.is_dictionary(array.type):
        return _plain_arrow(array.dictionary).take(array.indices)
    if pyarrow.types.is_string_view(array.type):
        return array.cast(pyarrow.large_string())
    return array.cast(pyarrow.large_binary()) if pyarrow.types.is_binary_view(array.type) else array


def _arrow_chunks(series: Any) -> list[Any]:
    if _is_instance(series, "pyarrow", "Array"):
        return [series]
    return series.chunks or [sys.modules["pyarrow"].array([], series.type)]


def _wrap(series: Any) -> Any:
    """Return the series in narwhals, with its categories spelt out."""
    import narwhals

    if _is_instance(series, "pyarrow", "Array", "ChunkedArray"):
        series = sys.modules["pyarrow"].chunked_array([*map(_plain_arrow, _arrow_chunks(series))])
    wrapped = narwhals.from_native(series, series_only=True)
    is_category = wrapped.dtype in (narwhals.Categorical, narwhals.Enum)
    return wrapped.cast(narwhals.String) if is_category else wrapped


def _dictionary_column(series: Any, title: str) -> Column:
    """Read an Arrow dictionary type from its codes. Each chunk may have a dictionary of its own."""
    values, codes, n_values = [], [], 0
    for chunk in _arrow_chunks(series):
        used, own = _in_use(chunk.indices.cast("int64").fill_null(-1).to_numpy())
        values.append(_plain_arrow(chunk.dictionary).take(used))
        codes.append(np.where(own < 0, -1, own + n_values) if n_values else own)
        n_values += len(used)
    joined = sys.modules["pyarrow"].chunked_array(values)
    return _category_column(joined, np.concatenate(codes), title)


def _polars_category_column(series: Any, title: str) -> Column:
    """Read a Categorical or an Enum from its codes, and spell out only one row for each."""
    used, codes = _in_use(series.to_physical().cast(int).fill_null(-1).to_numpy())
    rows = np.empty(len(used) + 1, np.int64)
    rows[codes] = np.arange(len(codes))
    return _category_column(series.gather(rows[:-1]).cast(str), codes, title)


def _factorize_text(series: Any) -> tuple[np.ndarray, np.ndarray]:
    import narwhals

    distinct = series.unique().drop_nulls().to_list()
    if not distinct:
        return np.array([], object), np.full(len(series), -1)
    if series.implementation.is_polars():
        # Polars casts to an enum several times faster than it replaces values.
        physical = series.cast(narwhals.Enum(distinct)).to_native().to_physical()
        codes = narwhals.from_native(physical, series_only=True).cast(narwhals.Int64)
    else:
        codes = series.replace_strict(distinct, range(len(distinct)), return_dtype=narwhals.Int64)
    return np.array(distinct, object), codes.fill_null(-1).to_numpy()


def _narwhals_column(native: Any, title: str) -> Column:
    if _is_instance(getattr(native, "type", None), "pyarrow", "DictionaryType"):
        return _dictionary_column(native, title)
    if _is_instance(getattr(native, "dtype", None), "polars", "Categorical", "Enum"):
        return _polars_category_column(native, title)
    series = _wrap(native)
    if series.null_count() == len(series):
        return empty_column(len(series))
    return _read_series(series, title)


def _read_series(series: Any, title: str) -> Column:
    import narwhals

    dtype = series.dtype
    if dtype == narwhals.String:
        return text_column(*_factorize_text(series))
    if dtype.is_float():
        return number_column(series.to_numpy())
    if dtype in (narwhals.Date, narwhals.Datetime, narwhals.Duration):
        return time_column(series.to_numpy(), title, zone=getattr(dtype, "time_zone", None))
    if dtype == narwhals.Time:
        return _clock_column(series)
    is_integer = dtype.is_integer() and dtype not in (narwhals.Int128, narwhals.UInt128)
    if not (is_integer or dtype == narwhals.Boolean):
        return object_column(series.to_list(), title)
    if not series.null_count():
        return number_column(series.to_numpy())
    # Filled first, since NumPy would get integers with nulls as rounded floats.
    filled = series.fill_null(0 if is_integer else False)
    return number_column(filled.to_numpy(), series.is_null().to_numpy())


def _clock_column(series: Any) -> Column:
    """Read times of day as integers, since Python's own have no nanoseconds."""
    import narwhals

    if series.implementation.is_pyarrow():
        in_nanoseconds = series.to_native().cast(sys.modules["pyarrow"].time64("ns"))
        series = narwhals.from_native(in_nanoseconds, series_only=True)
    nanoseconds = series.cast(narwhals.Int64).fill_null(0).to_numpy()
    return Column("time", nanoseconds, series.is_null().to_numpy())
