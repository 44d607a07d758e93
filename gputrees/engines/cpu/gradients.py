"""Computes the derivatives that start a boosting round, and adds the steps that end it.

The derivatives repeat `losses.in_fixed_point` for the losses in `LOSSES`.
"""

import numpy as np

from gputrees.core.arithmetic import SUM_BITS
from gputrees.core.shard import Shard
from gputrees.core.trees import LOW_WORD
from gputrees.engines.contract import (
    BINARY_LOSS,
    N_NODE_FIELDS,
    POISSON_LOSS,
    SIZE,
    SOFTMAX_LOSS,
    SQUARED_LOSS,
    START,
    TEST,
    TREE,
    Derivatives,
)
from gputrees.engines.cpu.native import (
    Pointer,
    ahead,
    bits_of,
    float64_of,
    inline,
    kernel,
    pointer,
    rounded,
    routine,
    select,
)
from gputrees.engines.cpu.numbers import exp, log
from gputrees.engines.cpu.thread_pool import ThreadPool, claim, claim_next

LOSSES = (SQUARED_LOSS, POISSON_LOSS, BINARY_LOSS, SOFTMAX_LOSS)
_TASK_ROWS = 2048
_MAGNITUDE = 2**63 - 1


@routine
def _one_output(
    loss: int,
    n: int,
    raw_predictions: Pointer,
    y: Pointer,
    hessians: Pointer,
    negative_gradients: Pointer,
    losses: Pointer,
) -> None:
    """Write the hessians, negative gradients and losses of `n` rows, for any loss but softmax."""
    if loss == SQUARED_LOSS:
        for i in range(n):
            residual = y[i] - raw_predictions[i]
            hessians[i], negative_gradients[i], losses[i] = 1.0, residual, residual * residual
    elif loss == POISSON_LOSS:
        for i in range(n):
            mean = exp(raw_predictions[i])
            hessians[i], negative_gradients[i], losses[i] = (
                mean,
                y[i] - mean,
                mean - y[i] * raw_predictions[i],
            )
    else:
        # With several short loops, the processor overlaps the `exp` and `log` of more rows.
        for i in range(n):
            losses[i] = exp(-abs(raw_predictions[i]))
        for i in range(n):
            sign, likelier = 2.0 * y[i] - 1.0, 1.0 / (1.0 + losses[i])
            rarer = losses[i] * likelier
            hessians[i] = likelier * rarer
            negative_gradients[i] = sign * select(sign * raw_predictions[i] >= 0.0, rarer, likelier)
        for i in range(n):
            margin = (2.0 * y[i] - 1.0) * raw_predictions[i]
            losses[i] = log(1.0 + losses[i]) + select(margin < 0.0, -margin, 0.0)


@routine
def _softmax(
    n: int,
    n_outputs: int,
    n_rows: int,
    raw_predictions: Pointer,
    y: Pointer,
    terms: Pointer,
    losses: Pointer,
) -> None:
    """Write the hessians, negative gradients and losses of `n` rows under softmax.

    Each output has n hessians and then n gradients in `terms`, from `2 * output * n_rows` on.
    """
    highest, totals = terms, losses
    for i in range(n):
        highest[i], totals[i] = raw_predictions[i], 0.0
    for output in range(1, n_outputs):
        own = ahead(raw_predictions, output * n_rows)
        for i in range(n):
            highest[i] = select(own[i] > highest[i], own[i], highest[i])
    for output in range(n_outputs):
        own, odds = ahead(raw_predictions, output * n_rows), ahead(terms, 2 * output * n_rows + n)
        for i in range(n):
            odds[i] = exp(own[i] - highest[i])
            totals[i] += odds[i]
    for output in range(n_outputs):
        shares = ahead(terms, 2 * output * n_rows + n)
        for i in range(n):
            shares[i] /= totals[i]
    for i in range(n):
        losses[i] = log(totals[i])
    for i in range(n):
        losses[i] -= raw_predictions[np.int64(y[i]) * n_rows + i] - highest[i]
    for output in range(n_outputs):
        hessians, negative_gradients = (
            ahead(terms, 2 * output * n_rows),
            ahead(terms, 2 * output * n_rows + n),
        )
        for i in range(n):
            share = negative_gradients[i]
            hessians[i], negative_gradients[i] = (
                share * (1.0 - share),
                select(y[i] == output, 1.0, 0.0) - share,
            )


@routine
def _weigh(terms: Pointer, weights: Pointer, n: int, largest: Pointer) -> None:
    """Multiply terms by their weights, and keep the bits of the largest size in `largest[0]`."""
    most = largest[0]
    for i in range(n):
        terms[i] *= weights[i]
        most = max(most, bits_of(terms[i]) & _MAGNITUDE)
    largest[0] = most


@inline
def _quantum(largest: np.ndarray, term: int, headroom: int) -> float:
    most = 0
    for task in range(len(largest)):
        most = max(most, largest[task, term])
    return float64_of((max((most >> 52) - 1022, -900) + headroom + 1023) << 52)


@kernel
def _derive(
    board: np.ndarray,
    spare: np.ndarray,
    loss: int,
    headroom: int,
    first_task: int,
    given: tuple[np.ndarray, ...],
    found: tuple[np.ndarray, ...],
) -> int:
    """Compute the derivatives in two phases, each with one task for every stretch of rows.

    The first finds the weighted terms. The second rounds them, to a unit that depends on the
    largest.
    """
    (raw_predictions, y, weights), (sums, losses, largest, loss_totals, scales) = given, found
    (n_outputs, n_rows), n_tasks, has_scales = raw_predictions.shape, len(largest), False
    task = claim(pointer(board))
    while task >= 0:
        task += first_task
        first = task % n_tasks * _TASK_ROWS
        n = min(_TASK_ROWS, n_rows - first)
        terms, own_losses = ahead(pointer(sums), 2 * first), ahead(pointer(losses), first)
        if task < n_tasks:
            own_raw, own_y = ahead(pointer(raw_predictions), first), ahead(pointer(y), first)
            if loss != SOFTMAX_LOSS:
                _one_output(loss, n, own_raw, own_y, terms, ahead(terms, n), own_losses)
            else:
                _softmax(n, n_outputs, n_rows, own_raw, own_y, terms, own_losses)
            own_weights, most = ahead(pointer(weights), first), ahead(pointer(largest), 3 * task)
            for output in range(n_outputs):
                _weigh(ahead(terms, 2 * output * n_rows), own_weights, n, most)
                _weigh(ahead(terms, 2 * output * n_rows + n), own_weights, n, ahead(most, 1))
            _weigh(own_losses, own_weights, n, ahead(most, 2))
        else:
            if not has_scales:  # This is no race: every thread writes the same numbers.
                for term in range(3):
                    scales[term] = _quantum(largest, term, headroom)
                has_scales = True
            per_hessian, per_gradient, per_loss = 1.0 / scales[0], 1.0 / scales[1], 1.0 / scales[2]
            pairs = pointer(spare)
            for output in range(n_outputs):
                own = ahead(terms, 2 * output * n_rows)
                for i in range(2 * n):
                    pairs[i] = own[i]
                for i in range(n):
                    hessian = rounded(pairs[i] * per_hessian)
                    own[2 * i] = select(hessian < 1.0, 1.0, hessian)
                    own[2 * i + 1] = rounded(pairs[n + i] * per_gradient)
            total = np.int64(0)
            for i in range(n):
                total += np.int64(rounded(own_losses[i] * per_loss))
            loss_totals[task - n_tasks] = total
        task = claim_next(pointer(board))
    return task


def derivatives(
    threads: ThreadPool,
    loss: int,
    raw_predictions: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    shard: Shard,
) -> Derivatives:
    n_rows, n_tasks = len(y), -(-len(y) // _TASK_ROWS)
    sums, loss_totals, units = np.empty((*raw_predictions.shape, 2)), np.empty(n_tasks), np.empty(3)
    largest, headroom = (
        np.zeros((n_tasks, 3), np.int64),
        (n_rows + shard.n_others).bit_length() - SUM_BITS,
    )
    arrays = (raw_predictions, y, weights), (sums, np.empty(n_rows), largest, loss_totals, units)

    def run(first: int, *phases: int) -> None:
        threads.run(
            lambda board, _: _derive(
                board, np.empty(2 * _TASK_ROWS), loss, headroom, first, *arrays
            ),
            4 * raw_predictions.size,
            *phases,
        )

    if shard.is_whole:
        run(0, n_tasks, n_tasks)
    else:
        run(0, n_tasks)
        largest[0] = shard.max(largest.max(axis=0))
        run(n_tasks, n_tasks)
    units[2:] *= shard.sum(loss_totals.sum(keepdims=True))
    return Derivatives(sums, units)


@inline
def _first_from(draws: Pointer, size: int, row: int) -> int:
    """Find by bisection the first of these ascending draws whose row is at least `row`."""
    low = 0
    while low < size:
        middle = (low + size) >> 1
        if draws[middle] & LOW_WORD < row:
            low = middle + 1
        else:
            size = middle
    return low


@kernel
def _add_steps(
    board: np.ndarray,
    task_rows: int,
    raw_predictions: np.ndarray,
    draws: np.ndarray,
    nodes: np.ndarray,
    steps: np.ndarray,
) -> int:
    """Add the leaves' steps. Each task is a range of rows, so threads write far apart."""
    task = claim(pointer(board))
    while task >= 0:
        for index in range(len(nodes)):
            node = ahead(pointer(nodes), index * N_NODE_FIELDS)
            if node[TEST] < 0:
                own, added = ahead(pointer(draws), node[START]), steps[index]
                own_raw = ahead(pointer(raw_predictions), node[TREE] * raw_predictions.shape[1])
                start = _first_from(own, node[SIZE], task * task_rows)
                for i in range(start, _first_from(own, node[SIZE], (task + 1) * task_rows)):
                    own_raw[own[i] & LOW_WORD] += added
        task = claim_next(pointer(board))
    return task


def add_steps(
    threads: ThreadPool,
    raw_predictions: np.ndarray,
    draws: np.ndarray,
    nodes: np.ndarray,
    steps: np.ndarray,
) -> None:
    task_rows = max(2**15, 32 * len(nodes) // len(raw_predictions))
    threads.run(
        lambda board, _: _add_steps(board, task_rows, raw_predictions, draws, nodes, steps),
        raw_predictions.size,
        -(-raw_predictions.shape[1] // task_rows),
    )
