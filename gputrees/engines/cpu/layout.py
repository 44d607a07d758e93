"""Lays out a boosting table so that one pass over the rows fills the histograms of all features.

A histogram has one run of buckets for each feature: a bucket for each bin, or for each level of a
category, and then one for missing values.

Most columns are *dense*, and are read from a matrix. Two that have few bins share a byte there, as
a *pair*, which halves their additions.

Where one bin holds most of a column, each row *lists* its bucket only if that is another one. The
sums of the common bin then follow from the node's totals. That also spares the processor a chain of
additions to one address.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from gputrees.core.arrays import starts_of
from gputrees.core.keys import MISSING_CODE
from gputrees.engines.contract import (
    CODE_COLUMN,
    HAS_MISSING,
    LEVEL_START,
    MISSING_BIN,
    N_BINS,
    EncodedTable,
)
from gputrees.engines.cpu.native import ahead, keep_loops_plain, kernel, pointer, select

TOTAL_BUCKET = 0  # holds the sums of the whole node
# The fields of a pair. Its bins a and b fill joint bucket a * LOW_SIZE + b, outside the histogram.
HIGH_START, LOW_START, HIGH_SIZE, LOW_SIZE, N_PAIR_FIELDS = range(5)
_PADDING = 64  # buckets that a vector load may read past the last
_SAMPLE_ROWS = 2048
_SPARSE_SHARE = 0.8
_LIST_COST = 8  # in buckets: a list of unforeseeable length costs each row a mispredicted branch


class Layout(NamedTuple):
    starts: np.ndarray  # (n_features + 1,) each feature's first bucket
    common: np.ndarray  # (n_features,) the bucket that rows leave out, or -1
    dense: np.ndarray  # (n_rows, n_dense) uint8: buckets, counted from each column's first
    dense_starts: np.ndarray  # (n_dense,)
    pairs: np.ndarray  # (n_pairs, N_PAIR_FIELDS), for the first dense columns
    list_starts: np.ndarray  # (n_rows + 1,), or empty if every column is dense
    listed: np.ndarray  # uint32 buckets

    @property
    def n_buckets(self) -> int:
        return (int(self.starts[-1]) // _PADDING + 2) * _PADDING

    @property
    def buckets_per_row(self) -> int:
        return len(self.dense_starts) + len(self.listed) // len(self.dense) + 1


@kernel
def _list_buckets(
    table: tuple[np.ndarray, ...],
    features: np.ndarray,
    starts: np.ndarray,
    common: np.ndarray,
    list_starts: np.ndarray,
    listed: np.ndarray,
) -> None:
    """Set `list_starts`, and fill `listed` with each row's buckets of these features.

    A first call, with `listed` empty, only counts. After that it needs one spare element at its
    end.
    """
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


@kernel
def _copy_dense(
    bins: np.ndarray, highs: np.ndarray, lows: np.ndarray, sizes: np.ndarray, dense: np.ndarray
) -> None:
    """Fill the matrix of dense columns, whose first `len(lows)` columns are pairs.

    A missing value goes to its feature's last bucket.
    """
    keep_loops_plain()
    for row in range(len(bins)):
        own, out = (
            ahead(pointer(bins), row * bins.shape[1]),
            ahead(pointer(dense), row * len(highs)),
        )
        for column in range(len(highs)):
            high = pointer(highs)[column]
            bucket = min(own[high], pointer(sizes)[high] - 1)
            if column < len(lows):
                low = pointer(lows)[column]
                bucket = bucket * pointer(sizes)[low] + min(own[low], pointer(sizes)[low] - 1)
            out[column] = bucket


def _pair_up(features: np.ndarray, sizes: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Form as many pairs of features as possible, each with up to `most` joint buckets.

    It takes the features with the fewest buckets, and among them pairs the smallest with the
    largest. Returns two arrays: the first feature of each pair followed by those that stay single,
    and the second feature of each pair.
    """
    ordered = features[np.argsort(sizes[features], kind="stable")]

    def is_too_many(n: int) -> bool:
        return bool((sizes[ordered[:n]] * sizes[ordered[n : 2 * n][::-1]] > most).any())

    n_pairs = bisect_left(range(1, len(ordered) // 2 + 1), True, key=is_too_many)
    highs = np.concatenate([ordered[:n_pairs], np.sort(ordered[2 * n_pairs :])])
    return highs, ordered[n_pairs : 2 * n_pairs][::-1].copy()


def _commonest(table: EncodedTable) -> np.ndarray:
    """Return the bin that holds most of each numeric column, where leaving it out saves time.

    Every other column gets -1.
    """
    columns, n_rows = table.host_columns, table.bins.shape[1]
    # If a bin holds most of a column, it holds the median, so only that bin is tried.
    sample = np.sort(table.bins[:, :: n_rows // _SAMPLE_ROWS + 1], axis=1, kind="stable")
    medians = sample[:, sample.shape[1] // 2]
    shares = (sample == medians[:, None]).mean(axis=1)
    is_sparse = (shares >= _SPARSE_SHARE) & (columns[:, LEVEL_START] < 0)
    pays = (2 * shares[is_sparse] - 1).sum() >= _LIST_COST or (columns[:, CODE_COLUMN] >= 0).any()
    return np.where(is_sparse & pays, medians.astype(np.int64), -1)


def lay_out(table: EncodedTable, n_levels: int, max_depth: int, may_copy: bool) -> Layout:
    """Choose a layout for the table. Without `may_copy`, bins are copied only if they must be."""
    columns, bins = table.host_columns, table.bins_by_row
    n_rows, n_features = bins.shape
    is_category, is_coded = columns[:, LEVEL_START] >= 0, columns[:, CODE_COLUMN] >= 0
    n_values = columns[:, N_BINS].copy()
    n_values[is_category] = np.diff(columns[is_category, LEVEL_START], append=n_levels)
    starts = np.concatenate([[0], np.cumsum(n_values + 1)]) + TOTAL_BUCKET + 1
    common = _commonest(table) if may_copy else np.full(n_features, -1)
    is_dense = (common < 0) & ~is_coded
    common = np.where(common < 0, -1, starts[:-1] + np.minimum(common, n_values))

    # Each node goes through every joint bucket, so a pair gets no more than a leaf has rows.
    most = min(n_rows >> min(max_depth, 31), 256) if may_copy else 0
    sizes = np.maximum(n_values + columns[:, HAS_MISSING], 1)
    highs, lows = _pair_up(np.flatnonzero(is_dense), sizes, most)
    paired = highs[: len(lows)]
    joint_starts = starts_of(sizes[paired] * sizes[lows])[:-1]
    pairs = np.stack([starts[paired], starts[lows], sizes[paired], sizes[lows]], axis=1)
    dense, dense_starts = bins, np.concatenate([joint_starts, starts[highs[len(lows) :]]])
    if len(highs) < n_features or columns[:, HAS_MISSING].any():
        dense = np.empty((n_rows, len(highs)), np.uint8)
        _copy_dense(bins, highs, lows, sizes, dense)

    list_starts, listed = np.zeros(0, np.int64), np.zeros(0, np.uint32)
    if not is_dense.all():
        list_starts = np.zeros(n_rows + 1, np.int64)
        arguments = (bins, table.codes, columns), np.flatnonzero(~is_dense), starts, common
        _list_buckets(*arguments, list_starts, listed)
        listed = np.empty(list_starts[-1] + 1, np.uint32)
        _list_buckets(*arguments, list_starts, listed)
    return Layout(starts, common, dense, dense_starts, pairs, list_starts, listed)
