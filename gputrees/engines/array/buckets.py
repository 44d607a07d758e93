"""Three ways to put rows into histogram buckets: by bin, by exact value, or by a drawn threshold.

Each takes `features` of shape (width, n_nodes): several features for every node. A *pair* is one
feature of one node, and pairs are numbered in that array's order. A pair's buckets are consecutive:
first that of missing values, and then the others in ascending order.
"""

from collections.abc import Callable
from typing import NamedTuple

from gputrees.core import hashing
from gputrees.core.arrays import (
    Array,
    arange,
    flat,
    full,
    lookup,
    max_by,
    namespace,
    put,
    starts_of,
)
from gputrees.core.keys import MISSING_CODE, floats_of, keys_of
from gputrees.engines.array.rows import Reader, Rows
from gputrees.engines.contract import IS_INTEGER, N_BINS, SEED

MISSING_CUT = -(2**31)


class Buckets(NamedTuple):
    of_rows: Array  # (width, n_rows): each row's bucket, for each feature
    n_buckets: int
    # Given some buckets, it returns each one's pair, and its highest bin or code (or MISSING_CUT).
    describe: Callable[[Array], tuple[Array, Array]]


def _pairs(features: Array) -> Array:
    xp = namespace(features)
    return xp.reshape(arange(features, features.shape[0] * features.shape[1]), features.shape)


def by_bin(reader: Reader, rows: Rows, features: Array) -> Buckets:
    xp = reader.xp
    sizes = flat(reader.field(N_BINS, features)) + 1
    starts = starts_of(sizes)
    buckets = rows.each(xp.reshape(starts[:-1], features.shape))
    buckets += reader.bins(rows, features) + 1  # in uint8, the missing bin wraps round to 0

    def describe(chosen: Array) -> tuple[Array, Array]:
        pairs = lookup(xp.repeat(flat(_pairs(features)), sizes), chosen)
        bins = chosen - lookup(starts + 1, pairs)
        return pairs, xp.where(bins < 0, MISSING_CUT, bins) if reader.has_missing else bins

    return Buckets(buckets, int(starts[-1]), describe)


def numbered(keys: Array) -> tuple[Array, Array]:
    """Number some keys by their rank among the distinct ones, and return those too."""
    xp = namespace(keys)
    order = xp.argsort(keys, stable=True)
    keys = lookup(keys, order)
    is_new = xp.concat([full(keys, 1, True, xp.bool), keys[1:] != keys[:-1]])
    numbers = xp.empty_like(keys)
    put(numbers, order, xp.cumulative_sum(xp.astype(is_new, xp.int64)) - 1)
    return numbers, keys[is_new]


def by_code(reader: Reader, rows: Rows, features: Array) -> Buckets:
    xp = reader.xp
    codes = reader.codes(rows, features)
    if reader.has_missing:
        codes = xp.where(codes == MISSING_CODE, MISSING_CUT, codes)
    buckets, distinct = numbered(flat(rows.each((_pairs(features) << 32) - MISSING_CUT) + codes))

    def describe(chosen: Array) -> tuple[Array, Array]:
        found = lookup(distinct, chosen)
        return found >> 32, (found & 0xFFFFFFFF) + MISSING_CUT

    return Buckets(xp.reshape(buckets, codes.shape), distinct.shape[0], describe)


def drawn_keys(reader: Reader, pairs: Array, codes: Array, features: Array, seeds: Array) -> Array:
    """Draw a key for each pair, uniformly from its lowest value up to just below its highest.

    `pairs` has the pair of each of `codes`. `features` and their nodes' `seeds` are by pair.
    """
    xp, n_pairs = reader.xp, flat(features).shape[0]
    lowest = -max_by(pairs, -codes, n_pairs, -MISSING_CODE)
    highest = max_by(
        pairs, xp.where(codes == MISSING_CODE, -MISSING_CODE, codes), n_pairs, -MISSING_CODE
    )
    low, high = (
        reader.keys(xp.reshape(xp.where(lowest < highest, end, 0), features.shape), features)
        for end in (lowest, highest)
    )
    share = hashing.fraction(hashing.derive(seeds, features + hashing.FIRST_THRESHOLD))
    is_integer = reader.field(IS_INTEGER, features) != 0

    unsigned_low = xp.astype(low, xp.uint64)
    span = xp.astype(xp.astype(high, xp.uint64) - unsigned_low, xp.float64)
    whole = xp.astype(unsigned_low + xp.astype(span * share, xp.uint64), xp.int64)
    ends = [floats_of(xp.where(is_integer | (low == high), 0, end)) for end in (low, high)]
    drawn = xp.where(is_integer, whole, keys_of(ends[0] * (1.0 - share) + ends[1] * share))
    return xp.where((low <= drawn) & (drawn < high), drawn, low)


def draw_thresholds(reader: Reader, rows: Rows, features: Array, codes: Array) -> Array:
    pairs = flat(rows.each(_pairs(features)))
    return drawn_keys(reader, pairs, flat(codes), features, rows.nodes[:, SEED])


def by_draw(reader: Reader, rows: Rows, features: Array) -> Buckets:
    xp = reader.xp
    codes = reader.codes(rows, features)
    thresholds = rows.each(draw_thresholds(reader, rows, features, codes))
    is_above = reader.keys(codes, rows.each(features)) > thresholds
    sides = xp.where(codes == MISSING_CODE, 0, 1 + xp.astype(is_above, xp.int64))
    buckets = rows.each(3 * _pairs(features)) + sides
    count = 3 * features.shape[0] * features.shape[1]

    def describe(chosen: Array) -> tuple[Array, Array]:
        cuts = lookup(max_by(flat(buckets), flat(codes), count, MISSING_CUT), chosen)
        return chosen // 3, xp.astype(xp.where(cuts == MISSING_CODE, MISSING_CUT, cuts), xp.int64)

    return Buckets(buckets, count, describe)
