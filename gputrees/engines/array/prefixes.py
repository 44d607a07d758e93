"""Builds histograms, and from their prefix sums the two sides of every candidate split."""

from typing import NamedTuple

from gputrees.core.arrays import (
    Array,
    arange,
    bit_cast,
    full,
    lookup,
    namespace,
    pick,
    put,
    where_true,
)
from gputrees.core.shard import Shard
from gputrees.engines.array.buckets import MISSING_CUT, Buckets
from gputrees.engines.array.rows import Amounts, Rows, histogram


class Histograms(NamedTuple):
    """The buckets that hold some of their node's weight but not all of it, pair after pair.

    The first axis of the sums runs over the weight, each channel, and the rows if those are
    counted.
    """

    pairs: Array
    cuts: Array
    sums: Array  # (n_sums, n_buckets) int64
    totals: Array  # (n_sums, n_nodes) int64


class Candidates(NamedTuple):
    """Possible splits. Each sends the buckets of its pair up to `last` to the left."""

    node: Array
    pair: Array
    last: Array
    has_missing: Array
    skips_missing: Array  # the bucket of missing values goes right instead
    left: Array  # (n_sums, n_candidates) float64
    right: Array

    def at(self, indices: Array) -> "Candidates":
        return Candidates(*(pick(field, indices) for field in self))


def node_of(pairs: Array, n_nodes: int) -> Array:
    return pairs - pairs // n_nodes * n_nodes  # NumPy's % is several times slower


def _other_sums(buckets: Array, n_buckets: int, amounts: Amounts, count_rows: bool) -> list[Array]:
    sums = [amounts.channel_sums(buckets, n_buckets)]
    if count_rows:
        has_weight = namespace(buckets).minimum(amounts.weights, 1)
        sums.append(histogram(buckets, has_weight, n_buckets)[None, :])
    return sums


def all_sums(buckets: Array, n_buckets: int, amounts: Amounts, count_rows: bool) -> Array:
    """Sum the rows by their buckets, into the (n_sums, n_buckets) that `Histograms` has."""
    weights = histogram(buckets, amounts.weights, n_buckets)[None, :]
    others = _other_sums(buckets, n_buckets, amounts, count_rows)
    return namespace(buckets).concat([weights, *others])


def histograms(
    rows: Rows, buckets: Buckets, amounts: Amounts, count_rows: bool, shard: Shard
) -> Histograms:
    xp, n_nodes = namespace(rows.draws), rows.nodes.shape[0]
    totals = shard.sum(all_sums(rows.owners, n_nodes, amounts, count_rows))

    weights = shard.sum(histogram(buckets.of_rows, amounts.weights, buckets.n_buckets))
    kept = where_true(weights > 0)
    pairs, cuts = buckets.describe(kept)
    own_weights = lookup(weights, kept)
    varying = where_true(own_weights < lookup(totals[0, :], node_of(pairs, n_nodes)))
    if varying.shape[0] < kept.shape[0]:
        kept, pairs, cuts, own_weights = (
            lookup(a, varying) for a in (kept, pairs, cuts, own_weights)
        )
    if amounts.n_channels > 2:
        # To save memory on many channels, renumber the kept buckets from 1, and the rest as 0.
        numbers = xp.zeros_like(weights)
        put(numbers, kept, arange(kept, kept.shape[0]) + 1)
        renumbered = lookup(numbers, buckets.of_rows)
        sums = [s[:, 1:] for s in _other_sums(renumbered, kept.shape[0] + 1, amounts, count_rows)]
    else:
        sums = [
            pick(s, kept)
            for s in _other_sums(buckets.of_rows, buckets.n_buckets, amounts, count_rows)
        ]
    return Histograms(pairs, cuts, xp.concat([own_weights[None, :], *map(shard.sum, sums)]), totals)


def candidates(found: Histograms, may_have_missing: bool) -> Candidates:
    """List every cut between two buckets of a pair, with missing values on either side."""
    xp, pairs = namespace(found.pairs), found.pairs
    is_last = xp.concat([pairs[1:] != pairs[:-1], full(pairs, 1, True, xp.bool)])
    ends = where_true(is_last) + 1
    starts = xp.concat([full(pairs, 1, 0, xp.int64), ends[:-1]])
    last = where_true(~is_last)
    # `last` omits one bucket of each pair, so an element less its index is the number of its pair.
    first = lookup(starts, last - arange(last, last.shape[0]))
    has_missing = skips_missing = full(last, last.shape, False, xp.bool)
    if may_have_missing:
        # Missing values are the first bucket. Skipping it moves each of those cuts one bucket on.
        has_missing = lookup(found.cuts, first) == MISSING_CUT
        plain, moved = where_true(~has_missing | (last > first)), where_true(has_missing)
        both = xp.concat([plain, moved])
        skips_missing = arange(both, both.shape[0]) >= plain.shape[0]
        has_missing = lookup(has_missing, both)
        last, first = (lookup(a, both) + xp.astype(skips_missing, xp.int64) for a in (last, first))

    # A left side is the difference of two points of one running sum over all the buckets. That sum
    # is unsigned, so it may wrap round without harm.
    running = xp.cumulative_sum(bit_cast(found.sums, "uint64"), axis=1, include_initial=True)
    left = pick(running, last + 1)
    left -= pick(running, first)
    left = xp.astype(bit_cast(left, "int64"), xp.float64)
    pair = lookup(pairs, last)
    node = node_of(pair, found.totals.shape[1])
    right = pick(xp.astype(found.totals, xp.float64), node)
    right -= left
    return Candidates(node, pair, last, has_missing, skips_missing, left, right)
