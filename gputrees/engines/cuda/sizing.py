"""Divides a batch's work among blocks, and its histograms between shared and global memory."""

from bisect import bisect_right
from functools import cache, partial
from typing import NamedTuple

from gputrees.engines.contract import (
    BINS_ONLY,
    EXACT,
    N_BINS,
    RANDOM,
    SMALL_NODE,
    EncodedTable,
    Rule,
    Targets,
)
from gputrees.engines.cuda.launcher import Launcher, blocks_for
from gputrees.engines.cuda.layout import MOST_FILL_THREADS, OFFER_WORDS, SPARE_BUCKETS, WARP
from gputrees.engines.cuda.options import Options
from gputrees.engines.cuda.programs import Variant

Problem = tuple[EncodedTable, Targets, Rule]

_WORD_BYTES = 4
_VECTOR_BYTES = 16  # Histograms are cleared this much at a time.
# Each tile adds up the counts of the node's earlier ones.
_MOST_TILES_IN_A_NODE = 4096
_TILES_PER_PROCESSOR = 8
_LEAST_FILL_SHARES = 8
MOST_LEAVES = 1024  # that `keep_best_splits` ranks, in 32 KiB of shared memory


class Blocks(NamedTuple):
    """The shape of the blocks that `search_large` uses for one size of node."""

    threads: int
    histogram_bytes: int
    shared_bytes: int


class Sizing(NamedTuple):
    """How one batch's work is divided.

    The fields from `small_rows` on go to the kernels' `Growth` under the same names.
    """

    frontier_sizes: tuple[int, ...]  # at every depth, if they are padded; else empty
    n_slots: int  # stored histograms
    n_offers: int  # one for each feature of the widest frontier, if it `subtracts`
    fill_pitch: int  # the columns that a block fills at once: features, and copies of them
    fill_bytes: int  # of shared memory
    fill_shares: int  # the most blocks among which the tiles are shared, for each run of features
    medium: Blocks
    large: Blocks
    n_spills: int  # blocks that have a histogram in global memory, if any needs one
    spill_words: int

    small_rows: int  # the most that a lane group takes
    medium_rows: int  # the most that one warp partitions
    tile_rows: int
    stored_rows: int  # a large node of more rows has its histogram stored
    sorted_rows: int  # the most that one warp sorts
    subtracts: bool  # every node has all its features stored, and one of two siblings is filled
    n_stored: int  # features in a slot
    slot_words: int  # int64
    n_buckets: int  # for each stored feature, that of missing values included
    fill_width: int  # features that a block fills at once

    @property
    def global_bytes(self) -> int:
        n_words = self.n_slots * self.slot_words + self.n_offers * OFFER_WORDS
        return 8 * n_words + _WORD_BYTES * self.n_spills * self.spill_words

    def for_kernels(self) -> dict[str, int]:
        first = self._fields.index("small_rows")
        return dict(zip(self._fields[first:], self[first:], strict=True))  # type: ignore[arg-type]


def _rounded_up(count: int, multiple: int) -> int:
    return blocks_for(count, multiple) * multiple


@cache
def _widths(max_depth: int, max_leaves: int) -> tuple[int, ...]:
    """Return the most nodes at each depth of a tree that has up to `max_leaves` leaves."""

    def fewest_leaves(n_splits: int, depth: int) -> int:
        """So many splits at this depth need half as many above them, and so on to the root."""
        return 1 + sum(blocks_for(n_splits, 1 << above) for above in range(depth + 1))

    widths = [1]
    for depth in range(max_depth):
        counts = range(1, widths[-1] + 1)
        widths.append(2 * bisect_right(counts, max_leaves, key=partial(fewest_leaves, depth=depth)))
    return tuple(widths)


def padded_sizes(rule: Rule, options: Options, n_trees: int, n_draws: int) -> tuple[int, ...]:
    """Return the size of the frontier at every depth if they are padded, and else nothing."""
    if not (rule.boosting and rule.search == BINS_ONLY):
        return ()
    if 0 < rule.max_leaves <= MOST_LEAVES:
        widths = _widths(rule.max_depth, rule.max_leaves)
    else:
        widths = tuple(1 << depth for depth in range(min(rule.max_depth, 62) + 1))
    if n_trees * sum(widths) > 2 * options.padded_nodes:
        return ()
    most_nodes = _rounded_up(n_draws, 2)  # Children are written in pairs.
    return tuple(min(n_trees * width, most_nodes) for width in widths)


def _tile_rows(options: Options, n_processors: int, n_rows: int, n_draws: int) -> int:
    even = n_draws // (n_processors * _TILES_PER_PROCESSOR)
    tile_rows = min(max(even, options.least_tile_rows), options.most_tile_rows)
    return max(tile_rows, blocks_for(n_rows, _MOST_TILES_IN_A_NODE))


def _fill_room(n_buckets: int, bucket_words: int, most_bytes: int) -> tuple[int, int]:
    """Return the most columns that fit, as `fill_histograms` lays them out, and their bytes."""
    for pitch in (32, 16, 8, 4, 2, 1):
        n_words = n_buckets * (bucket_words | (pitch < WARP)) * pitch
        if (n_bytes := _rounded_up(n_words * _WORD_BYTES, _VECTOR_BYTES)) <= most_bytes:
            return pitch, n_bytes
    return 0, 0


def _fill_width(n_features: int, most: int) -> int:
    """Divide the features evenly into runs of up to `most`, which start on a word if they can."""
    most = max(most, 1)
    even = blocks_for(n_features, blocks_for(n_features, most))
    return min(_rounded_up(even, _WORD_BYTES), most)


def _fill_shares(options: Options, n_processors: int, n_runs: int) -> int:
    """Return among how many blocks to share the tiles of each of `n_runs` runs of features.

    Each block ends by adding its histogram to global memory, so there are no more blocks than run
    at once. If the runs are many, there are a few such waves, and at most an eighth of them idles.
    """
    wave = n_processors * (MOST_FILL_THREADS // options.fill_threads)
    return _rounded_up(_LEAST_FILL_SHARES * n_runs, wave) // n_runs


def _search_blocks(
    options: Options, feature_bytes: int, n_features: int, most_bytes: int, class_bytes: int
) -> tuple[Blocks, Blocks]:
    """Return the blocks that search medium nodes, and those that search large ones."""
    large = min(min(n_features, WARP) * feature_bytes, most_bytes // _VECTOR_BYTES * _VECTOR_BYTES)
    medium = min(max(options.warp_shared_bytes, feature_bytes), large)
    # A block that needs the memory of several warps might as well have them.
    threads = WARP * max(blocks_for(medium, options.warp_shared_bytes), 1)
    medium = _rounded_up(medium, _VECTOR_BYTES)
    return (
        Blocks(min(threads, options.search_threads), medium, medium + class_bytes),
        Blocks(options.search_threads, large, large + class_bytes),
    )


def size_up(
    launcher: Launcher,
    options: Options,
    problem: Problem,
    variant: Variant,
    n_trees: int,
    n_draws: int,
    spare_bytes: int,
) -> Sizing:
    """Divide the work of a batch, whose histograms may take `spare_bytes` of global memory."""
    table, targets, rule = problem
    n_features, n_rows = table.bins.shape
    n_processors, shared_bytes = launcher.runtime.limits
    max_features = min(rule.max_features, rule.feature_orders.shape[1])
    spare_bytes = min(spare_bytes, options.histogram_bytes)
    frontier_sizes = padded_sizes(rule, options, n_trees, n_draws)
    tile_rows = _tile_rows(options, n_processors, n_rows, n_draws)

    n_buckets = 3 if rule.search == RANDOM else int(table.host_columns[:, N_BINS].max()) + 1
    n_channels = targets.n_classes or targets.sums.shape[2] - 1
    n_sums = 1 + variant.counts_rows + n_channels
    bucket_words = n_sums + variant.wide_weights + n_channels * variant.wide_totals
    fill_pitch, fill_bytes = _fill_room(n_buckets, bucket_words, shared_bytes)
    span = _rounded_up(n_buckets, WARP)
    feature_words = span * n_sums + 1  # with its range

    # A root takes a slot, and after that the smaller of each two children.
    n_slots = n_trees + sum(frontier_sizes[1:-1]) // 2
    n_offers = max(frontier_sizes[:-1], default=0) * n_features
    subtracts = (
        bool(frontier_sizes)
        and fill_pitch > 0
        and not targets.labels.shape[1]
        and 8 * (n_slots * n_features * feature_words + n_offers * OFFER_WORDS) <= spare_bytes
    )
    n_stored, stored_rows = n_features, 0
    if not subtracts:
        n_stored, n_offers = max_features, 0
        room = spare_bytes // (8 * n_stored * feature_words)
        stored_rows = min(max(tile_rows, n_draws // (room + 1)), n_rows)
        if rule.search == EXACT or not fill_pitch:
            stored_rows = n_rows
        n_slots = n_draws // (stored_rows + 1) if stored_rows < n_rows else 0

    # These sizes follow the way that `Histogram` of scans.cuh lays a feature out.
    odd_words = bucket_words | (variant.wide_totals or not variant.one_channel)
    feature_bytes = (span + SPARE_BUCKETS) * (odd_words * _WORD_BYTES + 1)
    feature_bytes = _rounded_up(feature_bytes, _VECTOR_BYTES)
    class_bytes = _rounded_up(2 * _WORD_BYTES * blocks_for(targets.n_classes, 32), _VECTOR_BYTES)
    most_bytes = min(launcher.max_shared_bytes - class_bytes, options.search_shared_bytes)
    if variant.one_channel:
        most_bytes = max(most_bytes, feature_bytes)
    medium, large = _search_blocks(options, feature_bytes, max_features, most_bytes, class_bytes)
    n_spills = 0
    if feature_bytes > most_bytes and rule.search != EXACT:
        n_spills = min(spare_bytes // feature_bytes, 8 * n_processors, n_draws // SMALL_NODE)
        n_spills = max(n_spills, 1)

    # With few rows for each processor, much of a block's work is to add its histogram to global
    # memory. Blocks then take half the features of twice the rows, though a row is read twice.
    rows_each = n_draws * blocks_for(n_stored, WARP) // n_processors
    is_short = subtracts and rows_each < options.most_tile_rows
    fill_width = _fill_width(n_stored, min(fill_pitch, WARP // 2 if is_short else WARP))
    small_rows = 0 if rule.search == BINS_ONLY else SMALL_NODE
    medium_rows = 0 if subtracts else max(min(options.medium_rows, tile_rows // 2), small_rows)
    return Sizing(
        frontier_sizes=frontier_sizes,
        n_slots=n_slots,
        n_offers=n_offers,
        fill_pitch=fill_pitch,
        fill_bytes=fill_bytes,
        fill_shares=_fill_shares(options, n_processors, blocks_for(n_stored, fill_width)),
        medium=medium,
        large=large,
        n_spills=n_spills,
        spill_words=feature_bytes // _WORD_BYTES,
        small_rows=small_rows,
        medium_rows=medium_rows,
        tile_rows=tile_rows,
        stored_rows=stored_rows,
        sorted_rows=options.sorted_rows,
        subtracts=subtracts,
        n_stored=n_stored,
        slot_words=n_stored * feature_words,
        n_buckets=n_buckets,
        fill_width=fill_width,
    )
