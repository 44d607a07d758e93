"""The split search on a sparse table, which reads only the stored cells of a node's rows.

A feature that has no stored cell in a node cannot split it. For any other, the stored cells fill
their buckets, and the bucket of zero gets the node's sums less theirs. Sums are whole numbers, so
that is exact: the histograms, and with them the trees, are those of the dense table.
"""

from collections.abc import Iterator

from gputrees.core.arrays import (
    Array,
    arange,
    full,
    lookup,
    max_by,
    pick,
    put,
    runs,
    spread,
    sum_by,
    where_true,
)
from gputrees.core.keys import MISSING_CODE
from gputrees.engines.array.buckets import MISSING_CUT, by_bin, by_draw, drawn_keys, numbered
from gputrees.engines.array.prefixes import Histograms, all_sums, node_of
from gputrees.engines.array.rows import Amounts, Reader, Rows
from gputrees.engines.array.search import MakeBuckets, Search
from gputrees.engines.contract import (
    MISSING_BIN,
    SEED,
    SIZE,
    Batch,
    EncodedTable,
    Rule,
    StoredCells,
    Targets,
)

# A large node's features are searched in up to this many pieces, each of which reads all its cells.
_MOST_PIECES = 8
_LISTED_CELL_BYTES, _SEARCHED_CELL_BYTES, _SUM_BYTES = 72, 200, 48


def cells_per_row(stored: StoredCells) -> int:
    """Return the mean number of stored cells in a row, rounded up."""
    return stored.rows.shape[0] // (stored.row_starts.shape[0] - 1) + 1


def work_bytes(stored: StoredCells, n_sums: int, n_draws: int, chunk_size: int) -> int:
    """Estimate what the search of a batch allocates. A root is never divided by its rows."""
    n_cells = min(n_draws * cells_per_row(stored), stored.rows.shape[0] + chunk_size)
    n_searched = min(n_cells, max(2 * chunk_size, n_cells // _MOST_PIECES))
    return _LISTED_CELL_BYTES * n_cells + (_SEARCHED_CELL_BYTES + _SUM_BYTES * n_sums) * n_searched


class SparseReader(Reader):
    """A `Reader` of a sparse table. It reads one feature for each node."""

    def __init__(self, table: EncodedTable, places: Array) -> None:
        super().__init__(table, places)
        assert table.sparse is not None
        self.stored = table.sparse

    def cells_of(self, rows: Rows) -> tuple[Array, Array]:
        """List these rows' stored cells: each one's index in `rows`, and in the lists by row."""
        starts = lookup(self.stored.row_starts, rows.numbers)
        return spread(starts, lookup(self.stored.row_starts, rows.numbers + 1) - starts)

    def _read(self, rows: Rows, features: Array, values: Array, zeros: Array) -> Array:
        members, at = self.cells_of(rows)
        wanted = lookup(rows.each(self.xp.astype(features, self.xp.int32)), members)
        own = where_true(lookup(self.stored.row_features, at) == wanted)
        found = rows.each(lookup(zeros, features))
        cells = lookup(self.stored.row_cells, lookup(at, own))
        put(found, lookup(members, own), lookup(values, cells))
        return found

    def codes(self, rows: Rows, features: Array) -> Array:
        return self._read(rows, features, self.stored.codes, self.stored.zero_codes)

    def bins(self, rows: Rows, features: Array) -> Array:
        return self._read(rows, features, self.stored.bins, self.stored.zero_bins)


class SparseSearch(Search):
    """A `Search` that builds its histograms from stored cells."""

    reader: SparseReader

    def __init__(
        self, table: EncodedTable, targets: Targets, rule: Rule, batch: Batch, chunk_size: int
    ) -> None:
        super().__init__(table, targets, rule, batch, chunk_size)
        self.reader = SparseReader(table, batch.places)
        # Every position of the doubled orders, as a key that sorts by shuffle and then by feature.
        at, length = arange(batch.roots, self.orders_twice.shape[0]), 2 * self.n_features
        keys = (at // length * len(table.host_columns) + self.orders_twice) * length + at % length
        self.by_feature = self.xp.concat([self.xp.sort(keys), full(at, 1, 2**62, self.xp.int64)])

    def pieces(
        self, sizes: Array, width: int, make_buckets: MakeBuckets
    ) -> Iterator[tuple[slice, int]]:
        costs = sizes * cells_per_row(self.reader.stored)
        for run in runs(costs, self.chunk_size):
            n_searched = int(self.xp.sum(costs[run])) * width // self.n_features
            n_pieces = n_searched * (1 + self.n_channels // 8) // (2 * self.chunk_size) + 1
            yield run, -(-width // min(n_pieces, _MOST_PIECES))

    def _cells_between(self, rows: Rows, start: int, stop: int) -> tuple[Array, Array, Array]:
        """Find the stored cells whose features are at these positions of their node's order.

        Returns each one's index in `rows`, its number in the table, and its pair.
        """
        stored, n_nodes = self.reader.stored, rows.nodes.shape[0]
        members, at = self.reader.cells_of(rows)
        shuffles, shifts = self.orders_of(rows.nodes)
        length = 2 * self.n_features
        keys = lookup(rows.each(shuffles * stored.zero_bins.shape[0] * length + shifts), members)
        keys += self.xp.astype(lookup(stored.row_features, at), self.xp.int64) * length
        # How far the node reads until it first meets the feature: too far, if its order lacks it.
        positions = lookup(self.by_feature, self.xp.searchsorted(self.by_feature, keys)) - keys
        kept = where_true((start <= positions) & (positions < stop))
        members = lookup(members, kept)
        pairs = (lookup(positions, kept) - start) * n_nodes + lookup(rows.owners, members)
        return members, lookup(stored.row_cells, lookup(at, kept)), pairs

    def _by_drawn_side(self, codes: Array, owners: Array, features: Array, seeds: Array) -> Array:
        """Replace each code by the highest on its side of the threshold that its pair draws."""
        xp, thresholds = self.xp, drawn_keys(self.reader, owners, codes, features, seeds)
        is_above = self.reader.keys(codes, lookup(features, owners)) > lookup(thresholds, owners)
        sides = 3 * owners + xp.where(codes == MISSING_CODE, 2, xp.astype(is_above, xp.int64))
        return lookup(max_by(sides, codes, 3 * features.shape[0], MISSING_CUT), sides)

    def histograms(
        self, rows: Rows, amounts: Amounts, start: int, stop: int, make_buckets: MakeBuckets
    ) -> Histograms:
        xp, stored, n_nodes = self.xp, self.reader.stored, rows.nodes.shape[0]
        count_rows = self.rule.min_rows_leaf > 1
        totals = all_sums(rows.owners, n_nodes, amounts, count_rows)
        members, cells, pairs = self._cells_between(rows, start, stop)
        if not (n_cells := cells.shape[0]):
            return Histograms(pairs, pairs, totals[:, :0], totals)
        owners, pairs = numbered(pairs)
        n_pairs, nodes = pairs.shape[0], node_of(pairs, n_nodes)
        features = self.features_of(rows.nodes, start, pairs)

        # After the stored cells comes one zero for each pair that has any.
        n_stored = sum_by(owners, xp.ones_like(owners), n_pairs)
        with_zeros = where_true(n_stored < lookup(rows.nodes[:, SIZE], nodes))
        values, zeros, missing = stored.codes, stored.zero_codes, MISSING_CODE
        if make_buckets is by_bin:
            values, zeros, missing = stored.bins, stored.zero_bins, MISSING_BIN
        values = xp.concat([lookup(values, cells), lookup(zeros, lookup(features, with_zeros))])
        owners = xp.concat([owners, with_zeros])
        if make_buckets is by_draw:
            seeds = lookup(rows.nodes[:, SEED], nodes)
            values = self._by_drawn_side(values, owners, features, seeds)
        cuts = xp.where(values == missing, MISSING_CUT, xp.astype(values, xp.int64))
        buckets, keys = numbered((owners << 32) + (cuts - MISSING_CUT))

        amounts, n_buckets = amounts.at(members), keys.shape[0]
        sums = all_sums(buckets[:n_cells], n_buckets, amounts, count_rows)
        rests = pick(totals, nodes) - all_sums(owners[:n_cells], n_pairs, amounts, count_rows)
        is_zero = full(keys, n_buckets, False, xp.bool)
        put(is_zero, buckets[n_cells:], with_zeros >= 0)
        sums += xp.where(is_zero, pick(rests, keys >> 32), 0)

        weights, node_weights = sums[0, :], lookup(totals[0, :], lookup(nodes, keys >> 32))
        kept = where_true((weights > 0) & (weights < node_weights))
        keys = lookup(keys, kept)
        cuts = (keys & 0xFFFFFFFF) + MISSING_CUT
        return Histograms(lookup(pairs, keys >> 32), cuts, pick(sums, kept), totals)
