import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gputrees.core.keys import MISSING_KEY
from gputrees.tables import read_table, read_training_table

from .containers import FRAMES, cells, column_keys

COLUMNS = {
    "float": [1.5, None, -2.0],
    "integer": [7, None, 3],
    "wide": [2**60, 2**60 + 1, -5],
    "flag": [True, None, False],
    "text": ["b", None, "a"],
    "date": [date(2024, 2, 29), None, date(1, 1, 1)],
    "naive": [datetime(2024, 1, 1, 0, 0, 0, 1), None, datetime(1960, 1, 1)],
    "zoned": [datetime(2024, 1, 1, tzinfo=UTC), None, datetime(1960, 1, 1, tzinfo=UTC)],
    "clock": [time(23, 59, 59, 1), None, time(0)],
    "duration": [timedelta(microseconds=1), None, timedelta(days=-3)],
    "price": [Decimal("19.99"), None, Decimal("0.10")],
    "fine": [Decimal("1.00000000000000000001"), None, Decimal("1.00000000000000000002")],
    "nothing": [None, None, None],
}


@pytest.fixture(params=FRAMES)
def frame(request):
    return FRAMES[request.param]


def test_every_kind_of_column_reads_the_same_in_any_frame(frame):
    expected = read_training_table(list(zip(*COLUMNS.values(), strict=True)))
    table = read_training_table(frame(COLUMNS))
    assert table.schema.names == tuple(COLUMNS)
    assert table.schema.encodings == expected.schema.encodings
    assert_array_equal(column_keys(table), column_keys(expected))


def test_reordered_columns_are_put_right(frame):
    for columns in (COLUMNS, {"a": [1.0], "b": [2.0], "c": [3.0]}):
        table = read_training_table(frame(columns))
        first, *rest = columns.items()
        rotated = read_table(frame(dict([*rest, first])), table.schema)
        assert_array_equal(column_keys(rotated), column_keys(table))


def test_missing_and_extra_columns_are_named(frame):
    schema = read_training_table(frame({"a": [1], "b": [2]})).schema
    with pytest.raises(ValueError, match=r"unseen at fit time:\n- c\n.*now missing:\n- b\n"):
        read_table(frame({"a": [1], "c": [2]}), schema)


def test_an_all_null_column_fits_any_kind(frame):
    training = read_training_table(frame(COLUMNS))
    nulls = frame({name: [None] for name in COLUMNS})
    assert (column_keys(read_table(nulls, training.schema)) == MISSING_KEY).all()
    assert np.isnan(cells(read_table(frame(COLUMNS), read_training_table(nulls).schema))).all()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("float", "text"),
        ("text", "integer"),
        ("naive", "zoned"),
        ("zoned", "date"),
        ("duration", "wide"),
    ],
)
def test_a_column_of_another_kind_is_named(frame, before, after):
    schema = read_training_table(frame({"fare": COLUMNS[before]})).schema
    with pytest.raises(ValueError, match=r"Column 'fare' holds .*, but held .* in training"):
        read_table(frame({"fare": COLUMNS[after]}), schema)


def test_inf_is_refused_by_column_name(frame):
    with pytest.raises(ValueError, match="Column 'fare' holds inf in row 1"):
        read_training_table(frame({"text": ["a", "b"], "fare": [1.0, np.inf]}))


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"a": pd.array([2**60 + 1, None], "Int64")}),
        pl.DataFrame({"a": [2**60 + 1, None]}),
        pl.DataFrame({"a": [2**60 + 1, None]}, {"a": pl.Int128}),
        pa.table({"a": pa.chunked_array([[2**60 + 1], [None]], pa.uint64())}),
    ],
)
def test_nullable_integers_lose_no_precision(table):
    assert cells(read_training_table(table)).tolist() == [2**60 + 1, MISSING_KEY]


def test_the_types_that_only_pandas_has_are_read():
    table = read_training_table(
        pd.DataFrame(
            {
                "boolean": pd.array([True, None], "boolean"),
                "float": pd.array([None, 2], "Float32"),
                "sparse": pd.arrays.SparseArray([0, 3]),
                "interval": pd.cut([1, 9], [0, 5, 10]),
                "period": pd.period_range("2024-01", periods=2, freq="M"),
                "objects": pd.Series([pd.NA, pd.Timestamp("2024-01-01")], dtype=object),
            }
        )
    )
    shown = [table.schema.show(column, key) for column, key in enumerate(column_keys(table)[:, 1])]
    assert shown == ["missing", "2", "3", "(5, 10]", "2024-02-01", "2024-01-01"]


def test_the_types_that_only_arrow_has_are_read():
    table = read_training_table(
        pa.table(
            {
                "half": pa.array(np.array([1.5], np.float16)),
                "view": pa.array(["a"], pa.string_view()),
                "seconds": pa.array([61], pa.time32("s")),
                "date": pa.array([86_400_000], pa.date64()),
                "bytes": [b"ab"],
            }
        )
    )
    shown = [table.schema.show(column, key) for column, key in enumerate(column_keys(table)[:, 0])]
    assert shown == ["1.5", "a", "00:01:01", "1970-01-02", "ab"]


@pytest.mark.parametrize(
    "table", [pd.DataFrame([[1, 2]], columns=["a", "a"]), pa.table([[1], [2]], names=["a", "a"])]
)
def test_duplicated_names_are_refused(table):
    with pytest.raises(ValueError, match="duplicated column names:\n- a"):
        read_training_table(table)


@pytest.mark.parametrize("labels", [[0, 1, 2], [7, "b", 2.5], [("a", 1), ("a", 2), ("b", 1)]])
def test_labels_that_are_not_strings_are_matched_too(labels):
    table = pd.DataFrame([[1.0, 2.0, 3.0]], columns=labels)
    schema = read_training_table(table).schema
    assert schema.names is None
    assert read_table(table.iloc[:, [2, 0, 1]], schema).row_block(0, 1).tolist() == [[1, 2, 3]]
    with pytest.raises(ValueError, match="unseen at fit time:\n- 9"):
        read_table(table.set_axis([9, *labels[1:]], axis=1), schema)


def test_names_on_one_side_only_give_a_warning():
    named, plain = pd.DataFrame({"a": [1]}), np.ones((1, 1))
    with pytest.warns(UserWarning, match="X does not have valid feature names, but Tree was"):
        read_table(plain, read_training_table(named).schema, estimator_name="Tree")
    with pytest.warns(UserWarning, match="X has feature names, but Tree was fitted without"):
        read_table(named, read_training_table(plain).schema, estimator_name="Tree")


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (pl.LazyFrame({"a": [1]}), "Collect it"),
        (pl.Series([1, 2]), "Reshape your data"),
        (pd.DataFrame({"a": []}), r"0 sample\(s\)"),
    ],
)
def test_what_is_not_a_full_frame_is_refused(bad, message):
    with pytest.raises(ValueError, match=message):
        read_training_table(bad)


def test_pandas_works_without_the_other_libraries():
    script = """
import sys
sys.modules.update(pyarrow=None, polars=None, cupy=None)
import pandas
from gputrees.tables import read_labels, read_training_table
frame = pandas.DataFrame({"a": ["x", None], "b": pandas.Categorical(["y", "z"])})
assert read_training_table(frame).n_levels.tolist() == [1, 2]
assert read_labels(frame["b"], 2)[0].tolist() == ["y", "z"]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
