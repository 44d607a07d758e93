"""SHAP values of a fitted model. `engines.array.shap` has the method.

The players are the user's columns, so the features of one column are known or unknown together.

The same method serves background data. Against one background row, an unknown column sends all the
weight of a split the way that this row goes, so only the nodes' shares change.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gputrees.core.arithmetic import exponent_above, power_of_two
from gputrees.core.arrays import Array, full, put, runs, starts_of
from gputrees.core.split_sums import Rounders
from gputrees.core.trees import Nodes, Trees
from gputrees.engines.contract import OUTPUT_BITS, VALUES, Engine, Game
from gputrees.explain import quadrature
from gputrees.explain.interactions import enters, interaction_sums
from gputrees.model.fitted import Fit, LeafKind
from gputrees.model.leaf_outputs import leaf_outputs
from gputrees.model.paths import parents_of
from gputrees.model.summaries import Summary

_PART_NODES = 2**21
# The most work in one call of an engine, as nodes × points × rows. Only between calls can the
# progress bar move, or Ctrl-C take effect.
_THREAD_WORK, _GPU_WORK = 2**29, 2**33
_GPU_THREADS = 2**17  # Each takes one row through one tree, and fewer would finish no sooner.
_LEAST_THREAD_ROWS = 64

Advance = Callable[[float], None]  # It hears how many rows the latest work amounts to.


class _Part(NamedTuple):
    """Some consecutive trees, with the arrays that a `Game` needs for them."""

    trees: Trees
    shares: np.ndarray
    outputs: np.ndarray
    pairs: np.ndarray
    depth: int
    expected: np.ndarray  # (2, n_outputs) split sums


class ShapPlan:
    """Holds all that SHAP values need but the rows, in 12 to 16 bytes a node on the host."""

    def __init__(self, fit: Fit, mode: int) -> None:
        trees, self.n_columns = fit.model.on_host(), fit.schema.n_columns
        self.n_outputs, self._n_averaged = fit.n_outputs, fit.n_averaged
        self._offset_column = fit.offset_column
        # Two classes' shares add up to 1, so what one gains the other loses.
        self._is_mirrored = fit.leaf_kind is LeafKind.CLASS_WEIGHTS and fit.n_outputs == 2
        self._is_mirrored &= not fit.label_columns
        tree_runs = runs(np.diff(trees.tree_starts), _PART_NODES) if trees.n_trees else []
        some_trees = [trees.between(run.start, run.stop) for run in tree_runs]
        largest, is_used = np.zeros(fit.n_outputs), np.zeros(len(fit.features) + 1, bool)
        for some in some_trees:
            values = np.abs(some.entry_values) if mode == VALUES else 1.0
            np.maximum.at(largest, some.entry_columns, values)
            is_used[Nodes(some.nodes).features] = True
        self._scales = power_of_two(np.minimum(exponent_above(largest), 1023))
        self._columns = np.unique(fit.features.columns[is_used[:-1]])
        self._players = self._columns.searchsorted(fit.features.columns)

        rounders = Rounders.of(2.0 * trees.n_trees, len(trees.entry_values))
        self._parts = [self._part(fit, some, mode, rounders) for some in some_trees]
        coarse, fine = sum((part.expected for part in self._parts), np.zeros((2, fit.n_outputs)))
        self.expected = fit.baseline + (coarse + fine) / fit.n_averaged * self._scales
        self._depth = max((part.depth for part in self._parts), default=0)
        # A path of k players gives a polynomial of degree k - 1.
        self._points = quadrature.points(max(min(self._depth, len(self._columns)) + 1, 2) // 2)
        # The splits at one depth of a tree add at most the gap between two leaves to a player.
        self._rounders = Rounders.of(4.0 * trees.n_trees * self._depth, len(trees.nodes))

    def _part(self, fit: Fit, trees: Trees, mode: int, rounders: Rounders) -> _Part:
        summary = Summary(fit, trees._replace(weight_units=np.ones(trees.n_trees)))
        leaves = np.flatnonzero(summary.left < 0)
        sizes, columns = Nodes(trees.nodes[leaves]).n_entries, trees.entry_columns
        values = leaf_outputs(fit, trees, mode) / self._scales[columns]
        outputs = np.zeros(len(trees.nodes), np.uint32)
        bits = (values != 0).astype(np.uint32) << (columns % OUTPUT_BITS)
        outputs[leaves] = np.bitwise_or.reduceat(bits, starts_of(sizes)[:-1])
        for splits in reversed(summary.splits_by_depth):
            outputs[splits] = outputs[summary.left[splits]] | outputs[summary.left[splits] + 1]
        shares, reach, weights = np.ones(len(outputs)), np.ones(len(outputs)), summary.weights
        for splits in summary.splits_by_depth:
            children, total = summary.left[splits] + [[0], [1]], weights[splits]
            halves = np.full(children.shape, 0.5)  # for a node that has no weight to go by
            shares[children] = np.divide(weights[children], total, out=halves, where=total > 0)
            reach[children] = reach[splits] * shares[children]
        expected = rounders.sum_by(columns, reach[leaves].repeat(sizes) * values, self.n_outputs)

        owners = np.repeat(np.arange(trees.n_trees), np.diff(trees.entry_starts))
        is_needed = (values != 0) & (np.diff(trees.tree_starts) > 1)[owners]
        is_needed &= columns >= self._is_mirrored
        pairs = np.divmod(np.unique((owners * self.n_outputs + columns)[is_needed]), self.n_outputs)
        unread = {name: np.empty(0) for name in ("leaf_rows", "leaf_weights", "leaf_impurities")}
        trees, depth = trees._replace(entry_values=values, **unread), len(summary.splits_by_depth)
        return _Part(trees, shares, outputs, np.stack(pairs, axis=1), depth, expected)

    def _game(self, engine: Engine, part: _Part, against: np.ndarray | None) -> Game:
        shares = part.shares
        if against is not None:
            nodes, parents = np.arange(len(shares)), parents_of(part.trees)
            shares = enters(part.trees, nodes, parents, against[:, None])[:, 0].astype(float)
        return Game(
            part.trees.moved(engine.asarray),
            engine.asarray(shares),
            engine.asarray(part.outputs),
            engine.asarray(self._players),
            engine.asarray(self._points),
            len(self._columns),
            self.n_outputs,
            part.depth,
            self._rounders,
        )

    def _costs(self, part: _Part) -> np.ndarray:
        """Estimate the work of explaining one row, for each pair of a tree and an output."""
        return np.diff(part.trees.tree_starts)[part.pairs[:, 0]] * self._points.shape[1]

    def _calls(
        self, engine: Engine, n_rows: int, against: np.ndarray | None
    ) -> Iterator[tuple[Game, Array, slice, int]]:
        """Divide the work into calls of the engine. Yield each one's game, pairs, rows and cost."""
        for part in self._parts:
            if len(costs := self._costs(part)):
                game, pairs = self._game(engine, part, against), engine.asarray(part.pairs)
                work = _THREAD_WORK * engine.n_threads
                if engine.name != "cpu":
                    work = max(_GPU_WORK, _GPU_THREADS * int(costs.max()))
                block_rows = max(work // int(costs.sum()), _LEAST_THREAD_ROWS * engine.n_threads)
                for start in range(0, n_rows, block_rows):
                    size = min(block_rows, n_rows - start)
                    for run in runs(costs, max(work // size, 1)):
                        cost = size * int(costs[run].sum())
                        yield game, pairs[run, :], slice(start, start + size), cost

    def _laid_out(self, engine: Engine, sums: Array) -> Array:
        """Turn split sums of (n_outputs, players, n_rows) into (n_rows, columns, n_outputs).

        There is one axis of players for SHAP values, and there are two for interactions.
        """
        xp, axes = engine.xp, range(1, sums.ndim - 2)
        found = (sums[0, ...] + sums[1, ...]) / self._n_averaged
        found = xp.permute_dims(found, (sums.ndim - 2, *axes, 0)) * engine.asarray(self._scales)
        if self._is_mirrored:
            found[..., 0] -= found[..., 1]
        for axis in axes:
            found = xp.moveaxis(found, axis, 0)
            values = full(sums, (self.n_columns, *found.shape[1:]), 0.0, xp.float64)
            put(values, engine.asarray(self._columns), found)
            found = xp.moveaxis(values, 0, axis)
        return found

    def values(
        self,
        engine: Engine,
        cells: Array,
        offsets: np.ndarray | None,
        advance: Advance,
        against: np.ndarray | None = None,
    ) -> Array:
        """Compute the SHAP values of a block of rows, as (n_rows, n_columns, n_outputs).

        `offsets` are the values of the `offset_column`. `against` holds the keys of a background
        row, if there is one.
        """
        n_rows, row_cost = cells.shape[0], sum(int(self._costs(part).sum()) for part in self._parts)
        sums = full(cells, (2, self.n_outputs, len(self._columns), n_rows), 0.0, engine.xp.float64)
        for game, pairs, rows, cost in self._calls(engine, n_rows, against):
            sums[..., rows] += engine.shap_sums(game, pairs, cells[rows, :])
            advance(cost / row_cost)
        values = self._laid_out(engine, sums)
        if offsets is not None:
            values[:, self._offset_column, :] = engine.asarray(offsets)
        return values

    def interactions(
        self, engine: Engine, cells: Array, advance: Advance, against: np.ndarray | None = None
    ) -> Array:
        """Compute a block's interactions, as (n_rows, n_columns, n_columns, n_outputs).

        A column's interaction with itself is left at 0.
        """
        n_rows, n_players = cells.shape[0], len(self._columns)
        shape = 2, self.n_outputs, n_players, n_players, n_rows
        sums = full(cells, shape, 0.0, engine.xp.float64)
        n_entries = sum(len(part.trees.entry_values) for part in self._parts)

        def report(count: int) -> None:
            advance(n_rows * count / n_entries)

        for part in self._parts:
            if len(part.pairs):
                trees, game = part.trees, self._game(engine, part, against)
                is_needed = (trees.entry_values != 0) & (trees.entry_columns >= self._is_mirrored)
                sums += interaction_sums(game, trees, np.flatnonzero(is_needed), cells, report)
        return self._laid_out(engine, sums)
