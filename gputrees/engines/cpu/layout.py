"""A boosting table laid out for histograms of all its features at once.

A histogram has one run of buckets for each feature: a bucket for each bin, or for each level of a
category, and then one for missing values. Most columns are *dense*, and read from a matrix. Where
one bin holds most of a column, rows list only their other buckets, and that bin is found from the
node's totals. That also spares the processor a chain of additions to one address.
"""

from typing import NamedTuple

import numpy as np

from gputrees.core.keys import MISSING_CODE
from gputrees.engines.contract import (
    CODE_COLUMN,
    HAS_MISSING,
    LEVEL_START,
    MISSING_BIN,
    N_BINS,
    EncodedTable,
)
from gputrees.engines.cpu.native import ahead, kernel, pointer, select

TOTAL_BUCKET = 0  # the node's own sums
_PADDING = 64  # buckets that a vector load may read past the last
_SAMPLE_ROWS = 2048
_SPARSE_SHARE = 0.8
_LIST_COST = 8  # in buckets: a list of unforeseeable length costs each row a mispredicted branch


class Layout(NamedTuple):
    starts: np.ndarray  # (n_features + 1,) each feature's first bucket
    common: np.ndarray  # (n_features,) the bucket that rows leave out, or -1
    dense: np.ndarray  # (n_rows, n_dense) uint8: buckets, counted from each feature's first
    dense_starts: np.ndarray  # (n_dense,)
    list_starts: np.ndarray  # (n_rows + 1,), or empty if every column is dense
    listed: np.ndarray  # uint32 buckets

    @property
    def n_buckets(self) -> int:
        return int(self.starts[-1]) + _PADDING

    @property
    def buckets_per_row(self) -> int:
        return self.dense.shape[1] + len(self.listed) // len(self.dense) + 1


@kernel
def _list_buckets(
    table: tuple[np.ndarray, ...],
    features: np.ndarray,
    starts: np.ndarray,
    common: np.ndarray,
    list_starts: np.ndarray,
    listed: np.ndarray,
) -> None:
    """Set `list_starts`, and fill `listed` unless it is empty. It needs one place to spare."""
    bins, codes, columns = table
    n_listed = 0
    for row in range(len(bins)):
        own = ahead(pointer(bins), row * bins.shape[1])
        for feature in features:
            value, missing = np.int64(own[feature]), MISSING_BIN
            if columns[feature, CODE_COLUMN] >= 0:
                value, missing = np.int64(codes[row, columns[feature, CODE_COLUMN]]), MISSING_CODE
            at = ahead(pointer(starts), feature)
            bucket = select(value == missing, at[1] - 1, at[0] + value)
            if len(listed):
                pointer(listed)[n_listed] = bucket
            n_listed += bucket != pointer(common)[feature]
        list_starts[row + 1] = n_listed


def lay_out(table: EncodedTable, n_levels: int, may_copy: bool) -> Layout:
    """Unless it `may_copy` the bins, it does so only where it must."""
    columns, bins = table.host_columns, table.bins_by_row
    n_rows, n_features = bins.shape
    is_category, is_coded = columns[:, LEVEL_START] >= 0, columns[:, CODE_COLUMN] >= 0
    n_values = columns[:, N_BINS].copy()
    n_values[is_category] = np.diff(columns[is_category, LEVEL_START], append=n_levels)
    starts = np.concatenate([[0], np.cumsum(n_values + 1)]) + TOTAL_BUCKET + 1

    # A bin that holds most of a column holds its median.
    sample = np.sort(table.bins[:, :: n_rows // _SAMPLE_ROWS + 1], axis=1, kind="stable")
    medians = sample[:, sample.shape[1] // 2]
    shares = (sample == medians[:, None]).mean(axis=1)
    is_sparse = (shares >= _SPARSE_SHARE) & ~is_coded & may_copy
    if (2 * shares[is_sparse] - 1).sum() < _LIST_COST and not is_coded.any():
        is_sparse[:] = False
    common = np.where(is_sparse, starts[:-1] + np.minimum(medians, n_values), -1)

    is_dense = ~(is_sparse | is_coded)
    dense = bins if is_dense.all() else bins.compress(is_dense, axis=1)
    if columns[is_dense, HAS_MISSING].any():
        dense = np.minimum(dense, n_values[is_dense].astype(np.uint8))
    list_starts, listed = np.zeros(0, np.int64), np.zeros(0, np.uint32)
    if dense.shape[1] < n_features:
        list_starts = np.zeros(n_rows + 1, np.int64)
        arguments = (bins, table.codes, columns), np.flatnonzero(~is_dense), starts, common
        _list_buckets(*arguments, list_starts, listed)
        listed = np.empty(list_starts[-1] + 1, np.uint32)
        _list_buckets(*arguments, list_starts, listed)
    return Layout(starts, common, dense, starts[:-1][is_dense], list_starts, listed)
