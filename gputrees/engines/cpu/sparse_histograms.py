"""Searches the nodes of a boosting round on a sparse table, from histograms of the stored cells.

`sparse_layout.py` numbers the buckets. A bit marks each that is filled, so a small node visits only
those.

A task takes two siblings through one part of the features. A tree may *hold* one histogram between
depths. The larger child inherits it, less its sibling's sums. That suits sparse data, where most
splits take only a few rows away from one large node.
"""

from typing import Any

import numpy as np

from gputrees.core.trees import LOW_WORD
from gputrees.engines.contract import (
    BINS_ONLY,
    MISSING_BIN,
    N_NODE_FIELDS,
    SIZE,
    START,
    THRESHOLD,
    TREE,
    StoredCells,
)
from gputrees.engines.cpu.gains import (
    Prefixes,
    has_newton_gain,
    newton_decrease,
    offer_prefixes,
    open_node,
    rank_of,
    squared_gap,
)
from gputrees.engines.cpu.native import (
    Pointer,
    Record,
    ahead,
    compile_apart,
    highest_bit,
    inline,
    keep_loops_plain,
    kernel,
    lowest_bit,
    pointer,
    routine,
    select,
)
from gputrees.engines.cpu.partition import LEFT_SIZE, record_split
from gputrees.engines.cpu.rows import Rows
from gputrees.engines.cpu.sparse_cells import (
    Lists,
    cells_in,
    lists_in,
    order_of,
    partition_by_cells,
    position_of,
)
from gputrees.engines.cpu.sparse_layout import WORD_BITS, Parts
from gputrees.engines.cpu.sparse_search import sparse_rows_of
from gputrees.engines.cpu.thread_pool import claim, claim_next
from gputrees.engines.cpu.vectors import add_to_bucket, load, quad, store
from gputrees.engines.cpu.work_space import WorkSpace, scratch_in

BUCKET_FLOATS = 4  # its weight, its total, its rows that have weight, and their absolute total
_RUN = 8  # buckets whose cuts a large node tries to rule out together
_ROUNDING = 2.0**-40  # a margin, so that no rounding error hides a cut that ties with the best


@routine
def _fill(rows: Rows, part: Parts, buckets: Pointer, marks: Pointer, is_large: bool) -> None:
    """Add the rows to a histogram. Mark their buckets, unless all are marked for a large node."""
    compile_apart()
    keep_loops_plain()
    for i in range(rows.size):
        bounds, weight = ahead(part.row_starts, rows.draws[i] & LOW_WORD), rows.amounts[2 * i]
        added = weight, rows.amounts[2 * i + 1], 1.0, abs(rows.amounts[2 * i + 1])
        for at in range(bounds[0], select(weight > 0.0, bounds[1], 0)):
            bucket = np.int64(part.listed[at])
            add_to_bucket(ahead(buckets, BUCKET_FLOATS * bucket), added)
            if not is_large:
                marks[bucket >> 6] |= 1 << (bucket & 63)


@routine
def _offer_feature(
    search: Record,
    prefixes: Prefixes,
    own: tuple[Pointer, Pointer, int],
    stored: tuple[float, float, float],
    feature: int,
    about: tuple[Any, ...],
) -> None:
    """Offer all the cuts of one feature.

    `own` gives its buckets, their bins and their number. `stored` is their rows, weight and total.
    """
    compile_apart()
    keep_loops_plain()
    (buckets, bins, n_buckets), (order, max_features, zero_bins, signs) = own, about
    position, group = position_of(search, order, feature), order.length
    if search.best_rank >= 0:  # Find where the group of features starts that has the best split.
        group = search.best_rank // rank_of(1) // max_features * max_features
    if position >= min(group + max_features, order.length):
        return
    search.missing_rows, search.missing_weight, search.missing_total = 0, 0.0, 0.0
    if bins[n_buckets - 1] == MISSING_BIN:
        n_buckets -= 1
        sums = ahead(buckets, BUCKET_FLOATS * n_buckets)
        search.missing_weight, search.missing_total, search.missing_rows = sums[0], sums[1], sums[2]
    zero_at = 0
    while zero_at < n_buckets and bins[zero_at] < zero_bins[feature]:
        zero_at += 1
    n_prefixes, count, weight, total = 0, 0.0, 0.0, 0.0
    for at in range(n_buckets + 1):
        added = search.n_rows - stored[0], search.weight - stored[1], search.total - stored[2]
        prefixes.bins[n_prefixes] = zero_bins[feature]
        if at != zero_at:
            sums = ahead(buckets, BUCKET_FLOATS * (at - (at > zero_at)))
            added, prefixes.bins[n_prefixes] = (
                (sums[2], sums[0], sums[1]),
                bins[at - (at > zero_at)],
            )
        count, weight, total = count + added[0], weight + added[1], total + added[2]
        prefixes.rows[n_prefixes] = count
        prefixes.weights[n_prefixes], prefixes.totals[n_prefixes] = weight, total
        n_prefixes += added[0] > 0.0
    if n_prefixes and prefixes.weights[0] < search.weight:
        gain, rank = search.gain, search.best_rank
        search.rank, search.sign = rank_of(position), signs[feature]
        search.gain = select(position < group, -np.inf, gain)  # Any split of an earlier group wins.
        offer_prefixes(search, prefixes, n_prefixes)
        if search.best_rank == rank:
            search.gain = gain
        else:
            search.feature, search.by_bin = feature, 1


@inline
def _last_marked(marks: Pointer, word: int, mask: int) -> tuple[int, int, int]:
    """Take the highest bucket out of `mask`, which is the rest of this word, or a lower word.

    Returns that bucket or -1, and the new word and mask.
    """
    while mask == 0:
        if word == 0:
            return -1, 0, 0
        word -= 1
        mask = marks[word]
    bit = highest_bit(mask)
    return WORD_BITS * word + bit, word, mask ^ (1 << bit)


@inline
def _sum_run(buckets: Pointer, out: Pointer) -> tuple[float, float, float, float]:
    first = (load(buckets, 0) + load(buckets, 4)) + (load(buckets, 8) + load(buckets, 12))
    second = (load(buckets, 16) + load(buckets, 20)) + (load(buckets, 24) + load(buckets, 28))
    store(out, 0, first + second)
    return out[0], out[1], out[2], out[3]


@inline
def _cannot_reach(
    search: Record, weight: float, total: float, run: tuple[float, ...], bar: float
) -> bool:
    """Whether a side of this weight and total gains under `bar`, with any part of a run added.

    Half of the run gives a gap in the middle, from which no other part's lies further than half
    the run's weight and absolute total can move it. The product of weights is least at an end.
    """
    both, low = search.weight + 2.0 * search.l2, weight + search.l2
    of_side, of_node = (total + 0.5 * run[1]) * both, search.total * (low + 0.5 * run[0])
    reach = 0.5 * (run[3] * both + abs(search.total) * run[0])
    gap = abs(of_side - of_node) + reach + _ROUNDING * (abs(of_side) + abs(of_node) + reach)
    rest = (search.weight - weight) + search.l2
    weights = min(low * rest, (low + run[0]) * ((search.weight - weight - run[0]) + search.l2))
    return gap * gap < bar * weights


@routine
def _scan(
    search: Record,
    prefixes: Prefixes,
    part: Parts,
    histogram: tuple[Pointer, Pointer, int],
    is_large: bool,
    about: tuple[Any, ...],
) -> None:
    """Search the marked buckets of one part.

    Most features have only values above zero. Their running sums from the top are the right sides
    of all their cuts, so a test with no division tells whether any could match the best so far.
    """
    compile_apart()
    keep_loops_plain()
    (buckets, marks, n_words), (_, max_features, zero_bins, _) = histogram, about
    node_weight, node_total, l2, least = search.weight, search.total, search.l2, search.min_rows
    bucket, word, mask = _last_marked(marks, n_words, 0)
    bar = -1.0
    while bucket >= 0:
        feature, top, bottom = part.features[bucket], bucket, bucket
        count, weight, total, may_win = 0.0, 0.0, 0.0, False
        while bucket >= 0 and part.features[bucket] == feature:
            if is_large and ~bucket % _RUN == 0 and part.features[bucket + 1 - _RUN] == feature:
                run = _sum_run(ahead(buckets, BUCKET_FLOATS * (bucket + 1 - _RUN)), prefixes.gains)
                if count + run[2] < least or _cannot_reach(search, weight, total, run, bar):
                    count, weight, total = count + run[2], weight + run[0], total + run[1]
                    bucket, bottom = bucket - _RUN, bucket + 1 - _RUN
                    continue
            sums, bottom = ahead(buckets, BUCKET_FLOATS * bucket), bucket
            count, weight, total = count + sums[2], weight + sums[0], total + sums[1]
            right, left = weight + l2, (node_weight - weight) + l2
            squared = squared_gap(total, node_total, right, left)
            may_win |= (squared >= bar * (left * right)) & (count >= least)
            if is_large:
                bucket -= 1
            else:
                bucket, word, mask = _last_marked(marks, word, mask)
        if count >= least and (
            may_win or part.bins[top] == MISSING_BIN or part.bins[bottom] < zero_bins[feature]
        ):
            own = ahead(buckets, BUCKET_FLOATS * bottom), ahead(part.bins, bottom), top + 1 - bottom
            stored = count, weight, total
            _offer_feature(search, prefixes, own, stored, np.int64(feature), about)
            if 0 <= search.best_rank < rank_of(max_features) and not search.has_own_gain:
                bar = search.gain * (1.0 - _ROUNDING)


@routine
def _empty(histogram: tuple[Pointer, Pointer, int], held: Pointer, subtracts: bool) -> None:
    """Set the marked buckets to zero. If it `subtracts`, first take them from those of `held`."""
    compile_apart()
    keep_loops_plain()
    buckets, marks, n_words = histogram
    for word in range(n_words):
        mask = marks[word]
        while mask:
            at = BUCKET_FLOATS * (WORD_BITS * word + lowest_bit(mask))
            mask &= mask - 1
            if subtracts:
                store(held, at, load(held, at) - load(buckets, at))
            store(buckets, at, quad(0.0))


@inline
def _range_of(start: int, size: int) -> int:
    return start << 32 | size


@kernel
def search_parts(
    board: np.ndarray,
    work: WorkSpace,
    own: tuple[np.ndarray, np.ndarray],
    frontier: tuple[np.ndarray, np.ndarray, bool],
    fit: tuple[Any, ...],
    space: tuple[Any, ...],
) -> int:
    """Find each node's best split in each part, and leave it in the (n_nodes, n_parts) `searches`.

    The nodes are roots, or else pairs of siblings. `own` is the thread's empty histogram, and its
    marks. `holders[:, tree]` is the range of rows whose histogram the tree has in `held`, before
    this call and after it.
    """
    keep_loops_plain()
    (nodes, searches, are_roots), (parts, held, holders, inverse, zero_bins) = frontier, space
    _, (_, _, limits, _, _, _, orders), (_, max_features, least_rows, _, signs) = fit
    prefixes, n_parts, n_ordered = scratch_in(work).prefixes, searches.shape[1], orders.shape[1]
    # From this size on, a node fills about half of the buckets.
    large_size = len(parts.features) * parts.row_starts.shape[1] // (2 * len(parts.listed) + 1)
    task = claim(pointer(board))
    while task >= 0:
        number, index = task % n_parts, task // n_parts << (not are_roots)
        first, n_buckets = parts.firsts[number], parts.firsts[number + 1] - parts.firsts[number]
        part = Parts(
            first,
            ahead(pointer(parts.features), first),
            ahead(pointer(parts.bins), first),
            ahead(pointer(parts.row_starts), number * parts.row_starts.shape[1]),
            pointer(parts.listed),
        )
        sibling, tree = index + (not are_roots), nodes[index, TREE]
        larger = select(nodes[sibling, SIZE] > nodes[index, SIZE], sibling, index)
        parent = _range_of(nodes[index, START], nodes[index, SIZE] + nodes[sibling, SIZE])
        holds = tree < len(held) and nodes[larger, SIZE] >= max(least_rows, large_size)
        holds = holds and (are_roots or holders[0, tree] == parent)
        kept = ahead(pointer(held), tree * holds * held.shape[1] + BUCKET_FLOATS * first)
        if holds:
            holders[1, tree] = _range_of(nodes[larger, START], nodes[larger, SIZE])
            for at in range(n_buckets * are_roots):
                store(kept, BUCKET_FLOATS * at, quad(0.0))
        # The smaller sibling, if there is one, comes before the larger.
        for turn in range(np.int64(are_roots), 2):
            at = select(turn == 1, larger, index + sibling - larger)
            node, search = ahead(pointer(nodes), at * N_NODE_FIELDS), searches[at, number]
            rows, is_held = sparse_rows_of(node, fit), holds and turn == 1
            if rows.size < least_rows and not holds:
                continue
            open_node(search, node, pointer(limits), orders)
            n_rows = 0
            for i in range(rows.size):
                n_rows += rows.amounts[2 * i] > 0.0
            search.n_rows, is_large = n_rows, rows.size >= large_size
            buckets, marks = select(is_held, kept, pointer(own[0])), pointer(own[1])
            histogram = buckets, marks, n_buckets // WORD_BITS
            for word in range(histogram[2]):
                marks[word] = select(is_large, -1, 0)
            if are_roots or not is_held:
                _fill(rows, part, buckets, marks, is_large)
            if rows.size >= least_rows:
                order = order_of(search, inverse, n_ordered)
                about = order, max_features, pointer(zero_bins), pointer(signs)
                _scan(search, prefixes, part, histogram, is_large, about)
            if not is_held:
                _empty(histogram, kept, holds)
        task = claim_next(pointer(board))
    return task


@inline
def _standing(search: Record, max_features: int) -> tuple[int, float, float, int]:
    """Of two parts' best splits, the one for which this is higher wins."""
    group = search.best_rank // rank_of(1) // max_features
    return -group, search.gain, search.balance, -search.best_rank


@kernel
def choose_best(
    nodes: np.ndarray, searches: np.ndarray, rule: tuple[int, int], decreases: np.ndarray
) -> None:
    """Put the best of each node's searches first, and write its decrease if the node takes it."""
    max_features, least_rows = rule
    for index in range(len(nodes)):
        best = searches[index, 0]
        for number in range(1, searches.shape[1]):
            other = searches[index, number]
            if other.best_rank >= 0 and (
                best.best_rank < 0 or _standing(other, max_features) > _standing(best, max_features)
            ):
                searches[index, 0] = other
        if nodes[index, SIZE] >= least_rows and best.best_rank >= 0 and has_newton_gain(best):
            decreases[index] = newton_decrease(best)


@kernel
def apply_splits(
    board: np.ndarray,
    work: WorkSpace,
    own_lists: Lists,
    frontier: tuple[np.ndarray, ...],
    fit: tuple[Any, ...],
    stored: StoredCells,
) -> int:
    """Write each search's split into its node, and move the rows, unless its decrease is -inf."""
    nodes, searches, decreases, splits = frontier
    scratch, cells, lists = scratch_in(work), cells_in(stored), lists_in(own_lists)
    task = claim(pointer(board))
    while task >= 0:
        if decreases[task] > -np.inf:
            node, split = pointer(nodes[task]), pointer(splits[task])
            record_split(searches[task], node, split)
            split[LEFT_SIZE], node[THRESHOLD] = partition_by_cells(
                searches[task], sparse_rows_of(node, fit), scratch, cells, lists, BINS_ONLY
            )
        task = claim_next(pointer(board))
    return task
