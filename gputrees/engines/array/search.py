"""The split search, for all nodes, features and thresholds at once. This file defines it.

Rows go into histogram buckets. Prefix sums over the buckets that hold any weight give the left side
of every possible split, and the node's totals then give the right. Of a node's splits, the best

1. has its feature in the earliest group of the node's order that can split it at all,
2. then has the highest gain (classification error next compares Gini),
3. then has the most weight on its lighter side,
4. then comes first in the node's order of features, has the lowest cut, and sends missing right.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from gputrees.core.arrays import (
    Array,
    arange,
    bit_cast,
    flat,
    full,
    lookup,
    max_by,
    namespace,
    put,
    runs,
    where_true,
)
from gputrees.core.keys import MISSING_CODE
from gputrees.engines.array import gains
from gputrees.engines.array.buckets import Buckets, by_bin, by_code, by_draw
from gputrees.engines.array.gains import Side
from gputrees.engines.array.prefixes import Candidates, Histograms, candidates, histograms, node_of
from gputrees.engines.array.rows import Amounts, Reader, Rows
from gputrees.engines.contract import (
    BINNED,
    ERRORS,
    EXACT,
    L1,
    L2,
    MIN_WEIGHT,
    N_BINS,
    POISSON,
    RANDOM,
    SEED,
    SIZE,
    SMALL_NODE,
    TREE,
    Batch,
    EncodedTable,
    Rule,
    Targets,
)

_FEW_FEATURES = 8
MakeBuckets = Callable[[Reader, Rows, Array], Buckets]


class Splits(NamedTuple):
    """One split for each of some nodes."""

    node: Array  # its index in the frontier
    position: Array  # the feature's position in the node's order
    feature: Array
    by_bin: Array  # whether `cut` and `next_cut` are bins, and not codes
    cut: Array  # the highest bin or code that goes left
    next_cut: Array  # the next one that holds any weight, or MISSING_CODE
    missing_left: Array
    left_weight: Array
    left_total: Array
    gain: Array
    tie_gain: Array  # what decides between equal gains
    balance: Array  # the weight of the lighter side
    worthwhile: Array  # whether the gain is enough for the node to take the split

    def at(self, indices: Array) -> "Splits":
        return Splits(*(lookup(field, indices) for field in self))


def _highest(owners: Array, n_owners: int, keys: Array) -> Array:
    """Which of the int64 or float64 keys are the highest of their owner's."""
    xp = namespace(keys)
    if keys.dtype == xp.float64:
        keys = bit_cast(keys + 0.0, "int64")
        keys = keys ^ ((keys >> 63) & (2**63 - 1))  # Negative floats sort the other way round.
    unsigned = bit_cast(keys ^ -(2**63), "uint64")
    return where_true(unsigned == lookup(max_by(owners, unsigned, n_owners, 0), owners))


def _best(owners: Array, n_owners: int, keys: list[Array]) -> Array:
    """Which items are their owner's highest by the first key, in a tie by the next, and so on."""
    best = _highest(owners, n_owners, keys[0])
    for key in keys[1:]:
        best = lookup(best, _highest(lookup(owners, best), n_owners, lookup(key, best)))
    return best


def _following(found: Candidates, buckets: Histograms) -> tuple[Array, Array]:
    """The first bucket on the right of each cut, and whether there is one."""
    following = namespace(found.last).minimum(found.last + 1, buckets.cuts.shape[0] - 1)
    return following, (following > found.last) & (lookup(buckets.pairs, following) == found.pair)


class Search:
    """Finds the best splits of the nodes of one batch."""

    def __init__(
        self, table: EncodedTable, targets: Targets, rule: Rule, batch: Batch, chunk_size: int
    ) -> None:
        self.reader = Reader(table, batch.places)
        self.xp = self.reader.xp
        self.targets, self.rule, self.batch, self.chunk_size = targets, rule, batch, chunk_size
        self.n_features = rule.feature_orders.shape[1]
        # Each order twice over, so that a node reads on from its own start with no wrap.
        self.orders_twice = self.xp.astype(
            flat(self.xp.tile(rule.feature_orders, (1, 2))), self.xp.int64
        )
        self.mean_bins = int(table.host_columns[:, N_BINS].mean()) + 2
        self.n_channels = targets.n_classes or targets.sums.shape[2] - 1

    def best_splits(self, nodes: Array, open_nodes: Array) -> Splits | None:
        """Return the splits taken by the nodes at the indices `open_nodes`, in node order."""
        xp, search = self.xp, self.rule.search
        if search == BINNED:
            is_large = lookup(nodes[:, SIZE], open_nodes) > SMALL_NODE
            found, unsplit = self.by_groups(nodes, open_nodes[is_large], by_bin)
            if not self.reader.has_codes:
                unsplit = unsplit[:0]  # Every bin is one value: the search was exact already.
            found += self.exactly(nodes, xp.concat([open_nodes[~is_large], unsplit]))
        elif search == EXACT:
            found = self.exactly(nodes, open_nodes)
        else:
            found = self.by_groups(nodes, open_nodes, by_draw if search == RANDOM else by_bin)[0]
        if not found:
            return None
        splits = Splits(*(xp.concat(fields) for fields in zip(*found, strict=True)))
        group = splits.position // self.rule.max_features
        keys = [-group, splits.gain, splits.tie_gain, splits.balance, -splits.position]
        best = _best(splits.node, nodes.shape[0], keys)
        best = best[lookup(splits.worthwhile, best)]
        return splits.at(lookup(best, xp.argsort(lookup(splits.node, best))))

    def exactly(self, nodes: Array, waiting: Array) -> list[Splits]:
        found: list[Splits] = []
        if self.rule.max_features > _FEW_FEATURES:
            # Two rows split one way only, so the first feature that splits them wins every tie.
            is_pair = lookup(nodes[:, SIZE], waiting) == 2
            found, unsplit = self.by_groups(nodes, waiting[is_pair], by_code, _FEW_FEATURES // 2)
            waiting = self.xp.concat([waiting[~is_pair], unsplit])
        return found + self.by_groups(nodes, waiting, by_code)[0]

    def by_groups(
        self, nodes: Array, waiting: Array, make_buckets: MakeBuckets, last: int | None = None
    ) -> tuple[list[Splits], Array]:
        """Search the waiting nodes, a group of features at a time, until each can be split.

        Returns candidates that include each node's best, and the nodes for which there are none.
        `last` ends the search early, at that position in the nodes' order of features.
        """
        found = []
        can_split = full(nodes, nodes.shape[0], False, self.xp.bool)
        start, width = 0, self.rule.max_features
        while waiting.shape[0] and start < (last or self.n_features):
            stop = min(start + width, last or self.n_features)
            sizes = self.batch.shard.sum(lookup(nodes[:, SIZE], waiting))
            for run, at_once in self.pieces(sizes, stop - start, make_buckets):
                indices = waiting[run]
                rows = Rows.of(lookup(nodes, indices), self.batch.draws)
                amounts = Amounts.of(rows, self.targets)
                for first in range(start, stop, at_once):
                    splits = self.scan(
                        rows, amounts, first, min(first + at_once, stop), make_buckets
                    )
                    if splits is not None:
                        found.append(splits._replace(node=lookup(indices, splits.node)))
                        put(can_split, found[-1].node, found[-1].node >= 0)
            waiting = waiting[~lookup(can_split, waiting)]
            # Few nodes get this far, so take ever more groups at once.
            start, width = stop, 2 * width
        return found, waiting

    def pieces(
        self, sizes: Array, width: int, make_buckets: MakeBuckets
    ) -> Iterator[tuple[slice, int]]:
        """Divide the search of `width` features into runs of nodes, and features at a time."""
        costs = sizes * (1 + self.n_channels // 8)
        if make_buckets is by_bin:
            costs = sizes + self.mean_bins * (1 + self.n_channels // 8)
        for run in runs(costs * width, self.chunk_size):
            yield run, max(2 * self.chunk_size // int(self.xp.sum(costs[run])), 1)

    def orders_of(self, nodes: Array) -> tuple[Array, Array]:
        """Return the shuffle that each node reads, and the position from which it does."""
        n_orders, seeds = self.rule.feature_orders.shape[0], nodes[:, SEED]
        return (seeds & 0xFFFFFFFF) % n_orders, (seeds >> 32) % self.n_features

    def _firsts(self, nodes: Array) -> Array:
        shuffles, shifts = self.orders_of(nodes)
        return shuffles * 2 * self.n_features + shifts

    def features_of(self, nodes: Array, start: int, pairs: Array) -> Array:
        """Return the features of some pairs, in a scan of these nodes from position `start`."""
        firsts = lookup(self._firsts(nodes), node_of(pairs, nodes.shape[0]))
        return lookup(self.orders_twice, firsts + (start + pairs // nodes.shape[0]))

    def histograms(
        self, rows: Rows, amounts: Amounts, start: int, stop: int, make_buckets: MakeBuckets
    ) -> Histograms:
        """Fill the buckets of the features at these positions of each node's order."""
        positions = arange(rows.nodes, stop - start)[:, None] + start
        features = lookup(self.orders_twice, self._firsts(rows.nodes) + positions)
        buckets = make_buckets(self.reader, rows, features)
        return histograms(rows, buckets, amounts, self.rule.min_rows_leaf > 1, self.batch.shard)

    def _allowed(self, found: Candidates, min_weights: Array) -> Candidates:
        """Keep the candidates that leave both sides large enough."""
        xp, least = self.xp, self.rule.min_rows_leaf
        if self.rule.criterion == POISSON:
            totals = self._side(xp.minimum(found.left, found.right)).channels
            found = found.at(where_true(xp.all(totals > 0.0, axis=0)))
        if least == 1 and not xp.any(min_weights > 0.0):
            return found
        lighter = xp.minimum(found.left[0, :], found.right[0, :])
        allowed = lighter >= lookup(min_weights, found.node)
        if least > 1:
            allowed &= xp.minimum(found.left[-1, :], found.right[-1, :]) >= least
        return found.at(where_true(allowed))

    def _penalties(self, found: Candidates, limits: Array) -> tuple[Array | None, Array | None]:
        """Each candidate's L2 and L1, where they apply."""
        l2 = lookup(limits[:, L2], found.node) if self.rule.boosting else None
        return l2, lookup(limits[:, L1], found.node) if self.rule.has_l1 else None

    def _in_order(
        self, found: Candidates, buckets: Histograms, nodes: Array, start: int, limits: Array
    ) -> Candidates:
        """Keep the candidates whose last channel obeys their feature's monotone constraint."""
        if self.rule.signs is None:
            return found
        sides = self._side(found.left), self._side(found.right)
        gaps = gains.gaps(*sides, *self._penalties(found, limits))[-1, :]
        signs = lookup(self.rule.signs, self.features_of(nodes, start, found.pair))
        is_in_order = gaps * self.xp.astype(signs, self.xp.float64) <= 0.0
        return found.at(where_true(is_in_order | ~_following(found, buckets)[1]))

    def _side(self, sums: Array) -> Side:
        return Side(sums[0, :], sums[1 : 1 + self.n_channels, :])

    def scan(
        self, rows: Rows, amounts: Amounts, start: int, stop: int, make_buckets: MakeBuckets
    ) -> Splits | None:
        """Each node's best split on the features at these positions, if it has one."""
        xp, rule, n_nodes, side = self.xp, self.rule, rows.nodes.shape[0], self._side
        buckets = self.histograms(rows, amounts, start, stop, make_buckets)
        if not buckets.pairs.shape[0]:
            return None
        limits = lookup(self.batch.limits, rows.nodes[:, TREE])
        found = self._allowed(candidates(buckets, self.reader.has_missing), limits[:, MIN_WEIGHT])
        found = self._in_order(found, buckets, rows.nodes, start, limits)
        if not found.node.shape[0]:
            return None

        if (stop - 1) // rule.max_features > start // rule.max_features:
            groups = (start + found.pair // n_nodes) // rule.max_features
            found = found.at(_highest(found.node, n_nodes, -groups))
        penalties = self._penalties(found, limits)
        gain = gains.gain(rule.criterion, side(found.left), side(found.right), *penalties)
        top = _highest(found.node, n_nodes, gain)
        found, gain = found.at(top), lookup(gain, top)

        tie_gain = (
            gains.squares(side(found.left), side(found.right)) if rule.criterion == ERRORS else gain
        )
        balance = xp.minimum(found.left[0, :], found.right[0, :])
        earliness = xp.astype(found.skips_missing, xp.int64) - 2 * found.last
        ties = [tie_gain, balance, earliness] if rule.criterion == ERRORS else [balance, earliness]
        best = _best(found.node, n_nodes, ties)
        found, gain = found.at(best), lookup(gain, best)

        following, has_next = _following(found, buckets)
        # A node that holds no missing value sends later ones to its heavier side.
        is_heavier = found.left[0, :] > found.right[0, :]
        whole = side(found.left + found.right)
        return Splits(
            node=found.node,
            position=start + found.pair // n_nodes,
            feature=self.features_of(rows.nodes, start, found.pair),
            by_bin=full(best, best.shape, make_buckets is by_bin, xp.bool),
            cut=lookup(buckets.cuts, found.last),
            next_cut=xp.where(has_next, lookup(buckets.cuts, following), MISSING_CODE),
            missing_left=xp.where(found.has_missing, ~found.skips_missing, is_heavier),
            left_weight=xp.astype(found.left[0, :], xp.int64),
            left_total=xp.astype(found.left[1, :], xp.int64),
            gain=gain,
            tie_gain=lookup(tie_gain, best),
            balance=lookup(balance, best),
            worthwhile=gains.is_worthwhile(rule, gain, whole, lookup(limits, found.node)),
        )
