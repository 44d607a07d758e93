"""A forest's quantiles: from `pools.py` where they were calibrated, and else Meinshausen's.

In his quantile regression forest, each tree spreads the same mass over the training rows in a row's
leaf, its *members*, by their weights. The q-quantile is the least target up to which a share q of
all the mass lies. Masses are whole numbers, so the order of adding them changes nothing.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gputrees.core.arrays import (
    Array,
    arange,
    beside,
    flat,
    full,
    lookup,
    namespace,
    pick,
    put,
    runs,
    spread,
    starts_of,
    to_host,
    where_true,
)
from gputrees.core.table import Table
from gputrees.core.threads import run_in_order
from gputrees.core.trees import LOW_WORD, Trees
from gputrees.engines.contract import Engine
from gputrees.explain.pools import Pools, picks_per_tree, pools_of, read_off
from gputrees.model.fitted import Fit
from gputrees.model.kept_targets import KeptTargets
from gputrees.model.prediction import by_blocks

_MASS_BITS = 44  # A row's total mass fits in these bits, so that 2**18 rows add up in int64.
_CPU_CHUNK, _GPU_CHUNK, _LEAST_ROW_COST = 2**16, 2**24, 2**6
_CHUNK_BYTES = 128  # the work space that each member of a chunk takes
_LARGE_LEAF = 48  # members for each quantile, beyond which bisection is quicker than sorting


class Members(NamedTuple):
    """The training rows of each leaf, in ascending order of one target."""

    targets: Array  # ascending
    ranks: Array  # int32: leaf after leaf, each member's index in `targets`
    starts: Array  # (n_nodes + 1,) int64: where each node's members start
    running: Array  # int64: whole weights summed before each member; empty if all are equal

    @staticmethod
    def of(kept: KeptTargets, trees: Trees, output: int, n_threads: int) -> "Members":
        order, spans = np.argsort(kept.targets[:, output], kind="stable"), kept.starts
        rank_of_row, weights = np.empty_like(order), kept.weights[order]
        rank_of_row[order] = np.arange(len(order))
        ranks, starts = np.empty(spans[-1], np.int32), np.zeros(len(trees.nodes) + 1, np.int64)
        running = np.zeros((len(ranks) + 1) * (weights.min() < weights.max()), np.int64)
        weight_bits = min(62 - len(ranks).bit_length(), 40)

        def fill(tree: int) -> None:
            own, (first, end) = slice(*spans[tree : tree + 2]), trees.tree_starts[tree : tree + 2]
            leaves = kept.leaves[own].astype(np.int64)
            ranks[own] = np.sort(leaves << 32 | rank_of_row[slice(*kept.spans[tree])]) & LOW_WORD
            starts[first + 1 : end + 1] = sizes = np.bincount(leaves, minlength=end - first)
            if len(running):  # Each leaf has a fixed point of its own.
                sizes, found = sizes[sizes > 0], weights[ranks[own]]
                exponents = np.frexp(np.maximum.reduceat(found, starts_of(sizes)[:-1]))[1]
                running[1:][own] = np.rint(np.ldexp(found, (weight_bits - exponents).repeat(sizes)))

        run_in_order(fill, range(trees.n_trees), lambda _: None, n_threads)
        targets = kept.targets[order, output]
        return Members(targets, ranks, starts.cumsum(out=starts), running.cumsum(out=running))

    def shares(self, firsts: Array, ends: Array, at: Array) -> Array:
        """Return the share of a leaf's weight that lies before member `at`.

        The leaf's members run from `firsts` up to `ends`.
        """
        xp = namespace(at)
        if self.running.shape[0]:
            firsts, ends, at = (lookup(self.running, each) for each in (firsts, ends, at))
        return xp.astype(at - firsts, xp.float64) / xp.astype(ends - firsts, xp.float64)


class _Search(NamedTuple):
    """Finds the rank of each quantile among the targets, in one of two ways.

    Both take (n_rows, n_trees) `firsts` and `ends`, which bound the members of each row's leaves.
    """

    members: Members
    tree_mass: int
    goals: Array  # the mass that each quantile needs

    def _masses(self, firsts: Array, ends: Array, at: Array) -> Array:
        xp = namespace(at)
        return xp.astype(self.members.shares(firsts, ends, at) * float(self.tree_mass), xp.int64)

    def by_sorting(self, firsts: Array, ends: Array) -> Array:
        """Sort all the members of a row's leaves, and search their running mass."""
        xp, (n_rows, n_trees) = namespace(firsts), firsts.shape
        leaves, at = spread(flat(firsts), flat(ends - firsts))
        firsts, ends = lookup(flat(firsts), leaves), lookup(flat(ends), leaves)
        masses = self._masses(firsts, ends, at + 1) - self._masses(firsts, ends, at)
        keys = (leaves // n_trees << 32) + xp.astype(lookup(self.members.ranks, at), xp.int64)
        order = xp.argsort(keys, stable=False)
        goals = (arange(at, n_rows) * (n_trees * self.tree_mass))[:, None] + self.goals
        found = xp.searchsorted(xp.cumulative_sum(lookup(masses, order)), flat(goals))
        return xp.reshape(lookup(keys, lookup(order, found)) & LOW_WORD, goals.shape)

    def by_bisection(self, firsts: Array, ends: Array) -> Array:
        """Find, a bit at a time, the highest rank below which too little of the mass lies."""
        xp, ranks = namespace(firsts), self.members.ranks
        size_bits = int(xp.max(ends - firsts)).bit_length()
        found = full(firsts, (firsts.shape[0], self.goals.shape[0]), 0, xp.int64)
        firsts, ends = firsts[:, None, :], ends[:, None, :]
        for bit in reversed(range(self.members.targets.shape[0].bit_length())):
            tried, at = found + 2**bit, firsts
            for inner_bit in reversed(range(size_bits)):
                further = xp.minimum(at + 2**inner_bit, ends)
                at = xp.where(lookup(ranks, further - 1) < tried[:, :, None], further, at)
            is_short = xp.sum(self._masses(firsts, ends, at), axis=2) < self.goals
            found = xp.where(is_short, tried, found)
        return found


def _chunk(engine: Engine, nodes: Array) -> int:
    """How many members to work on at once, on the device of `nodes`."""
    if namespace(nodes) is np:
        return _CPU_CHUNK
    return min(_GPU_CHUNK, engine.free_bytes() // _CHUNK_BYTES + 1)


def _quantiles(engine: Engine, members: Members, nodes: Array, quantiles: np.ndarray) -> Array:
    """Return (n_rows, n_quantiles) quantiles for rows that end at (n_rows, n_trees) `nodes`."""
    xp, (n_rows, n_trees) = namespace(nodes), nodes.shape
    tree_mass = 2 ** (_MASS_BITS - n_trees.bit_length())
    # Each tree's mass is rounded down, and a share that is met exactly must not fail by that.
    goals = np.maximum(np.ceil(quantiles * (n_trees * tree_mass)).astype(np.int64) - n_trees - 1, 1)
    search = _Search(members, tree_mass, beside(nodes, goals))
    firsts, ends = lookup(members.starts, nodes), lookup(members.starts, nodes + 1)
    sizes, n_searches = xp.sum(ends - firsts, axis=1), n_trees * len(goals)
    is_large = sizes > _LARGE_LEAF * n_searches
    costs = xp.maximum(xp.where(is_large, n_searches, sizes), _LEAST_ROW_COST)
    chunk = _chunk(engine, nodes)
    found = full(nodes, (n_rows, len(goals)), 0.0, xp.float64)
    for method, is_own in ((search.by_sorting, ~is_large), (search.by_bisection, is_large)):
        if (rows := where_true(is_own)).shape[0]:
            run_in_order(
                partial(_apply, method, firsts, ends),
                (rows[run] for run in runs(lookup(costs, rows), chunk)),
                lambda done: put(found, done[0], lookup(members.targets, done[1])),
                engine.n_threads if int(xp.sum(costs)) > chunk else 1,
            )
    return found


def _apply(method: Callable[..., Array], firsts: Array, ends: Array, rows: Array) -> Array:
    return rows, method(lookup(firsts, rows), lookup(ends, rows))


def _pooled_quantiles(engine: Engine, pools: Pools, nodes: Array, places: np.ndarray) -> Array:
    """Read the quantiles that lie at these places among each row's sorted picks."""
    xp, (n_rows, n_trees) = namespace(nodes), nodes.shape
    block_rows = -(-_chunk(engine, nodes) // (n_trees * picks_per_tree(n_trees)))
    on_device, found = beside(nodes, places), list[Array]()

    def read(start: int) -> Array:
        picks = pools.picks(nodes[start : min(start + block_rows, n_rows), :])
        ranks = xp.sort(xp.reshape(picks, (picks.shape[0], -1)), axis=1, stable=False)
        return lookup(pools.targets, pick(ranks, on_device))

    run_in_order(
        read,
        range(0, n_rows, block_rows),
        found.append,
        engine.n_threads if n_rows > block_rows else 1,
    )
    return xp.concat(found)


def read_quantiles(quantiles: Any) -> np.ndarray:
    found = to_host(quantiles) if hasattr(quantiles, "__cuda_array_interface__") else quantiles
    found = np.asarray(found)
    is_list = found.dtype.kind in "iuf" and found.ndim <= 1 and found.size
    if not (is_list and ((found >= 0) & (found <= 1)).all()):
        raise ValueError(
            f"quantiles must be one or more numbers from 0 to 1, such as [0.05, 0.5, 0.95]. "
            f"Got {quantiles!r:.200}."
        )
    return found.astype(np.float64)


def _prepare(fit: Fit, n_threads: int) -> list[Members | Pools]:
    assert fit.bagged and fit.bagged.kept_targets
    kept, trees = fit.bagged.kept_targets, fit.model.on_host()
    sizes = kept.calibration.pool_rows.tolist() if kept.calibration else [0] * fit.n_outputs
    return [
        next(pools_of(kept, trees, output, [size], n_threads))
        if size
        else Members.of(kept, trees, output, n_threads)
        for output, size in enumerate(sizes)
    ]


def predict(engine: Engine, fit: Fit, table: Table, quantiles: np.ndarray) -> Array:
    """Find (n_rows, n_outputs × n_quantiles) values, on the host if a GPU has too little room."""
    assert fit.bagged and fit.bagged.kept_targets
    members = fit.cached("members", partial(_prepare, n_threads=engine.n_threads))
    model, quantiles = fit.model, quantiles.ravel()
    calibration = fit.bagged.kept_targets.calibration
    n_bytes = sum(array.nbytes for each in members for array in each)
    has_room = engine.name == "cpu" or n_bytes <= engine.free_bytes() // 4
    move = engine.asarray if has_room else to_host
    members, roots = [each._make(map(move, each)) for each in members], model.on_host().tree_starts
    n_picks = model.n_trees * picks_per_tree(model.n_trees)

    def of_output(output: int, nodes: Array) -> Array:
        if calibration and calibration.pool_rows[output]:
            places = read_off(calibration.coverage[output], quantiles, n_picks)
            return _pooled_quantiles(engine, members[output], nodes, places)
        return _quantiles(engine, members[output], nodes, quantiles)

    def compute(cells: Array, _: int) -> Array:
        nodes = move(model.leaves(engine, cells)) + move(roots[:-1])
        found = [of_output(output, nodes) for output in range(len(members))]
        return engine.asarray(namespace(nodes).concat(found, axis=1))

    width = 5 * model.n_trees + 3 * len(members) * len(quantiles)
    return by_blocks(engine, table, width, table.gpu is not None, compute)
