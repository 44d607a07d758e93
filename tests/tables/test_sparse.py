import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gputrees.tables import Schema, read_table, read_training_table, read_values

from .containers import column_keys, peak_bytes

VALUES = {
    "f4": [0, 1.5, -1.5, np.nan],
    "f8": [0, 1e9, -1e9, 1, np.nan],
    "g": [0, 1, np.finfo("g").eps, np.nan],
    "?": [False, True],
    "i8": [0, 3, -3, 2**55 + 1],
}


@st.composite
def matrices(draw):
    """Unsorted entries, with duplicates, explicit zeros and NaN."""
    dtype = draw(st.sampled_from(list(VALUES)))
    entry = st.tuples(st.integers(0, 2), st.integers(0, 4), st.sampled_from(VALUES[dtype]))
    entries = sorted(draw(st.lists(entry, max_size=12)), key=lambda entry: entry[0])
    rows, columns, values = ([entry[part] for entry in entries] for part in range(3))
    parts = np.array(values, dtype), np.array(columns, int), np.searchsorted(rows, range(4))
    return scipy.sparse.csr_array(parts, shape=(3, 5))


@given(
    matrices(), st.sampled_from(["csr", "csc", "coo", "bsr", "lil", "dok", "dia"]), st.booleans()
)
def test_a_sparse_matrix_gives_the_table_of_its_dense_copy(matrix, layout, has_category):
    matrix, features = matrix.asformat(layout), [1] * has_category
    dense = matrix.toarray()
    table, expected = read_training_table(matrix, features), read_training_table(dense, features)
    assert table.schema.to_json() == expected.schema.to_json()
    assert_array_equal(column_keys(table), column_keys(expected))
    assert_array_equal(column_keys(read_table(matrix, table.schema)), column_keys(expected))
    in_use = dense.any(axis=0) & (dense == dense).any(axis=0)
    assert_array_equal(table.columns_in_use(), np.flatnonzero(in_use))


def test_reading_leaves_duplicates_where_they_were():
    matrix = scipy.sparse.csr_matrix(([1.0, 2, 4], [1, 0, 1], [0, 3]))
    assert_array_equal(read_training_table(matrix).row_block(0, 1), [[2, 5]])
    assert (matrix.data.tolist(), matrix.indices.tolist()) == ([1, 2, 4], [1, 0, 1])


def test_inf_among_the_entries_is_refused_with_its_row_and_column():
    matrix = scipy.sparse.coo_array(([1, 1e308, 1e308], ([0, 7, 7], [1, 2, 2])), shape=(9, 3))
    with pytest.raises(ValueError, match="Column 2 holds inf in row 7"):
        read_table(matrix, Schema(3))


def test_a_pandas_frame_of_sparse_zeros_is_read_as_a_sparse_matrix():
    dense = pd.DataFrame({"a": [0, 2.5, np.nan], "b": 0.0, "c": [7.0, 0, 0]})
    expected = column_keys(read_training_table(dense))
    for fill, in_use in [(0.0, [0, 2]), (np.nan, [0, 1, 2])]:
        frame = dense.astype(pd.SparseDtype(float, fill))
        table = read_training_table(frame)
        assert table.columns_in_use().tolist() == in_use
        assert_array_equal(column_keys(table), expected)
        assert_array_equal(column_keys(read_table(frame[["c", "a", "b"]], table.schema)), expected)
        assert_array_equal(read_values(frame[["c"]], 3, several=False), [7, 0, 0])


def hashed(n_rows, n_columns, n_words):
    random = np.random.default_rng(0)
    words = random.choice(n_columns, n_words, replace=False)
    places = np.arange(n_rows).repeat(10), random.choice(words, 10 * n_rows)
    return scipy.sparse.csr_array((random.random(10 * n_rows), places), (n_rows, n_columns))


def test_a_column_without_entries_takes_not_even_a_byte():
    matrix = hashed(500, 2**24, 50)

    def fit_and_predict():
        table = read_training_table(matrix)
        columns = table.columns_in_use()
        assert sum(map(len, table.select(columns).column_blocks(16))) == 50
        assert read_table(matrix, table.schema).select(columns).row_block(0, 500).shape == (500, 50)

    assert peak_bytes(fit_and_predict) < 2**20


def test_a_sparse_matrix_is_dense_only_a_block_at_a_time():
    matrix = hashed(5000, 20_000, 20_000)
    matrix.sum_duplicates()

    def read_every_block():
        table = read_training_table(matrix)
        assert sum(map(np.count_nonzero, table.column_blocks(100))) == matrix.nnz

    assert peak_bytes(read_every_block) < 5000 * 20_000 * 8 / 40
