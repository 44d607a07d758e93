"""Grows many depths of a boosting round in one kernel call, and hands them out one at a time."""

from itertools import pairwise
from typing import Any

import numpy as np

from gputrees.engines.contract import N_NODE_FIELDS, Batch, Rule, Targets
from gputrees.engines.cpu.histograms import Bucket
from gputrees.engines.cpu.native import kernel, pointer
from gputrees.engines.cpu.partition import N_SPLIT_FIELDS
from gputrees.engines.cpu.round_plan import DEPTHS_LEFT, N_PLAN_FIELDS, N_STRETCH_FIELDS, SLOT
from gputrees.engines.cpu.round_waves import (
    BETWEEN_WAVES,
    GROWN,
    STATE,
    Waves,
    list_by_depth,
    next_phase,
)
from gputrees.engines.cpu.rounds import SEARCH, RoundSpace, RoundWork, do_task
from gputrees.engines.cpu.thread_pool import (
    ThreadPool,
    claim,
    claim_next,
    end_of_phase,
    open_phase,
)

_MOST_LEAVES = 2**10  # Ranking a split takes a pass over the others, so more are left to `Pruning`.
_ROWS_PER_CALL = 2**24  # After moving so many, the kernel returns, so that Python can see Ctrl-C.
_COST_PER_THREAD = 2**18  # nanoseconds: with less, threads would mostly wait for each other


@kernel
def _grow_waves(
    board: np.ndarray,
    work: RoundWork,
    waves: Waves,
    frontier: tuple[np.ndarray, ...],
    fit: tuple[Any, ...],
    empty: Bucket,
) -> int:
    """Claim and do tasks. The thread that ends a phase plans the next."""
    state, plans = waves.state[0], frontier[2]
    task = claim(pointer(board))
    while task >= 0:
        number, phase = task - state.first_task, state.phase
        if phase == SEARCH:
            number = state.first + number * state.family
        if phase != BETWEEN_WAVES and (phase != SEARCH or plans[number, DEPTHS_LEFT]):
            do_task(phase, number, state.family, work, frontier, fit, empty)
        end = end_of_phase(pointer(board))
        if end:
            state.first_task = end
            open_phase(pointer(board), next_phase(waves, frontier))
        task = claim_next(pointer(board))
    return task


class RoundGrowth:
    """A `Growth` that works ahead of its caller, and can grow truly best first."""

    def __init__(
        self, threads: ThreadPool, space: RoundSpace, targets: Targets, rule: Rule, batch: Batch
    ) -> None:
        self.threads, self.space, self.rule, self.batch = threads, space, rule, batch
        self.limits_leaves = 0 < rule.max_leaves <= _MOST_LEAVES
        self._fit = space.fit_of(targets, rule, batch)
        self._free = np.arange(len(space.pool) + 1, dtype=np.int64)
        self._free[1:], self._free[0] = self._free[-2::-1], len(space.pool)
        self._slots: Any = -1  # the histograms that the latest frontier took over from its parents
        self._ahead: list[np.ndarray] = []  # the frontiers below the caller's, deepest first

    def _room(self, n_nodes: int, depth: int) -> tuple[int, int, int]:
        """Return how many depths to grow, the most splits of a tree or 0, and the most nodes."""
        n_depths = self.rule.max_depth - depth
        if self.limits_leaves:
            n_splits = self.rule.max_leaves - 1  # There may be as many guesses again.
            return n_depths, n_splits, n_nodes * (4 * n_splits + 1)
        # `Pruning` closes nodes between depths.
        most = 1 if self.rule.max_leaves else (self.space.widest // n_nodes).bit_length() - 1
        n_depths = max(min(n_depths, most), 1)
        return n_depths, 0, n_nodes * ((2 << n_depths) - 1)

    def _grown(
        self, first: np.ndarray, family: int, n_depths: int, n_splits: int, most_nodes: int
    ) -> np.ndarray:
        """Grow from a frontier, and return it with the new nodes, in the order of their making."""
        space, n_first = self.space, len(first)
        n_passes = n_splits.bit_length() or n_depths
        cost = n_passes * len(self.batch.draws) * space.layout.buckets_per_row // 2
        cost += most_nodes * space.pool.shape[1] // 4
        n_threads = min(self.threads.size, cost // _COST_PER_THREAD + 1)
        nodes = np.empty((most_nodes, N_NODE_FIELDS), np.int64)
        plans = np.empty((most_nodes, N_PLAN_FIELDS), np.int64)
        nodes[:n_first], plans[:n_first, SLOT] = first, self._slots
        plans[:n_first, DEPTHS_LEFT] = n_depths
        n_searched = most_nodes if n_splits else (most_nodes - n_first) // 2
        # Fills and moves are never in use together.
        stretches = np.empty((n_searched + 8 * n_threads, N_STRETCH_FIELDS), np.int64)
        splits = np.empty((n_searched, N_SPLIT_FIELDS), np.int64)
        frontier = nodes, splits, plans, stretches, stretches
        state = np.zeros(1, STATE)
        state["phase"], state["stop"], state["family"] = BETWEEN_WAVES, n_first, family
        state["n_splits"], state["n_guesses"] = n_splits, n_first * n_splits
        state["n_threads"], state["least_kept"] = n_threads, space.least_kept
        orders = np.zeros((n_first if n_splits else 0, 1 + n_splits), np.int64)
        waves = Waves(state, self._free, np.empty(n_searched, np.int64), orders)
        while state["phase"][0] != GROWN:
            state["n_rows_left"] = _ROWS_PER_CALL
            self.threads.run_unplanned(
                lambda board, thread: _grow_waves(
                    board, space.work(thread), waves, frontier, self._fit, space.empty
                ),
                n_threads,
            )
        stop = state["stop"][0]
        self._slots = plans[state["first"][0] : stop, SLOT].copy()
        return nodes[:stop]

    def best_splits(self, nodes: np.ndarray, depth: int) -> None:
        """Grow some depths from this frontier, unless an earlier call has grown it."""
        if self._ahead:
            return
        n_depths, n_splits, most_nodes = self._room(len(nodes), depth)
        grown = self._grown(nodes, 2 if depth else 1, n_depths, n_splits, most_nodes)
        listed, ends = np.empty_like(grown), np.empty(n_depths + 1, np.int64)
        bounds = ends[: list_by_depth(grown, len(nodes), listed, ends)].tolist()
        nodes[...] = listed[: len(nodes)]
        self._ahead = [listed[start:stop] for start, stop in pairwise(bounds)][::-1]
        if self.limits_leaves or len(bounds) <= n_depths:  # The last frontier takes no split.
            self._ahead.insert(0, listed[:0])

    def partition(self, nodes: np.ndarray, splits: None, depth: int) -> np.ndarray:
        return self._ahead.pop()

    def draws(self) -> np.ndarray:
        return self.batch.draws
