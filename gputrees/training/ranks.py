"""Finds exact weighted quantiles of values that may be spread over workers, without moving them.

The answer's key is then found four bits at a time. Each worker tells how much of its weight lies
below each of fifteen probes, and the sums show between which two probes the goal is reached.
"""

from gputrees.core.arrays import Array, arange, flat, lookup, namespace
from gputrees.core.keys import floats_of, keys_of
from gputrees.core.shard import Shard

_BITS = 4
_HALF = 2 ** (_BITS - 1)


def _count_below(ordered: Array, probes: Array) -> Array:
    """Call `searchsorted` with probes of any shape."""
    xp = namespace(probes)
    return xp.reshape(xp.searchsorted(ordered, flat(probes)), probes.shape)


def least_reaching(
    shard: Shard, values: Array, order: Array, groups: Array, running: Array, goals: Array
) -> Array:
    """Find the least value up to which a group's weight reaches each (n_groups, k) int64 goal.

    `order` sorts this worker's `values` by group, and by value within each. In that order, `groups`
    holds each value's group, and `running` the whole-number weight before it, with the total at its
    end. A goal lies between 1 and its group's weight.
    """
    xp, numbers = namespace(goals), arange(goals, goals.shape[0])
    before = lookup(running, xp.searchsorted(groups, numbers))[:, None]
    if shard.is_whole:
        return lookup(values, lookup(order, _count_below(running, before + goals) - 1))
    # A value's group and its rank among all make one ascending number, so one search serves all.
    keys, stride = keys_of(lookup(values, order)), values.shape[0] + 1
    ordered = xp.sort(keys, stable=False)
    ranks = groups * stride + xp.searchsorted(ordered, keys)
    firsts = (numbers * stride)[:, None, None]
    multiples, middles = arange(goals, 2 * _HALF - 1) + (1 - _HALF), xp.zeros_like(goals)
    for shift in range(64 - _BITS, -1, -_BITS):
        probes = middles[:, :, None] + multiples * 2**shift
        at = _count_below(ranks, firsts + _count_below(ordered, probes))
        is_short = shard.sum(lookup(running, at) - before[:, :, None]) < goals[:, :, None]
        n_short = xp.sum(xp.astype(is_short, xp.int64), axis=2)
        middles = middles + (n_short - _HALF) * 2**shift + 2**shift // 2
    return floats_of(middles)
