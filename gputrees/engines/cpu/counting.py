"""Kernels that run before the trees grow: they bin values, draw bags and sum category levels."""

import numpy as np

from gputrees.core.keys import MISSING_CODE
from gputrees.core.trees import LOW_WORD
from gputrees.engines.contract import (
    CODE_COLUMN,
    LEVEL_START,
    MISSING_BIN,
    SIZE,
    START,
)
from gputrees.engines.cpu.native import ahead, kernel, pointer
from gputrees.engines.cpu.numbers import derive
from gputrees.engines.cpu.thread_pool import claim, claim_next
from gputrees.engines.cpu.vectors import add_to_bucket


@kernel
def assign_bins(keys: np.ndarray, cuts: np.ndarray, bins: np.ndarray) -> None:
    n_columns, n_rows = keys.shape
    for column in range(n_columns):
        own_keys, own_bins = (
            ahead(pointer(keys), column * n_rows),
            ahead(pointer(bins), column * n_rows),
        )
        own_cuts = ahead(pointer(cuts), column * MISSING_BIN)
        # Bisect for many rows, one bit at a time, so that no search waits on its own last load.
        for start in range(0, n_rows, 1024):
            stop = min(start + 1024, n_rows)
            for row in range(start, stop):
                own_bins[row] = (own_cuts[127] < own_keys[row]) << 7
            for bit in range(6, -1, -1):
                probe = ahead(own_cuts, (1 << bit) - 1)
                for row in range(start, stop):
                    own_bins[row] += (probe[own_bins[row]] < own_keys[row]) << bit


@kernel
def count_draws(seeds: np.ndarray, n_draws: int, counts: np.ndarray) -> None:
    n_rows = counts.shape[1]
    for tree in range(len(seeds)):
        own, seed = ahead(pointer(counts), tree * n_rows), seeds[tree]
        for draw in range(n_draws):
            lot = derive(seed, draw)
            own[((lot >> 32) * n_rows + (((lot & LOW_WORD) * n_rows) >> 32)) >> 31] += 1


@kernel
def sum_levels(
    board: np.ndarray,
    features: np.ndarray,
    table: tuple[np.ndarray, ...],
    batch: tuple[np.ndarray, ...],
    n_classes: int,
    out: np.ndarray,
) -> int:
    """Compute `Engine.level_sums` into `out`. Each task is one category column of one tree."""
    bins, codes, columns = table
    roots, draws, sums, labels = batch
    (n_sets, n_rows, n_sums), (_, n_levels, width) = sums.shape, out.shape
    task = claim(pointer(board))
    while task >= 0:
        tree, feature = task // len(features), features[task % len(features)]
        own_sums = ahead(pointer(sums), tree % n_sets * n_rows * n_sums)
        buckets = ahead(pointer(out), (tree * n_levels + columns[feature, LEVEL_START]) * width)
        coded = columns[feature, CODE_COLUMN]
        for i in range(roots[tree, START], roots[tree, START] + roots[tree, SIZE]):
            row, times = pointer(draws)[i] & LOW_WORD, pointer(draws)[i] >> 32
            if coded >= 0:
                level = np.int64(pointer(codes)[row * codes.shape[1] + coded])
            else:
                level = np.int64(pointer(bins)[feature * n_rows + row])
            if level == (MISSING_CODE if coded >= 0 else MISSING_BIN):
                continue
            bucket, added = ahead(buckets, level * width), ahead(own_sums, row * n_sums)
            if n_sums == 2:
                add_to_bucket(bucket, (added[0] * times, added[1] * times))
            else:
                for column in range(n_sums):
                    bucket[column] += added[column] * times
                if n_classes:
                    bucket[1 + pointer(labels)[row]] += added[0] * times
        task = claim_next(pointer(board))
    return task
