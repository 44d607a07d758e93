import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gputrees.core.keys import keys_of
from gputrees.tables import read_training_table, shape_of

from .containers import column_keys, peak_bytes
from .tensors import Tensor

INTEGERS = np.array([[1, 2**60 + 1, 0, 7, 5], [2, 3, 0, 9, 0], [0, 2**60, 0, 7, -1]])
FLOATS = np.array([[1, np.nan, 0, 7, 1e9], [2, np.nan, 0, 9, 1e9 + 1], [np.nan, np.nan, 0, 7, 0]])
CONTAINERS = {
    "rows": np.asarray,
    "columns": np.asfortranarray,
    "objects": lambda array: array.astype(object),
    "sparse": scipy.sparse.csc_array,
    "frame": lambda array: pl.DataFrame(array, list("abcde"), orient="row"),
}
choices = st.sets(st.integers(0, 4), min_size=1).map(lambda chosen: np.array(sorted(chosen)))


@pytest.mark.parametrize("container", CONTAINERS)
@given(st.sampled_from([INTEGERS, FLOATS]), choices)
def test_a_selection_has_the_cells_and_encodings_of_its_columns(container, array, columns):
    table = read_training_table(CONTAINERS[container](array), [3])
    selection, keys = table.select(columns), column_keys(table)[columns]
    assert_array_equal(column_keys(selection), keys)
    assert_array_equal(column_keys(selection.select(np.array([len(columns) - 1]))), keys[-1:])
    whole, part = table.schema, selection.schema
    for at, column in enumerate(columns):
        assert part.encoding(at) == whole.encoding(column)
        assert (at in part.finer_than_float32) == (column in whole.finer_than_float32)
    assert part.names == (whole.names and tuple(whole.names[column] for column in columns))

    rows = selection.row_block(0, 3)
    assert (rows.dtype == np.int64) == part.has_integers
    assert_array_equal(keys_of(rows).T, keys)


@pytest.mark.parametrize("container", CONTAINERS)
def test_empty_columns_are_not_in_use(container):
    in_use = read_training_table(CONTAINERS[container](FLOATS)).columns_in_use()
    assert in_use.tolist() == ([0, 3, 4] if container == "sparse" else [0, 2, 3, 4])


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_selection_may_have_no_column(container):
    table = read_training_table(CONTAINERS[container](FLOATS * np.nan))
    selection = table.select(table.columns_in_use())
    assert selection.row_block(1, 3).shape == (2, 0)
    assert not list(selection.column_blocks(2))


@pytest.mark.parametrize("order", "CF")
def test_a_selection_of_a_mapped_file_copies_only_its_blocks(tmp_path, order):
    mapped = np.memmap(tmp_path / "table", "f4", "w+", shape=(20_000, 100), order=order)
    table = read_training_table(mapped)

    def use():
        selection = table.select(np.array([1, 5, 99]))
        return selection.row_block(0, table.n_rows), list(selection.column_blocks(2))

    assert peak_bytes(use) < mapped.nbytes / 8


@pytest.mark.parametrize(
    "convert",
    [
        *CONTAINERS.values(),
        Tensor,
        pd.DataFrame,
        np.ndarray.tolist,
        lambda array: pa.table(list(array.T), list("abcde")),
        lambda array: np.rec.fromarrays(array.T),
    ],
)
def test_the_shape_is_known_before_any_cell_is_checked(convert):
    assert shape_of(convert(np.full((3, 5), np.inf))) == (3, 5)


def test_the_shape_of_lists_comes_from_their_first_row():
    rows = [[0.5] * 1000] * 100_000
    assert peak_bytes(lambda: shape_of(rows)) < 2**16


@pytest.mark.parametrize(
    ("bad", "message"),
    [([], "empty"), ([1, 2], "Reshape"), (None, "table"), (pl.LazyFrame({"a": [1]}), "lazy")],
)
def test_what_is_no_table_has_no_shape(bad, message):
    with pytest.raises(ValueError, match=message):
        shape_of(bad)
