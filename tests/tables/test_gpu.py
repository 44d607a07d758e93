import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gputrees.tables import read_labels, read_table, read_training_table, read_values

from .tensors import Tensor

pytestmark = pytest.mark.gpu

MATRICES = [
    np.array([[1.5, 7, np.nan], [np.nan, 3, np.nan], [-2, np.nan, np.nan]], np.float32),
    np.array([[1e300, 3, -0.5], [0.25, 4, -1e19]]),
    np.array([[1, 7, 2], [0, 3, 255]], np.uint8),
    np.array([[True, False, True], [False, True, True]]),
    np.array([[2**60 + 1, 7, -(2**63)], [5, 3, 2**63 - 1]]),
    np.array([[2**64 - 1, 7, 2**53 + 1], [2**63, 3, 0]], np.uint64),
]


@pytest.mark.parametrize("features", [None, [1]])
@pytest.mark.parametrize("training", MATRICES)
def test_a_tensor_gives_the_cells_of_its_host_copy_on_its_device(cupy, training, features):
    expected = read_training_table(training, features)
    table = read_training_table(Tensor(cupy.asarray(training)), features)
    assert (table.schema, table.gpu) == (expected.schema, cupy.cuda.Device().id)
    for block, host in zip(table.column_blocks(2), expected.column_blocks(2), strict=True):
        assert_array_equal(block.get(), host, strict=True)
    for matrix in MATRICES:
        block = read_table(cupy.asarray(matrix, order="F"), table.schema).row_block(0, 2)
        assert block.flags.c_contiguous
        host = read_table(matrix, table.schema).row_block(0, 2)
        assert_array_equal(block.get(), host, strict=True)


def test_inf_on_a_gpu_is_refused_with_its_row_and_column(cupy):
    with pytest.raises(ValueError, match="Column 1 holds inf in row 0"):
        read_training_table(cupy.array([[0, np.inf], [0, 0]], order="F"))


def test_targets_come_to_the_host(cupy):
    assert_array_equal(read_labels(cupy.array([5, 3]), 2)[0], [3, 5])
    assert_array_equal(read_values(Tensor(cupy.array([5, 3])), 2, several=False), [5, 3])


def test_a_selection_stays_on_the_device(cupy):
    columns = np.array([0, 2])
    expected = read_training_table(MATRICES[4], [0]).select(columns)
    table = read_training_table(cupy.asarray(MATRICES[4], order="F"), [0]).select(columns)
    assert_array_equal(table.row_block(0, 2).get(), expected.row_block(0, 2), strict=True)
    for block, host in zip(table.column_blocks(2), expected.column_blocks(2), strict=True):
        assert_array_equal(block.get(), host, strict=True)


def test_a_sparse_matrix_gives_blocks_on_its_device(cupy):
    import cupyx.scipy.sparse

    # The compressed formats are read in the same way, but making one takes cuSPARSE.
    values = cupy.array([1.5, 2, np.nan, 0, 7])
    places = cupy.array([0, 0, 0, 2, 2], np.int32), cupy.array([2, 2, 0, 1, 0], np.int32)
    matrix = cupyx.scipy.sparse.coo_matrix((values, places), shape=(3, 3))
    dense = np.array([[np.nan, 0, 3.5], [0, 0, 0], [7, 0, 0]])
    table = read_training_table(matrix)
    assert (table.gpu, table.columns_in_use().tolist()) == (values.device.id, [0, 2])
    assert_array_equal(table.row_block(0, 3).get(), dense)
    assert_array_equal(next(table.select(np.array([0, 2])).column_blocks(2)).get(), dense.T[::2])
