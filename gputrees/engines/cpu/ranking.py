"""Repeats `array/ranking.py` one query at a time. It sorts only the top rows of each."""

import numpy as np

from gputrees.core.arithmetic import LOG2_E
from gputrees.engines.contract import CLOSENESS, Queries
from gputrees.engines.cpu.native import (
    Pointer,
    ahead,
    bits_of,
    kernel,
    pointer,
    rounded,
    routine,
    select,
)
from gputrees.engines.cpu.numbers import exp, log
from gputrees.engines.cpu.thread_pool import ThreadPool, claim, claim_next

_TASK_ROWS, _PAIR_NANOSECONDS = 1024, 2
# Adding this rounds a float, and leaves the result in its low bits. Those add up in vectors, as
# floats may not.
_ROUNDER = 1.5 * 2.0**52


@routine
def _find_top(raw: Pointer, n: int, top: Pointer, n_top: int) -> None:
    """List the `n_top` highest of `n` rows, from the highest down. Tied rows keep their order."""
    for row in range(n):
        at = min(row, n_top)
        while at > 0 and raw[top[at - 1]] < raw[row]:
            top[at] = top[at - 1]
            at -= 1
        top[at] = row


@routine
def _discounted(raw: Pointer, gains: Pointer, n: int, row: int, discount: float) -> float:
    total, n_tied, own = 0.0, 0.0, raw[row]
    for other in range(n):
        if raw[other] == own:
            total, n_tied = total + gains[other], n_tied + 1.0
    return total / n_tied * discount


@routine
def _add_pairs(upper: int, n: int, scale: float, gains: Pointer, space: Pointer) -> None:
    """Pair a row with all of its query. Those that are not below it get a change of 0."""
    raw, odds, discounts = space, ahead(space, n), ahead(space, 2 * n)
    gradients, hessians = ahead(space, 3 * n), ahead(space, 4 * n)
    own_raw, own_odds, gain, discount = raw[upper], odds[upper], gains[upper], discounts[upper]
    pulls, curves = np.int64(0), np.int64(0)
    for row in range(n):
        drop = select(discount > discounts[row], discount - discounts[row], 0.0)
        change = (gain - gains[row]) * drop * scale / (1.0 + CLOSENESS * abs(own_raw - raw[row]))
        wrong = select(change > 0.0, odds[row], own_odds) / (own_odds + odds[row])
        pull, curve = change * wrong + _ROUNDER, abs(change * wrong) * (1.0 - wrong) + _ROUNDER
        gradients[row] -= pull - _ROUNDER
        hessians[row] += curve - _ROUNDER
        pulls += bits_of(pull) - bits_of(_ROUNDER)
        curves += bits_of(curve) - bits_of(_ROUNDER)
    gradients[upper] += pulls
    hessians[upper] += curves


@kernel
def _sum_pairs(
    board: np.ndarray,
    bounds: np.ndarray,
    queries: Queries,
    raw_predictions: np.ndarray,
    space: np.ndarray,
    top: np.ndarray,
    found: np.ndarray,
) -> int:
    """Each task is the queries between two `bounds`."""
    task, unit = claim(pointer(board)), queries.unit
    while task >= 0:
        for query in range(bounds[task], bounds[task + 1]):
            start, ideal = queries.starts[query], queries.ideals[query]
            n, raw = queries.starts[query + 1] - start, pointer(space)
            rows, gains = ahead(pointer(queries.rows), start), ahead(pointer(queries.gains), start)
            odds, discounts = ahead(raw, n), ahead(raw, 2 * n)
            gradients, hessians, n_top = ahead(raw, 3 * n), ahead(raw, 4 * n), min(len(top) - 1, n)
            for row in range(n):
                raw[row] = raw_predictions[rows[row]]
            _find_top(raw, n, pointer(top), n_top)
            highest, lowest_discount = raw[top[0]], queries.discounts[n_top]
            for row in range(n):
                odds[row] = exp(raw[row] - highest)
            for row in range(n):
                discounts[row], gradients[row], hessians[row] = lowest_discount, 0.0, 0.0
            for rank in range(n_top):
                discounts[top[rank]] = queries.discounts[rank]
            dcg, total = 0.0, 0.0
            for rank in range(min(queries.cutoff, n)):
                dcg += rounded(_discounted(raw, gains, n, top[rank], discounts[top[rank]]) / unit)
            for rank in range(n_top):
                _add_pairs(top[rank], n, 1.0 / unit / (ideal * unit), gains, raw)
            for row in range(n):
                total += abs(gradients[row])
            total = max(total, 1.0)
            factor, loss = log(1.0 + total * unit * CLOSENESS) * LOG2_E / total, 1.0 - dcg / ideal
            for row in range(n):
                found[0, rows[row]] = loss
                found[1, rows[row]] = gradients[row] * factor
                found[2, rows[row]] = hessians[row] * factor
        task = claim_next(pointer(board))
    return task


def pair_sums(threads: ThreadPool, queries: Queries, raw_predictions: np.ndarray) -> np.ndarray:
    n_rows, n_discounts = len(raw_predictions), len(queries.discounts)
    bounds = queries.starts[:-1].searchsorted(np.arange(0, n_rows + _TASK_ROWS, _TASK_ROWS))
    found, longest = np.empty((3, n_rows)), np.diff(queries.starts).max()

    def job(board: np.ndarray, _: int) -> int:
        space, top = np.empty(5 * longest), np.empty(n_discounts, np.int64)
        return _sum_pairs(board, bounds, queries, raw_predictions, space, top, found)

    threads.run(job, _PAIR_NANOSECONDS * n_rows * n_discounts, len(bounds) - 1)
    return found
