"""Fills a boosting node's histogram, which covers all features. `layout.py` places its buckets.

The argument `empty` is a tuple of zeros as wide as a bucket, and kernels are compiled for that
width. A bucket holds a weight and a total. Where `min_rows_leaf` needs it, a count of rows and one
unused float follow.

A node of few rows leaves most buckets empty. It *marks* those that it fills, with a byte for each,
and no other bucket is then read or cleared.
"""

from typing import Any, NamedTuple

import numpy as np

from gputrees.core.trees import LOW_WORD
from gputrees.engines.cpu.layout import (
    HIGH_SIZE,
    HIGH_START,
    LOW_SIZE,
    LOW_START,
    N_PAIR_FIELDS,
    TOTAL_BUCKET,
    Layout,
)
from gputrees.engines.cpu.native import (
    Pointer,
    ahead,
    aligned_zeros,
    by_type,
    compile_apart,
    distance,
    inline,
    keep_loops_plain,
    lowest_bit,
    pointer,
    prefetch,
    routine,
    select,
)
from gputrees.engines.cpu.vectors import (
    add_to_bucket,
    copy_four,
    marked_mask,
    read_bucket,
    take_from_bucket,
    write_bucket,
)

Bucket = tuple[float, ...]
Sums = tuple[float, float, float]  # a weight, a total and a number of rows
_LOOKAHEAD = 16  # rows
_STAGED_ROWS = 1024
_STAGED_COLUMNS = 64
_GROUP_BYTES = 4 * _STAGED_ROWS + 64  # A power of two would put groups in the same cache sets.


class Stage(NamedTuple):
    """A copy of some rows, laid out so that four columns at a time fill from the L1 cache."""

    starts: Any  # each dense column's first bucket, in floats from the histogram being filled
    joint: Any  # the joint buckets of the pairs, which are empty between uses
    amounts: Any  # what each row adds to a bucket
    bins: Any  # for each group of four columns, four bytes a row


def make_stage(layout: Layout, empty: Bucket) -> Stage:
    return Stage(
        np.empty_like(layout.dense_starts),
        aligned_zeros(256 * len(layout.pairs) * len(empty)),
        aligned_zeros(_STAGED_ROWS * len(empty)),
        np.empty(_STAGED_COLUMNS // 4 * _GROUP_BYTES, np.uint8),
    )


def bucket_of(weight: float, total: float, n_rows: float, empty: Bucket) -> Bucket:
    """Return these sums as a bucket as wide as `empty`. A narrow one drops `n_rows`."""
    raise NotImplementedError("only for compiled code")


@by_type(bucket_of)
def _bucket_of_width(weight: Any, total: Any, n_rows: Any, empty: Any) -> Any:
    if len(empty) == 2:
        return lambda weight, total, n_rows, empty: (weight, total)
    return lambda weight, total, n_rows, empty: (weight, total, n_rows, 0.0)


@routine
def _add_group(
    buckets: Pointer, starts: Pointer, bins: Pointer, amounts: Pointer, n_rows: int, empty: Bucket
) -> None:
    """Add staged rows to the buckets of four columns."""
    compile_apart()
    keep_loops_plain()
    width = len(empty)
    a, b = ahead(buckets, starts[0]), ahead(buckets, starts[1])
    c, d = ahead(buckets, starts[2]), ahead(buckets, starts[3])
    for i in range(n_rows):
        own, added = ahead(bins, 4 * i), read_bucket(ahead(amounts, width * i), empty)
        add_to_bucket(ahead(a, own[0] * width), added)
        add_to_bucket(ahead(b, own[1] * width), added)
        add_to_bucket(ahead(c, own[2] * width), added)
        add_to_bucket(ahead(d, own[3] * width), added)


@inline
def _row_ahead(draws: Pointer, i: int, size: int, n_rows: int) -> int:
    return draws[select(i + n_rows < size, i + n_rows, i)] & LOW_WORD


@routine
def _stage_rows(
    buckets: Pointer,
    rows: tuple[Pointer, int, int, Pointer],
    columns: tuple[Pointer, int, Pointer, int, int],
    stage: Stage,
    empty: Bucket,
) -> Sums:
    """Copy the first `n_rows` draws to the stage, but for passengers, and return their sums.

    The first `n_direct` columns go straight to their buckets. The `n_groups` groups of four columns
    after them are staged.
    """
    compile_apart()
    keep_loops_plain()
    (draws, n_rows, size, sums), (dense, stride, starts, n_direct, n_groups) = rows, columns
    width, n_staged, weight, total = len(empty), 0, 0.0, 0.0
    amounts, bins, last = pointer(stage.amounts), pointer(stage.bins), n_direct + 4 * n_groups - 1
    for i in range(n_rows):
        coming = _row_ahead(draws, i, size, _LOOKAHEAD)
        prefetch(ahead(sums, 2 * coming))
        prefetch(ahead(dense, coming * stride))
        prefetch(ahead(dense, coming * stride + last))
        row = draws[i] & LOW_WORD
        added = bucket_of(sums[2 * row], sums[2 * row + 1], 1.0, empty)
        if added[0] == 0.0:
            continue
        weight, total, own = weight + added[0], total + added[1], ahead(dense, row * stride)
        for column in range(n_direct):
            add_to_bucket(ahead(buckets, starts[column] + own[column] * width), added)
        write_bucket(ahead(amounts, n_staged * width), added)
        own, staged = ahead(own, n_direct), ahead(bins, 4 * n_staged)
        for group in range(n_groups):
            copy_four(ahead(own, 4 * group), ahead(staged, group * _GROUP_BYTES))
        n_staged += 1
    return weight, total, np.float64(n_staged)


@inline
def _add_dense(
    buckets: Pointer,
    draws: Pointer,
    size: int,
    sums: Pointer,
    layout: Layout,
    stage: Stage,
    empty: Bucket,
) -> None:
    keep_loops_plain()
    n_dense, n_direct, first = layout.dense.shape[1], layout.dense.shape[1] & 3, 0
    for column in range(n_dense):
        shift = select(column < len(layout.pairs), distance(buckets, pointer(stage.joint)), 0)
        pointer(stage.starts)[column] = shift + pointer(layout.dense_starts)[column] * len(empty)
    while True:
        n_groups = min(n_dense - first - n_direct, _STAGED_COLUMNS) >> 2
        starts = ahead(pointer(stage.starts), first)
        columns = ahead(pointer(layout.dense), first), n_dense, starts, n_direct, n_groups
        for at in range(0, size, _STAGED_ROWS):
            rows = ahead(draws, at), min(size - at, _STAGED_ROWS), size - at, sums
            weight, total, n_rows = _stage_rows(buckets, rows, columns, stage, empty)
            if first == 0:
                added = bucket_of(weight, total, n_rows, empty)
                add_to_bucket(ahead(buckets, TOTAL_BUCKET * len(empty)), added)
            for group in range(n_groups):
                own = ahead(starts, n_direct + 4 * group)
                bins = ahead(pointer(stage.bins), group * _GROUP_BYTES)
                _add_group(buckets, own, bins, pointer(stage.amounts), np.int64(n_rows), empty)
        first, n_direct = first + n_direct + 4 * n_groups, 0
        if first == n_dense:
            return


@routine
def _add_listed(
    buckets: Pointer, draws: Pointer, size: int, sums: Pointer, layout: Layout, empty: Bucket
) -> None:
    compile_apart()
    keep_loops_plain()
    starts, listed = pointer(layout.list_starts), pointer(layout.listed)
    for i in range(size):
        coming, row = _row_ahead(draws, i, size, _LOOKAHEAD), draws[i] & LOW_WORD
        prefetch(ahead(sums, 2 * coming))
        prefetch(ahead(starts, coming))
        prefetch(ahead(listed, starts[_row_ahead(draws, i, size, _LOOKAHEAD // 2)]))
        added = bucket_of(sums[2 * row], sums[2 * row + 1], 1.0, empty)
        if added[0] > 0.0:
            for at in range(starts[row], starts[row + 1]):
                add_to_bucket(ahead(buckets, np.int64(listed[at]) * len(empty)), added)


@inline
def _split_pair(buckets: Pointer, joint: Pointer, pair: Pointer, empty: Bucket) -> None:
    """Add a pair's joint buckets to those of each of its two features, and empty them."""
    keep_loops_plain()
    width, lows = len(empty), ahead(buckets, pair[LOW_START] * len(empty))
    for high in range(pair[HIGH_SIZE]):
        weight = total = n_rows = 0.0
        for low in range(pair[LOW_SIZE]):
            found = read_bucket(joint, empty)
            write_bucket(joint, bucket_of(0.0, 0.0, 0.0, empty))
            add_to_bucket(ahead(lows, low * width), found)
            weight, total = weight + found[0], total + found[1]
            n_rows += found[-2]  # A narrow bucket has no count, but `bucket_of` then drops this.
            joint = ahead(joint, width)
        added = bucket_of(weight, total, n_rows, empty)
        add_to_bucket(ahead(buckets, (pair[HIGH_START] + high) * width), added)


@routine
def fill(
    buckets: Pointer,
    draws: Pointer,
    size: int,
    sums: Pointer,
    layout: Layout,
    stage: Stage,
    empty: Bucket,
) -> None:
    """Add these rows to a histogram."""
    compile_apart()
    keep_loops_plain()
    _add_dense(buckets, draws, size, sums, layout, stage, empty)
    if len(layout.list_starts):
        _add_listed(buckets, draws, size, sums, layout, empty)
    for pair in range(len(layout.pairs)):
        joint = ahead(buckets, pointer(stage.starts)[pair])
        _split_pair(buckets, joint, ahead(pointer(layout.pairs), pair * N_PAIR_FIELDS), empty)


@routine
def mark(
    marks: Pointer,
    buckets: Pointer,
    draws: Pointer,
    size: int,
    sums: Pointer,
    layout: Layout,
    empty: Bucket,
) -> None:
    """Mark the buckets that these rows have filled."""
    compile_apart()
    keep_loops_plain()
    starts, listed, n_dense = (
        pointer(layout.list_starts),
        pointer(layout.listed),
        layout.dense.shape[1],
    )
    dense_starts, marks[TOTAL_BUCKET] = pointer(layout.dense_starts), 1
    for i in range(size):
        row = draws[i] & LOW_WORD
        if sums[2 * row] > 0.0:
            own = ahead(pointer(layout.dense), row * n_dense)
            for column in range(len(layout.pairs), n_dense):
                marks[dense_starts[column] + own[column]] = 1
            if len(layout.list_starts):
                for at in range(starts[row], starts[row + 1]):
                    marks[listed[at]] = 1
    for index in range(2 * len(layout.pairs)):
        pair = ahead(pointer(layout.pairs), (index >> 1) * N_PAIR_FIELDS + (index & 1))
        for bucket in range(pair[HIGH_START], pair[HIGH_START] + pair[HIGH_SIZE]):
            marks[bucket] = buckets[bucket * len(empty)] > 0.0


@routine
def drain(buckets: Pointer, marks: Pointer, n_buckets: int, whole: Pointer, empty: Bucket) -> None:
    """Subtract a marked histogram from `whole`, and empty it. `whole` may be the same one."""
    compile_apart()
    keep_loops_plain()
    width = len(empty)
    for first in range(0, n_buckets, 64):
        mask = marked_mask(ahead(marks, first))
        while mask:
            bucket = first + lowest_bit(mask)
            mask &= mask - 1
            own = ahead(buckets, bucket * width)
            take_from_bucket(ahead(whole, bucket * width), read_bucket(own, empty))
            write_bucket(own, bucket_of(0.0, 0.0, 0.0, empty))
            marks[bucket] = 0
