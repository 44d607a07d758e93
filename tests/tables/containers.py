"""The same data in each container, and the cells of a table as plain arrays."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from gputrees.core.keys import keys_of
from gputrees.tables import read_table, read_training_table

FRAMES = {
    "pandas": pd.DataFrame,
    "pandas objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "pyarrow": pa.table,
    "record batch": pa.record_batch,
}


def column_keys(table):
    """(n_columns, n_rows) keys, once the column and row blocks are seen to keep their contract."""
    blocks = list(table.column_blocks(3))
    assert all(1 <= len(block) <= 3 for block in blocks)
    is_integer = [block.dtype == np.int64 for block in blocks for _ in block]
    assert is_integer == table.is_integer.tolist()
    keys = np.concatenate([keys_of(block) for block in blocks])
    rows = table.row_block(0, table.n_rows)
    assert rows.flags.c_contiguous
    assert (rows.dtype == np.int64) == any(is_integer)
    np.testing.assert_array_equal(keys_of(rows).T, keys)
    np.testing.assert_array_equal(table.row_block(1, 3), rows[1:3])
    return keys


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def one_column(values):
    return values[:, None] if isinstance(values, np.ndarray) else [[value] for value in values]


def learn(values, **options):
    return read_training_table(one_column(values), **options)


def cells(table):
    return table.row_block(0, table.n_rows)[:, 0]


def cells_after(training, values, **options):
    """The cells of `values` under the schema learnt from `training`."""
    return cells(read_table(one_column(values), learn(training, **options).schema))
