"""Divides a batch's work among blocks, and its histograms between shared and global memory."""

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
from gputrees.engines.cuda.layout import WARP
from gputrees.engines.cuda.options import Options

_WORD_BYTES = 4
# Each tile adds up the counts of the node's earlier ones.
_MOST_TILES_IN_A_NODE = 4096
_TILES_PER_PROCESSOR = 8


class Sizing(NamedTuple):
    """The fields from `small_rows` on go to the kernels' `Growth` under the same names."""

    frontier_sizes: tuple[
        int, ...
    ]  # of every frontier, if they are padded to fixed shapes; else empty
    n_slots: int  # stored histograms
    fill_bytes: int  # of shared memory
    search_bytes: int
    n_spills: int  # blocks that have a histogram in global memory, if any needs one

    small_rows: int  # the most that a team of lanes takes
    tile_rows: int
    stored_rows: int  # a node of more rows has its histogram stored
    subtracts: bool  # every node has all its features stored, and one of two siblings is filled
    n_stored: int  # features in a slot
    slot_words: int  # int64
    n_buckets: int  # for each feature, that of missing values included
    is_narrow: bool
    fill_width: int  # features that a block fills at once
    fill_pitch: int  # the columns that they take, with their copies
    search_buckets: int
    search_words: int  # of shared memory, for a block's histogram
    spill_words: int

    @property
    def global_bytes(self) -> int:
        return 8 * self.n_slots * self.slot_words + _WORD_BYTES * self.n_spills * self.spill_words

    def for_kernels(self) -> dict[str, int]:
        first = self._fields.index("small_rows")
        return dict(zip(self._fields[first:], self[first:], strict=True))  # type: ignore[arg-type]


def _frontier_sizes(rule: Rule, options: Options, n_trees: int, n_draws: int) -> tuple[int, ...]:
    is_shallow = n_trees << min(rule.max_depth, 62) <= options.padded_nodes
    if not (rule.boosting and rule.search == BINS_ONLY and is_shallow):
        return ()
    return tuple(min(n_trees << depth, n_draws) for depth in range(rule.max_depth + 1))


def _tile_rows(options: Options, n_processors: int, n_rows: int, n_draws: int) -> int:
    even = n_draws // (n_processors * _TILES_PER_PROCESSOR)
    tile_rows = min(max(even, options.least_tile_rows), options.most_tile_rows)
    return max(tile_rows, blocks_for(n_rows, _MOST_TILES_IN_A_NODE))


def size_up(
    launcher: Launcher,
    options: Options,
    problem: tuple[EncodedTable, Targets, Rule],
    n_trees: int,
    n_draws: int,
    is_narrow: bool,
    spare_bytes: int,
) -> Sizing:
    """`is_narrow` says that every sum fits 32 bits. Histograms take up to `spare_bytes`."""
    table, targets, rule = problem
    n_features, n_rows = table.bins.shape
    n_processors = launcher.runtime.limits.n_processors
    max_features = min(rule.max_features, rule.feature_orders.shape[1])
    spare_bytes = min(spare_bytes, options.histogram_bytes)
    frontier_sizes = _frontier_sizes(rule, options, n_trees, n_draws)
    tile_rows = _tile_rows(options, n_processors, n_rows, n_draws)

    n_buckets = 3 if rule.search == RANDOM else int(table.host_columns[:, N_BINS].max()) + 1
    n_sums = (targets.n_classes or targets.sums.shape[2] - 1) + 1 + (rule.min_rows_leaf > 1)
    bucket_bytes = n_sums * _WORD_BYTES * (1 if is_narrow else 2)
    fill_pitch = min(launcher.max_shared_bytes // (n_buckets * bucket_bytes), WARP)
    feature_words = n_buckets * n_sums + 1  # with its range

    # A root takes a slot, and after that the smaller of each two children.
    n_slots = n_trees + sum(frontier_sizes[:-2])
    subtracts = (
        bool(frontier_sizes)
        and fill_pitch > 0
        and not targets.labels.shape[1]
        and 8 * n_slots * n_features * feature_words <= spare_bytes
    )
    n_stored, stored_rows = n_features, 0
    if not subtracts:
        n_stored = max_features
        room = spare_bytes // (8 * n_stored * feature_words)
        stored_rows = min(max(tile_rows, n_draws // (room + 1)), n_rows)
        if rule.search == EXACT or not fill_pitch:
            stored_rows = n_rows
        n_slots = n_draws // (stored_rows + 1) if stored_rows < n_rows else 0

    # Room for copies of the buckets, even if every feature has few values.
    search_buckets = max(n_buckets, WARP)
    column_bytes = search_buckets * bucket_bytes
    class_bytes = 2 * _WORD_BYTES * blocks_for(targets.n_classes, 32)
    most_bytes = launcher.max_shared_bytes - class_bytes
    if not subtracts:
        most_bytes = min(most_bytes, options.search_shared_bytes)
    histogram_bytes = min((min(max_features, WARP - 1) | 1) * column_bytes, most_bytes)
    n_spills = 0
    if column_bytes > most_bytes and rule.search != EXACT:
        n_spills = min(spare_bytes // column_bytes, 8 * n_processors, n_draws // SMALL_NODE)
        n_spills = max(n_spills, 1)

    return Sizing(
        frontier_sizes=frontier_sizes,
        n_slots=n_slots,
        fill_bytes=fill_pitch * n_buckets * bucket_bytes,
        search_bytes=class_bytes + histogram_bytes,
        n_spills=n_spills,
        small_rows=0 if rule.search == BINS_ONLY else SMALL_NODE,
        tile_rows=tile_rows,
        stored_rows=stored_rows,
        subtracts=subtracts,
        n_stored=n_stored,
        slot_words=n_stored * feature_words,
        n_buckets=n_buckets,
        is_narrow=is_narrow,
        fill_width=blocks_for(n_stored, blocks_for(n_stored, max(fill_pitch, 1))),
        fill_pitch=fill_pitch,
        search_buckets=search_buckets,
        search_words=histogram_bytes // _WORD_BYTES,
        spill_words=column_bytes // _WORD_BYTES,
    )
