"""Numbers the histogram buckets of a sparse boosting table, and lists those that each row fills.

There is a bucket for each bin of each feature, except the bin of zero, whose sums follow from the
node's. The features are divided into *parts* of about equal work, for threads to share.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csc_array

from gputrees.core.arrays import starts_of
from gputrees.engines.contract import StoredCells

WORD_BITS = 64
_BUCKET_COST = 6  # A round's scans of one bucket take about as long as its additions of such cells.


class Parts(NamedTuple):
    """The buckets of all the features that can split, and the buckets that each row fills."""

    firsts: Any  # (n_parts + 1,) each part's first bucket: a multiple of WORD_BITS
    features: Any  # (n_buckets,) int32; -1 for padding
    bins: Any  # (n_buckets,) uint8
    row_starts: Any  # (n_parts, n_rows + 1): where each row's list starts
    listed: Any  # int32 buckets, counted from their part's first


def lay_out(stored: StoredCells, min_rows: int, n_parts: int) -> Parts:
    """Number the buckets. A feature with under `min_rows` cells can never split, and gets none."""
    sizes, n_rows = np.diff(stored.starts), len(stored.row_starts) - 1
    is_listed = np.repeat(sizes >= min_rows, sizes)
    is_listed &= stored.bins != np.repeat(stored.zero_bins, sizes)
    starts, bins, rows = (
        starts_of(is_listed)[stored.starts],
        *(each[is_listed] for each in (stored.bins, stored.rows)),
    )
    is_new = np.ones(len(bins) + 1, bool)
    is_new[1:-1], is_new[starts] = bins[1:] != bins[:-1], True
    first_cells = np.flatnonzero(is_new)
    first_buckets = first_cells.searchsorted(starts)
    costs = starts + _BUCKET_COST * first_buckets
    bounds = [*costs.searchsorted(np.arange(n_parts) * costs[-1] / n_parts), len(sizes)]

    features, part_bins, row_starts, listed = [], [], [], []
    for low, high in pairwise(bounds):
        own = first_cells[first_buckets[low] : first_buckets[high] + 1]
        numbers, padding = np.arange(len(own) - 1, dtype=np.int32), (0, (1 - len(own)) % WORD_BITS)
        each = np.arange(low, high, dtype=np.int32).repeat(np.diff(first_buckets[low : high + 1]))
        features.append(np.pad(each, padding, constant_values=-1))
        part_bins.append(np.pad(bins[own[:-1]], padding))
        cells = (
            numbers.repeat(np.diff(own)),
            rows[own[0] : own[-1]],
            (own - own[0]).astype(np.int32),
        )
        by_row = csc_array(cells, shape=(n_rows, len(numbers))).tocsr()
        row_starts.append(by_row.indptr + own[0])
        listed.append(by_row.data)
    firsts = starts_of(np.array([len(each) for each in features]))
    of_buckets = np.concatenate(features), np.concatenate(part_bins)
    return Parts(firsts, *of_buckets, np.stack(row_starts), np.concatenate(listed))
