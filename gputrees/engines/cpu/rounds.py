"""The tasks by which threads share the nodes of a boosting round. They come in four phases.

1. FILL the histograms of the smaller children, with a task for each stretch of rows.
2. SEARCH each pair of siblings, after joining the stretches and subtracting from the parent.
3. SORT each stretch of a split node's rows into left and right, off to the side.
4. RETURN the stretches to the draws. A node of one stretch has done so in phase 3.

A node of few rows keeps no histogram in the pool. Phase 2 fills the thread's own for it, marks the
buckets in use, and empties those afterwards.
"""

from typing import Any, NamedTuple

import numpy as np

from gputrees.core.keys import HIGHEST_KEY, MISSING_CODE
from gputrees.engines.contract import (
    CODE_COLUMN,
    HAS_MISSING,
    LEVEL_START,
    MISSING_BIN,
    N_BINS,
    N_NODE_FIELDS,
    SIZE,
    START,
    TEST,
    THRESHOLD,
    TOTAL,
    TREE,
    VALUE_START,
    WEIGHT,
    Batch,
    EncodedTable,
    Rule,
    Targets,
)
from gputrees.engines.cpu.gains import NODE_SEARCH, has_newton_gain, newton_decrease, open_node
from gputrees.engines.cpu.growth import signs_of
from gputrees.engines.cpu.histograms import Bucket, Stage, drain, fill, make_stage, mark
from gputrees.engines.cpu.layout import TOTAL_BUCKET, lay_out
from gputrees.engines.cpu.native import (
    Pointer,
    ahead,
    aligned_zeros,
    bits_of,
    inline,
    pointer,
    routine,
    select,
)
from gputrees.engines.cpu.partition import N_SPLIT_FIELDS, record_split
from gputrees.engines.cpu.round_moves import return_stretch, sort_stretch
from gputrees.engines.cpu.round_plan import (
    CUT,
    DECREASE,
    FIRST_FILL,
    FIRST_ROW,
    N_FILLS,
    N_MOVES,
    N_ROWS,
    NODE,
    RESULT,
    SLOT,
)
from gputrees.engines.cpu.round_search import CutList, make_cut_list, search_histogram

FILL, SEARCH, SORT, RETURN = range(4)
_MOST_POOL_BYTES = 2**28
_POOL_SHARE = 8  # The pool takes at most an eighth of the free memory.
_SPARE_SLOTS = 128  # extra histograms, for nodes that several threads fill
_WIDEST, _BYTES_PER_WIDTH = 2**12, 2**14  # The nodes of one call take at most 3% of free memory.


class RoundWork(NamedTuple):
    """One thread's work space."""

    search: Any  # a `NODE_SEARCH`
    stage: Stage
    cuts: CutList
    histogram: Any  # for a node that keeps none; empty between uses
    marks: Any


@routine
def _add_histogram(buckets: Pointer, other: Pointer, length: int, sign: float) -> None:
    for at in range(length):
        buckets[at] += sign * other[at]


@inline
def _search_family(
    first: int,
    n_nodes: int,
    work: RoundWork,
    frontier: tuple[np.ndarray, ...],
    fit: tuple[Any, ...],
    empty: Bucket,
) -> None:
    """Do phase 2 for a root, or for two siblings: the `n_nodes` nodes from `first` on."""
    (nodes, splits, plans, fills, _), (table, batch, layout, pool, rule) = frontier, fit
    (_, _, columns, values), (draws, _, sums, limits, places, orders) = table, batch
    (max_features, least, min_rows, signs), length = rule, pool.shape[1]
    search, marks = work.search[0], pointer(work.marks)
    search.min_rows = min_rows
    # A child that holds its parent's histogram comes last, once its sibling has been subtracted.
    last = first + n_nodes - 1
    last = select(plans[first, SLOT] >= 0 and plans[first, N_FILLS] == 0, first, last)
    inherited = ahead(pointer(pool), plans[last, SLOT] * length)
    is_inherited = plans[last, SLOT] >= 0 and plans[last, N_FILLS] == 0
    for turn in range(n_nodes):
        index = last if turn == n_nodes - 1 else 2 * first + 1 - last
        node, is_marked = ahead(pointer(nodes), index * N_NODE_FIELDS), plans[index, SLOT] < 0
        is_taken_out = is_inherited and index != last
        if node[SIZE] < least and n_nodes > 1 and not is_taken_out:
            continue
        buckets = ahead(pointer(pool), plans[index, SLOT] * length)
        for part in range(1, plans[index, N_FILLS]):
            other = ahead(pointer(pool), fills[plans[index, FIRST_FILL] + part, RESULT] * length)
            _add_histogram(buckets, other, length, 1.0)
        if is_marked:
            buckets = pointer(work.histogram)
            own_sums = ahead(pointer(sums), 2 * (node[TREE] % len(sums)) * sums.shape[1])
            own_draws = ahead(pointer(draws), node[START])
            fill(buckets, own_draws, node[SIZE], own_sums, layout, work.stage, empty)
            mark(marks, buckets, own_draws, node[SIZE], own_sums, layout, empty)
        totals = ahead(buckets, TOTAL_BUCKET * len(empty))
        node[WEIGHT], node[TOTAL] = np.int64(totals[0]), np.int64(totals[1])
        open_node(search, node, pointer(limits), orders)
        if node[SIZE] >= least:
            search_histogram(
                search,
                (buckets, marks, is_marked),
                pointer(layout.starts),
                pointer(layout.common),
                pointer(columns),
                pointer(signs),
                ahead(pointer(places), node[TREE] * places.shape[1]),
                pointer(orders),
                orders.shape[1],
                max_features,
                work.cuts,
                empty,
            )
        if is_marked:
            whole = select(is_taken_out, inherited, buckets)
            drain(buckets, marks, length // len(empty), whole, empty)
        elif is_taken_out:
            _add_histogram(inherited, buckets, length, -1.0)
        if search.best_rank >= 0 and has_newton_gain(search):
            record_split(search, node, ahead(pointer(splits), index * N_SPLIT_FIELDS))
            plans[index, DECREASE] = bits_of(newton_decrease(search))
            cut = plans[index, CUT] = (search.cut + search.next_cut - 1) >> 1
            if search.next_cut == MISSING_CODE:
                plans[index, CUT], node[THRESHOLD] = MISSING_BIN - 1, HIGHEST_KEY
            elif columns[search.feature, LEVEL_START] >= 0:
                node[THRESHOLD] = cut * 256 + 255
            else:
                node[THRESHOLD] = values[columns[search.feature, VALUE_START] + cut]


@inline
def do_task(
    phase: int,
    number: int,
    family: int,
    work: RoundWork,
    frontier: tuple[np.ndarray, ...],
    fit: tuple[Any, ...],
    empty: Bucket,
) -> None:
    """Do the fill or the move of this number, or search the `family` nodes from it on."""
    (nodes, _, plans, fills, moves), (table, batch, layout, pool, _) = frontier, fit
    draws, spare, sums, _, places, _ = batch
    if phase == FILL:
        tree = nodes[fills[number, NODE], TREE]
        buckets = ahead(pointer(pool), fills[number, RESULT] * pool.shape[1])
        own_sums = ahead(pointer(sums), 2 * (tree % len(sums)) * sums.shape[1])
        own_draws, size = ahead(pointer(draws), fills[number, FIRST_ROW]), fills[number, N_ROWS]
        for at in range(pool.shape[1]):
            buckets[at] = 0.0
        fill(buckets, own_draws, size, own_sums, layout, work.stage, empty)
    elif phase == SEARCH:
        _search_family(number, family, work, frontier, fit, empty)
    else:
        index, start = moves[number, NODE], moves[number, FIRST_ROW]
        is_whole = plans[index, N_MOVES] == 1
        if phase == SORT:
            moves[number, RESULT] = sort_stretch(
                ahead(pointer(draws), start),
                ahead(select(is_whole, pointer(draws), pointer(spare)), start),
                ahead(pointer(spare), start),
                moves[number, N_ROWS],
                nodes[index, TEST],
                plans[index, CUT],
                table,
                ahead(pointer(places), nodes[index, TREE] * places.shape[1]),
            )
        if is_whole == (phase == SORT):
            return_stretch(number, frontier, pointer(draws), pointer(spare))


def _empty_bucket(rule: Rule) -> Bucket:
    return (0.0,) * (2 if rule.min_rows_leaf == 1 else 4)


def pool_bytes(free: int) -> int:
    return min(free // _POOL_SHARE, _MOST_POOL_BYTES)


def space_bytes(table: EncodedTable, rule: Rule, n_draws: int, n_threads: int, free: int) -> int:
    """Estimate the most memory that a `RoundSpace` takes, when `free` bytes are left."""
    columns = table.host_columns
    histogram = 8 * len(_empty_bucket(rule)) * int((columns[:, N_BINS] + 1).sum())
    must_copy = columns[:, HAS_MISSING].any() or (columns[:, CODE_COLUMN] >= 0).any()
    return 8 * n_draws + table.bins.size * int(must_copy) + n_threads * histogram + pool_bytes(free)


class RoundSpace:
    """The layout, pool of histograms and work space that all the rounds of a fit share."""

    def __init__(self, table: EncodedTable, rule: Rule, batch: Batch, free: int) -> None:
        # Trees with a limit on leaves count as being about as deep as balanced ones.
        depth = min(rule.max_depth, (rule.max_leaves or 2**31).bit_length())
        layout = lay_out(table, batch.places.shape[1], depth, may_copy=8 * table.bins.size < free)
        self.table, self.layout, self.empty = table, layout, _empty_bucket(rule)
        n_draws = len(batch.draws)
        length = layout.n_buckets * len(self.empty)
        # With fewer rows, marking a node's buckets costs less than going through them all.
        self.least_kept = layout.n_buckets // (2 * layout.buckets_per_row) + 1
        # The pool may have to be cleared, so it holds no more than the widest frontier can use.
        most = min((len(batch.roots) << min(depth, 12)) + _SPARE_SLOTS, 4096)
        n_slots = min(pool_bytes(free) // (8 * length), 2 * n_draws // self.least_kept + 2, most)
        self.pool = aligned_zeros(n_slots * length).reshape(n_slots, length)
        # One call grows as many depths as surely end in a frontier this wide, or else one depth.
        self.widest = min(free // _BYTES_PER_WIDTH, _WIDEST)
        self.spare = np.empty(n_draws, np.int64)
        self._work: dict[int, RoundWork] = {}

    def work(self, thread: int) -> RoundWork:
        if thread not in self._work:
            self._work[thread] = RoundWork(
                np.zeros(1, NODE_SEARCH),
                make_stage(self.layout, self.empty),
                make_cut_list(len(self.table.bins), self.empty),
                aligned_zeros(self.pool.shape[1]),
                np.zeros(self.layout.n_buckets, np.uint8),
            )
        return self._work[thread]

    def fit_of(self, targets: Targets, rule: Rule, batch: Batch) -> tuple[Any, ...]:
        """Gather what the tasks of one round read, as the `fit` that kernels take."""
        table, orders = self.table, rule.feature_orders
        return (
            (table.bins, table.codes, table.columns, table.values),
            (batch.draws, self.spare, targets.sums, batch.limits, batch.places, orders),
            self.layout,
            self.pool,
            (rule.max_features, rule.least_rows, rule.min_rows_leaf, signs_of(table, rule)),
        )
