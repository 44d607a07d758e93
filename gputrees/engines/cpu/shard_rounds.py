"""Grows a boosting round on one worker's rows, for a fit that is spread over several workers.

It runs the phases of `rounds.py`, and sums the histograms over the workers after the first. A
node's rows on this worker decide how it is filled and moved. Its rows on all the workers decide
whether it is searched, and which sibling is the smaller. Every node that is searched has a
histogram in the pool.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gputrees.core.arrays import spread, starts_of
from gputrees.engines.contract import SIZE, START, TEST, Batch, EncodedTable, Rule, Targets
from gputrees.engines.cpu.growth import children_of
from gputrees.engines.cpu.histograms import Bucket
from gputrees.engines.cpu.layout import TOTAL_BUCKET
from gputrees.engines.cpu.native import aligned_zeros, kernel, pointer
from gputrees.engines.cpu.partition import N_SPLIT_FIELDS
from gputrees.engines.cpu.round_plan import (
    N_FILLS,
    N_PLAN_FIELDS,
    N_STRETCH_FIELDS,
    SLOT,
    plan_moves,
)
from gputrees.engines.cpu.rounds import FILL, SEARCH, RoundSpace, RoundWork, do_task, pool_bytes
from gputrees.engines.cpu.thread_pool import ThreadPool, claim, claim_next

_N_SUMS = 3  # A bucket has at most this many sums, and any fourth float is padding.


@kernel
def _do_phases(
    board: np.ndarray,
    work: RoundWork,
    phases: tuple[int, ...],
    frontier: tuple[np.ndarray, ...],
    fit: tuple[Any, ...],
    empty: Bucket,
) -> int:
    """Claim and do the tasks of one frontier. `phases` gives their number in each phase."""
    family = len(frontier[0]) // max(phases[SEARCH], 1)
    task = claim(pointer(board))
    while task >= 0:
        phase = FILL
        while task >= phases[phase]:
            task, phase = task - phases[phase], phase + 1
        number = task * family if phase == SEARCH else task
        do_task(phase, number, family, work, frontier, fit, empty)
        task = claim_next(pointer(board))
    return task


class ShardSpace(RoundSpace):
    """A `RoundSpace` whose pool has `n_slots` histograms on every worker, and some for threads."""

    def __init__(
        self, table: EncodedTable, rule: Rule, batch: Batch, free: int, n_threads: int
    ) -> None:
        super().__init__(table, rule, batch, free)
        self.n_parts, length = 3 * n_threads - 2, self.pool.shape[1]
        self.n_slots = max(batch.shard.least(pool_bytes(free) // (8 * length)), 2)
        self.pool = aligned_zeros((self.n_slots + self.n_parts) * length).reshape(-1, length)


class ShardGrowth:
    """A `Growth` that takes one depth at a time, in step with the other workers."""

    limits_leaves = False

    def __init__(
        self, threads: ThreadPool, space: ShardSpace, targets: Targets, rule: Rule, batch: Batch
    ) -> None:
        self.threads, self.space, self.batch, self.least = threads, space, batch, rule.least_rows
        self.fit = space.fit_of(targets, rule, batch)
        self.above = batch.roots[:0], np.empty((0, N_PLAN_FIELDS), np.int64)
        # Workers may leave out different common bins, so each fills those in before the sum.
        layout = space.layout._replace(common=np.full_like(space.layout.common, -1))
        self.whole_fit = tuple(layout if each is space.layout else each for each in self.fit)
        self.n_used = 0  # histograms taken from the pool; above `n_slots` once that has run out

    def _run(self, frontier: tuple[np.ndarray, ...], fit: tuple, *phases: int) -> None:
        space = self.space
        self.threads.run(
            lambda board, thread: _do_phases(
                board, space.work(thread), phases, frontier, fit, space.empty
            ),
            len(self.batch.draws) * space.layout.buckets_per_row + phases[1] * space.pool.shape[1],
            *phases,
        )

    def _fill(self, frontier: tuple[np.ndarray, ...], chosen: np.ndarray, first: int) -> None:
        """Fill the pool's histograms from `first` on for the chosen nodes, over all workers."""
        (nodes, splits, plans, _, moves), space = frontier, self.space
        slots, sizes = first + np.arange(len(chosen)), nodes[chosen, SIZE]
        plans[chosen, SLOT], plans[chosen, N_FILLS] = slots, 1
        n_parts = sizes // max(sizes.sum() // space.n_parts + 1, 8 * space.least_kept) + 1
        owners, parts = spread(0 * sizes, n_parts)
        starts, stops = (sizes[owners] * at // n_parts[owners] for at in (parts, parts + 1))
        results = np.where(parts, space.n_slots + starts_of(parts > 0)[:-1], slots[owners])
        fills = np.stack(
            [chosen[owners], nodes[chosen[owners], START] + starts, stops - starts, results], axis=1
        )
        self._run((nodes, splits, plans, fills, moves), self.fit, len(fills), 0, 0, 0)
        for slot, part in zip(slots[owners[parts > 0]], results[parts > 0], strict=True):
            space.pool[slot] += space.pool[part]

        starts, common = space.layout.starts, space.layout.common
        buckets = space.pool[first : first + len(chosen)].reshape(len(chosen), -1, len(space.empty))
        buckets = buckets[:, : starts[-1], :_N_SUMS]
        if (is_sparse := common >= 0).any():
            listed = np.add.reduceat(buckets, starts[:-1], axis=1)[:, is_sparse]
            buckets[:, common[is_sparse]] += buckets[:, TOTAL_BUCKET, None] - listed
        buckets[...] = self.batch.shard.sum(buckets)

    def _fill_in_turns(
        self, frontier: tuple[np.ndarray, ...], sizes: np.ndarray, depth: int
    ) -> Iterator[slice]:
        """Fill histograms, and yield each run of nodes once it is ready to be searched.

        While the pool has room, the whole frontier is one run, and siblings are subtracted.
        """
        plans, n_slots, is_open = frontier[2], self.space.n_slots, sizes >= self.least
        chosen = np.arange(len(sizes))  # Every root needs its totals.
        if depth:
            larger = chosen[::2] + (sizes[1::2] > sizes[::2])
            chosen = (larger ^ 1)[is_open[larger]]
        first, self.n_used = self.n_used, self.n_used + len(chosen)
        if self.n_used <= n_slots:
            if depth:
                parents, parent_plans = self.above
                plans[chosen ^ 1, SLOT] = parent_plans[parents[:, TEST] >= 0, SLOT][chosen // 2]
            if len(chosen):
                self._fill(frontier, chosen, first)
                yield slice(None)
            return
        for start in range(0, len(sizes), n_slots & ~1):
            run = slice(start, start + (n_slots & ~1))
            if len(chosen := start + np.flatnonzero(is_open[run] | (depth == 0))):
                self._fill(frontier, chosen, 0)
                yield run

    def best_splits(self, nodes: np.ndarray, depth: int) -> np.ndarray:
        """Find the splits, and move the rows of each split node."""
        n_nodes, n_threads = len(nodes), self.threads.size
        splits = np.zeros((n_nodes, N_SPLIT_FIELDS), np.int64)
        plans = np.zeros((n_nodes, N_PLAN_FIELDS), np.int64)
        plans[:, SLOT] = -1
        moves = np.empty((n_nodes + 8 * n_threads, N_STRETCH_FIELDS), np.int64)
        frontier = nodes, splits, plans, moves[:0], moves
        whole, shard = nodes.copy(), self.batch.shard
        whole[:, SIZE] = shard.sum(nodes[:, SIZE]) if depth else nodes[:, SIZE] + shard.n_others
        for run in self._fill_in_turns(frontier, whole[:, SIZE], depth):
            searched = whole[run], splits[run], plans[run], *frontier[3:]
            self._run(searched, self.whole_fit, 0, len(whole[run]) // (2 if depth else 1), 0, 0)
        whole[:, SIZE] = nodes[:, SIZE]
        nodes[...] = whole
        n_moves = plan_moves(frontier, np.flatnonzero(nodes[:, TEST] >= 0), n_threads)
        self._run(frontier, self.fit, 0, 0, n_moves, n_moves)
        self.above = nodes, plans
        return splits

    def partition(self, nodes: np.ndarray, splits: np.ndarray, depth: int) -> np.ndarray:
        return children_of(nodes, splits)

    def draws(self) -> np.ndarray:
        return self.batch.draws
