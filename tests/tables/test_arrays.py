import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from gputrees.tables import Schema, read_labels, read_table, read_training_table

from .containers import cells, column_keys, learn, peak_bytes
from .tensors import Tensor

X = np.arange(20.0).reshape(5, 4)


class Convertible:
    def __array__(self, dtype=None, copy=None):
        return X


@pytest.mark.parametrize(
    "container",
    [
        X.tolist(),
        tuple(X),
        np.asfortranarray(X),
        X[::-1].copy()[::-1],
        np.repeat(X, 2, axis=1)[:, ::2],
        np.broadcast_to(X, X.shape),
        np.ma.masked_array(X),
        *(X.astype(dtype) for dtype in ("f2", "f4", ">f8", "g", "i1", "u2", ">i4", "u8", "O")),
        scipy.sparse.csr_matrix(X),
        scipy.sparse.dok_array(X),
        Tensor(X),
        Convertible(),
    ],
)
def test_the_same_numbers_give_the_same_table_in_any_container(container):
    table = read_training_table(container)
    assert (table.schema, table.gpu, table.n_rows, table.n_columns) == (Schema(4), None, 5, 4)
    expected = column_keys(read_training_table(X))
    assert_array_equal(column_keys(table), expected)
    assert_array_equal(column_keys(read_table(container, table.schema)), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_arrays_are_not_copied(dtype):
    array = X.astype(dtype)
    table = read_training_table(Tensor(array))
    assert np.shares_memory(next(table.column_blocks(2)), array)
    assert np.shares_memory(read_table(array, table.schema).row_block(1, 2), array)


@pytest.mark.parametrize("dtype", ["u1", ">f4", "i8"])
def test_a_mapped_file_is_never_converted_whole(tmp_path, dtype):
    mapped = np.memmap(tmp_path / "table", dtype, "w+", shape=(100_000, 40))
    assert peak_bytes(lambda: read_training_table(mapped).row_block(0, 10)) < mapped.size / 4


@pytest.mark.parametrize(
    ("largest", "dtype"), [(2**24, np.float32), (2**24 + 1, np.float64), (2**53 + 1, np.int64)]
)
def test_integers_take_the_narrowest_exact_cells(largest, dtype):
    for values in (np.array([0, -largest]), [None, -largest]):
        block = cells(learn(values))
        assert (block.dtype, int(block[1])) == (dtype, -largest)


def test_masked_values_are_missing_whatever_they_hide():
    masked = np.ma.masked_array([1.0, np.inf, 3.0], [False, True, False])
    assert_array_equal(cells(learn(masked)), [1, np.nan, 3])
    assert_array_equal(cells(learn(np.ma.masked_equal(["a", "b"], "a"))), [np.nan, 0])


def test_a_list_keeps_numbers_beside_text():
    table = read_training_table([["b", 10, None], ["a", 2.5, True], [np.nan, None, False]])
    assert_array_equal(table.row_block(0, 3), [[1, 10, np.nan], [0, 2.5, 1], [np.nan, np.nan, 0]])


@pytest.mark.parametrize("row_type", [list, tuple, np.array])
def test_one_long_text_in_lists_takes_its_room_only_once(row_type):
    texts = ["a", "b"] * 1000 + ["c" * 20_000]
    rows = [row_type([text, "d"]) for text in texts]
    assert peak_bytes(lambda: (read_training_table(rows), read_labels(texts, len(texts)))) < 2**20


def test_a_structured_array_is_read_by_its_field_names():
    table = read_training_table(np.array([(1, "a"), (2, "b")], [("size", "i4"), ("kind", "U1")]))
    assert (table.schema.names, table.n_levels.tolist()) == (("size", "kind"), [-1, 2])


def test_reading_leaves_the_array_as_it_was():
    array = X + 5
    column_keys(read_training_table(array, [1]))
    assert_array_equal(array, X + 5)


@pytest.mark.parametrize("convert", [np.asarray, lambda array: array.astype(object)])
def test_inf_is_refused_with_its_row_and_column(convert):
    array = np.zeros((100_000, 3))
    array[99_000, 2] = -np.inf
    with pytest.raises(ValueError, match="Column 2 holds -inf in row 99000"):
        read_training_table(convert(array))
    with pytest.raises(ValueError, match="Column 2 holds -inf in row 99000"):
        read_table(convert(array), Schema(3))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([], "empty"),
        (np.empty((0, 3)), r"0 sample\(s\)"),
        (np.empty((12, 0)), r"0 feature\(s\) \(shape=\(12, 0\)\) while a minimum of 1 is required"),
        ([1.0, 2.0], "Reshape your data"),
        (np.zeros((2, 2, 2)), "got 3D"),
        ([[1, 2], [3]], "ragged"),
        (None, "must be a table"),
        ({"a": [1]}, "not dict"),
        (X + 1j, "Complex data not supported"),
        ([[None], [1j]], "Complex data not supported"),
        ([[2**70], [np.inf]], "Column 0 holds inf in row 1"),
        ([[1], ["a"]], r"Column 0 mixes numbers \(1 in row 0\) with text \('a' in row 1\)"),
        (np.broadcast_to(np.uint8(0), (2**31, 1)), "limits"),
        (scipy.sparse.coo_array((10, 10**8)), "limits"),
        (scipy.sparse.csr_array(X + 1j), "Complex data not supported"),
        ([["a", 2], ["b"]], "ragged"),
        ([["a", [2]], ["b", 3]], "ragged"),
    ],
)
def test_a_bad_table_is_refused_with_the_cause(bad, message):
    with pytest.raises(ValueError, match=message):
        read_training_table(bad)


def test_a_dict_in_a_cell_is_a_type_error():
    with pytest.raises(TypeError, match=r"Column 1 .*argument must be .* string.* number"):
        read_training_table([[1, {"a": 1}]])


def test_another_width_is_refused_in_the_words_of_scikit_learn():
    with pytest.raises(ValueError, match="X has 1 features, but Tree is expecting 4 features as"):
        read_table(X[:, :1], Schema(4), estimator_name="Tree")
