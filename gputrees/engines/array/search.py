"""The split search, for all nodes, features and thresholds at once. This file defines it.

Rows go into histogram cells. Prefix sums over the cells that hold any weight give the left side
of every possible split, and the node's totals then give the right. Of a node's splits, the best

1. has its feature in the earliest group of the node's order that can split it at all,
2. then has the highest score (classification error next compares Gini),
3. then has the most weight on its lighter side,
4. then comes first in the node's order of features, has the lowest cut, and sends missing right.
"""

from collections.abc import Callable
from typing import NamedTuple

from gputrees.arrays import (
    Array,
    arange,
    flat,
    full,
    lookup,
    max_by,
    namespace,
    pick,
    put,
    runs,
    starts_of,
    sum_by,
    where_true,
)
from gputrees.cells import MISSING_CODE, keys_of
from gputrees.engines.array import scores
from gputrees.engines.array.cells import MISSING_CUT, Cells, by_bin, by_code, by_draw
from gputrees.engines.array.rows import Amounts, Reader, Rows, histogram
from gputrees.engines.array.scores import Side
from gputrees.engines.contract import (
    BINNED,
    BINS_ONLY,
    ERRORS,
    KEY,
    L2,
    MIN_WEIGHT,
    N_BINS,
    RANDOM,
    SIZE,
    SMALL_NODE,
    TREE,
    Batch,
    EncodedTable,
    Rule,
    Targets,
)

MakeCells = Callable[[Reader, Rows, Array], Cells]


class Splits(NamedTuple):
    """One split for each of some nodes."""

    node: Array  # its index in the level
    position: Array  # of the feature, in the node's order
    feature: Array
    by_bin: Array  # the cuts are bins, not codes
    cut: Array  # the highest that goes left
    next_cut: Array  # the next that holds any weight, or MISSING_CODE
    missing_left: Array
    left_weight: Array
    left_total: Array
    score: Array
    tie_score: Array
    balance: Array
    worthwhile: Array

    def at(self, indices: Array) -> "Splits":
        return Splits(*(lookup(field, indices) for field in self))


def _highest(owners: Array, n_owners: int, keys: Array) -> Array:
    """Which of the int64 or float64 keys are the highest of their owner's."""
    xp = namespace(keys)
    unsigned = xp.astype(keys_of(keys), xp.uint64) ^ 2**63
    return where_true(unsigned == lookup(max_by(owners, unsigned, n_owners, 0), owners))


def _narrow(chosen: Array, owners: Array, n_owners: int, keys: Array) -> Array:
    """Those of `chosen` whose keys, given for them alone, are the highest of their owner's."""
    return lookup(chosen, _highest(lookup(owners, chosen), n_owners, keys))


class Search:
    """Finds the best splits of the nodes of one batch."""

    def __init__(
        self, table: EncodedTable, targets: Targets, rule: Rule, batch: Batch, chunk_cells: int
    ) -> None:
        self.reader = Reader(table, batch.places)
        self.xp = self.reader.xp
        self.targets, self.rule, self.batch, self.chunk_cells = targets, rule, batch, chunk_cells
        self.n_features = table.bins.shape[0]
        self.mean_bins = int(table.host_columns[:, N_BINS].mean()) + 2
        self.n_channels = targets.n_classes or targets.sums.shape[2] - 1

    def best_splits(self, nodes: Array, open_nodes: Array) -> Splits | None:
        """The splits that the nodes at the indices `open_nodes` take, in their order."""
        xp, search = self.xp, self.rule.search
        if search == BINNED:
            is_large = lookup(nodes[:, SIZE], open_nodes) > SMALL_NODE
            found, unsplit = self.by_groups(nodes, open_nodes[is_large], by_bin)
            if not self.reader.table.codes.shape[1]:
                unsplit = unsplit[:0]  # Every bin is one value: the search was exact already.
            found += self.by_groups(nodes, xp.concat([open_nodes[~is_large], unsplit]), by_code)[0]
        else:
            make_cells = {BINS_ONLY: by_bin, RANDOM: by_draw}.get(search, by_code)
            found = self.by_groups(nodes, open_nodes, make_cells)[0]
        if not found:
            return None
        splits = Splits(*(xp.concat(fields) for fields in zip(*found, strict=True)))
        best = arange(nodes, splits.node.shape[0])
        for keys in (
            -(splits.position // self.rule.group_size),
            splits.score,
            splits.tie_score,
            splits.balance,
            -splits.position,
        ):
            best = _narrow(best, splits.node, nodes.shape[0], lookup(keys, best))
        best = best[lookup(splits.worthwhile, best)]
        return splits.at(lookup(best, xp.argsort(lookup(splits.node, best))))

    def by_groups(
        self, nodes: Array, waiting: Array, make_cells: MakeCells
    ) -> tuple[list[Splits], Array]:
        """Candidates that include each waiting node's best, and the nodes that have none."""
        found = []
        can_split = full(nodes, nodes.shape[0], False, self.xp.bool)
        start, width = 0, self.rule.group_size
        while waiting.shape[0] and start < self.n_features:
            stop = min(start + width, self.n_features)
            sizes = lookup(nodes[:, SIZE], waiting)
            costs = sizes * (1 + self.n_channels // 8)
            if make_cells is by_bin:
                costs = sizes + self.mean_bins * (1 + self.n_channels // 8)
            for run in runs(costs * (stop - start), self.chunk_cells):
                indices = waiting[run]
                rows = Rows.of(lookup(nodes, indices), self.batch.draws)
                amounts = Amounts.of(rows, self.targets)
                step = max(2 * self.chunk_cells // int(self.xp.sum(costs[run])), 1)
                for first in range(start, stop, step):
                    splits = self.scan(rows, amounts, first, min(first + step, stop), make_cells)
                    if splits is not None:
                        found.append(splits._replace(node=lookup(indices, splits.node)))
                        put(can_split, found[-1].node, found[-1].node >= 0)
            waiting = waiting[~lookup(can_split, waiting)]
            # Few nodes get this far, so take ever more groups at once.
            start, width = stop, 2 * width
        return found, waiting

    def features(self, nodes: Array, start: int, stop: int) -> Array:
        """(stop - start, n_nodes): the features at these positions of each node's order."""
        orders, keys = self.rule.feature_orders, nodes[:, KEY]
        positions = arange(nodes, stop - start)[:, None] + start
        offsets = ((keys >> 32) % self.n_features + positions) % self.n_features
        shuffles = (keys & 0xFFFFFFFF) % orders.shape[0]
        features = lookup(flat(orders), shuffles * self.n_features + offsets)
        return self.xp.astype(features, self.xp.int64)

    def histograms(self, cells: Cells, amounts: Amounts) -> tuple[Array, Array, Array]:
        """The cells that hold any weight: their pairs, their cuts, and their sums.

        The sums are (n_sums, n_cells): weight, the channels, and last the rows if they matter.
        """
        xp = self.xp
        weights = histogram(cells.of_rows, amounts.weights, cells.count)
        filled = where_true(weights > 0)
        if amounts.n_channels > 2:
            # Number the filled cells afresh, so that the many channels skip the empty ones.
            numbers = xp.zeros_like(weights)
            put(numbers, filled, arange(filled, filled.shape[0]))
            channels = amounts.channel_sums(lookup(numbers, cells.of_rows), filled.shape[0])
        else:
            channels = pick(amounts.channel_sums(cells.of_rows, cells.count), filled)
        sums = [lookup(weights, filled)[None, :], channels]
        if self.rule.min_rows_leaf > 1:
            counts = histogram(cells.of_rows, xp.minimum(amounts.weights, 1), cells.count)
            sums.append(lookup(counts, filled)[None, :])
        return *cells.describe(filled), xp.concat(sums)

    def scan(
        self, rows: Rows, amounts: Amounts, start: int, stop: int, make_cells: MakeCells
    ) -> Splits | None:
        """Each node's best split on the features at these positions, if it has one."""
        xp, rule, n_nodes = self.xp, self.rule, rows.nodes.shape[0]
        features = self.features(rows.nodes, start, stop)
        pairs, cuts, sums = self.histograms(make_cells(self.reader, rows, features), amounts)
        if not pairs.shape[0]:
            return None

        # One running sum over all the cells; a pair's own part of it is a difference. Unsigned,
        # it may wrap round without harm.
        running = xp.cumulative_sum(xp.astype(sums, xp.uint64), axis=1, include_initial=True)
        n_cells = sum_by(pairs, xp.ones_like(pairs), (stop - start) * n_nodes)
        bounds = starts_of(n_cells)
        is_last = xp.concat([pairs[1:] != pairs[:-1], full(pairs, 1, True, xp.bool)])

        # A candidate's left side is the cells from `firsts` to `lasts`. Missing values come first.
        if self.reader.has_missing:
            is_missing = cuts == MISSING_CUT
            has_missing = lookup(is_missing, lookup(bounds, pairs))
            with_missing = where_true(~is_missing & ~is_last)
            without = where_true(~is_missing & has_missing)
            lasts = xp.concat([with_missing, without])
            pair = lookup(pairs, lasts)
            skips_missing = xp.astype(
                arange(lasts, lasts.shape[0]) >= with_missing.shape[0], xp.int64
            )
            firsts = lookup(bounds, pair) + skips_missing
        else:
            lasts = where_true(~is_last)
            pair = lookup(pairs, lasts)
            firsts = lookup(bounds, pair)
        node = pair % n_nodes
        at_bounds = pick(running, bounds[: n_nodes + 1])
        totals = xp.astype(xp.astype(at_bounds[:, 1:] - at_bounds[:, :-1], xp.int64), xp.float64)
        left = pick(running, lasts + 1) - pick(running, firsts)
        left = xp.astype(xp.astype(left, xp.int64), xp.float64)
        right = pick(totals, node) - left

        limits = lookup(self.batch.limits, rows.nodes[:, TREE])
        balance = xp.minimum(left[0, :], right[0, :])
        allowed = balance >= lookup(limits[:, MIN_WEIGHT], node)
        if rule.min_rows_leaf > 1:
            allowed &= xp.minimum(left[-1, :], right[-1, :]) >= rule.min_rows_leaf
        if not xp.all(allowed):
            kept = where_true(allowed)
            lasts, firsts, pair, node, left, right, balance = (
                pick(array, kept) for array in (lasts, firsts, pair, node, left, right, balance)
            )
        if not node.shape[0]:
            return None

        def side(sums: Array) -> Side:
            return Side(sums[0, :], sums[1 : 1 + amounts.n_channels, :])

        l2 = lookup(limits[:, L2], node) if rule.boosting else None
        score = scores.score(rule.criterion, side(left), side(right), l2)
        if (stop - 1) // rule.group_size > start // rule.group_size:
            best = _highest(node, n_nodes, -((start + pair // n_nodes) // rule.group_size))
            best = _narrow(best, node, n_nodes, lookup(score, best))
        else:
            best = _highest(node, n_nodes, score)
        tie_score = score
        if rule.criterion == ERRORS:
            tie_score = scores.squares(side(left), side(right))
            best = _narrow(best, node, n_nodes, lookup(tie_score, best))
        best = _narrow(best, node, n_nodes, lookup(balance, best))
        sends_missing_right = lookup(firsts, best) - lookup(bounds, lookup(pair, best))
        best = _narrow(best, node, n_nodes, sends_missing_right - 2 * lookup(lasts, best))

        last, first, pair, node, left, right, score = (
            pick(array, best) for array in (lasts, firsts, pair, node, left, right, score)
        )
        pair_start = lookup(bounds, pair)
        following = lookup(cuts, xp.minimum(last + 1, cuts.shape[0] - 1))
        return Splits(
            node=node,
            position=start + pair // n_nodes,
            feature=lookup(flat(features), pair),
            by_bin=full(node, node.shape, make_cells is by_bin, xp.bool),
            cut=lookup(cuts, last),
            next_cut=xp.where(lookup(is_last, last), MISSING_CODE, following),
            # A node that holds no missing value sends later ones to its heavier side.
            missing_left=xp.where(
                lookup(cuts, pair_start) == MISSING_CUT,
                first == pair_start,
                left[0, :] > right[0, :],
            ),
            left_weight=xp.astype(left[0, :], xp.int64),
            left_total=xp.astype(left[1, :], xp.int64),
            score=score,
            tie_score=lookup(tie_score, best),
            balance=lookup(balance, best),
            worthwhile=scores.is_worthwhile(rule, score, side(left + right), lookup(limits, node)),
        )
