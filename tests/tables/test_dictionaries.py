"""Arrow's dictionary types, which are read from their codes."""

from datetime import date
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gputrees import DecisionTreeClassifier, same_model
from gputrees.tables import read_labels, read_training_table

TEXTS = ["b", None, "unused", "a", "b"]
VALUES = [
    *(pa.array(TEXTS, kind) for kind in (pa.string(), pa.large_string(), pa.string_view())),
    *(pa.array(TEXTS, kind) for kind in (pa.binary(), pa.large_binary(), pa.binary_view())),
    pa.array([2, None, 9, 1, 2], pa.int16()),
    pa.array([2.5, float("nan"), float("inf"), 1.5, 2.5]),
    pa.array([True, None, True, False, True]),
    pa.array([date(2024, 1, day) if day else None for day in (2, 0, 9, 1, 2)]),
    pa.array([Decimal(number) if number else None for number in (2, 0, 9, 1, 2)]),
]


@pytest.mark.parametrize("index_type", ["int8", "uint8", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("values", VALUES, ids=lambda values: str(values.type))
def test_any_dictionary_is_read_as_the_values_that_its_rows_hold(values, index_type):
    """These have a missing entry, an unused one and a repeated one, and differ between chunks."""
    chunks = [
        pa.DictionaryArray.from_arrays(pa.array(indices, index_type), dictionary)
        for indices, dictionary in (([0, 3, None, 1], values), ([], values), ([1, 0], values[3:]))
    ]
    table = read_training_table(pa.table({"a": pa.chunked_array(chunks)}))
    assert table.n_levels.tolist() == [2]
    assert_array_equal(table.row_block(0, 6)[:, 0], [1, 0, float("nan"), float("nan"), 1, 0])


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["unused", "c", "b", "a"])])
def test_the_arrow_form_of_a_polars_frame_gives_the_frames_model(dtype):
    frame = pl.DataFrame({"a": pl.Series(["a", "b", None, "c"] * 5, dtype=dtype)})
    y, arrow = [0, 1, 1, 0] * 5, pa.table(frame)
    expected = DecisionTreeClassifier(engine="array", random_state=0).fit(frame, y)
    in_pandas = pd.DataFrame({"a": pd.arrays.ArrowExtensionArray(arrow["a"])})
    for X in (arrow, frame.to_arrow(), in_pandas):
        assert same_model(
            DecisionTreeClassifier(engine="array", random_state=0).fit(X, y), expected
        )
        assert expected.predict(X).tolist() == y
    assert read_labels(pa.table(frame.drop_nulls())["a"], 15)[0].tolist() == ["a", "b", "c"]


@pytest.mark.parametrize("kind", [pa.string(), pa.string_view(), pa.null()], ids=str)
def test_a_dictionary_with_no_values_is_an_empty_column(kind):
    column = pa.DictionaryArray.from_arrays(pa.array([None, None], "int8"), pa.array([], kind))
    assert read_training_table(pa.table({"a": column})).schema.empty_columns.tolist() == [0]
