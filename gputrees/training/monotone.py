"""Clips leaves, so that a grown tree only rises or only falls with each feature that has a sign.

Engines refuse a split whose two sides are in the wrong order, but a leaf further down can still
overtake one on the other side. So the midpoint of the two sides bounds every leaf under them: with
sides of 2 and 6 on a rising feature, the left leaves are held to at most 4, and the right to at
least 4. Values are only compared with bounds, so no rounding can undo the order.
"""

from itertools import accumulate, pairwise

from gputrees.core.arithmetic import exponent_above, power_of_two
from gputrees.core.arrays import (
    Array,
    arange,
    flat,
    full,
    lookup,
    namespace,
    put,
    starts_of,
    sum_by,
    where_true,
)
from gputrees.core.keys import HIGHEST_KEY
from gputrees.engines.contract import CHILD, TEST, THRESHOLD, WEIGHT
from gputrees.training.assembly import Leaves, Skeleton
from gputrees.training.links import Link

# Some nodes of one depth, and their (2, n) children. A leaf among them is both of its own children.
Family = tuple[Array, Array]

# A class's weight is its share times the leaf's weight. With these bits each, the product is exact.
_SHARE_BITS, _WEIGHT_BITS = 26, 27
_TREE_BITS = 62 - _SHARE_BITS  # the bits of a whole tree's weight, before it is multiplied
# `exp` may put two neighbouring floats in the wrong order, but never two that are this far apart.
_STEP_GRID = 2.0**-40


def _signs_of_splits(tests: Array, thresholds: Array, signs: Array) -> Array:
    """Return each node's constraint: 0 at a leaf, or a split of present values from missing."""
    xp = namespace(tests)
    features = xp.astype(xp.maximum(tests, 0) >> 1, xp.int64)
    return xp.where((tests >= 0) & (thresholds != HIGHEST_KEY), lookup(signs, features), 0)


def _clipped(values: Array, weights: Array, signs: Array, families: list[Family]) -> Array:
    """Return each node's value, clipped to the bounds that the splits above it set.

    The arrays have an element for each node. In `values`, a split's is overwritten by the mean of
    its leaves.
    """
    xp = namespace(values)
    for parents, children in reversed(families):
        sides = lookup(values, children)
        share = lookup(weights, children[1, :]) / xp.maximum(lookup(weights, parents), 1.0)
        put(values, parents, sides[0, :] + (sides[1, :] - sides[0, :]) * share)
    lows, highs = xp.full_like(values, -xp.inf), xp.full_like(values, xp.inf)
    sides_signs = xp.stack([-signs, signs], axis=1)
    for parents, children in families:
        low, high = lookup(lows, parents), lookup(highs, parents)
        sides = xp.minimum(xp.maximum(lookup(values, children), low), high)
        middle, above = (sides[0, :] + sides[1, :]) * 0.5, lookup(sides_signs, parents).T
        put(lows, flat(children), flat(xp.where(above > 0, middle, low)))
        put(highs, flat(children), flat(xp.where(above < 0, middle, high)))
    return xp.minimum(xp.maximum(values, lows), highs)


def on_linked_grid(steps: Array) -> Array:
    """Round steps so that a link keeps the order of their sums."""
    return namespace(steps).round(steps / _STEP_GRID) * _STEP_GRID


def clipped_steps(nodes: Array, sizes: list[int], steps: Array, signs: Array, link: Link) -> Array:
    """Clip the steps of a round whose frontiers have these sizes. It never waits for a GPU."""
    xp, numbers, families = namespace(nodes), arange(nodes, nodes.shape[0]), []
    for start, stop in pairwise(accumulate(sizes[:-1], initial=0)):
        own, lefts = numbers[start:stop], nodes[start:stop, CHILD] + stop
        children = xp.where(nodes[start:stop, TEST] >= 0, xp.stack([lefts, lefts + 1]), own)
        families.append((own, children))
    signs = _signs_of_splits(nodes[:, TEST], nodes[:, THRESHOLD], signs)
    steps = _clipped(steps, xp.astype(nodes[:, WEIGHT], xp.float64), signs, families)
    if link is not Link.IDENTITY:
        steps = on_linked_grid(steps)
    return steps + 0.0  # Devices differ on which of two zeros is the larger.


def _clipped_leaves(skeleton: Skeleton, of_leaves: Array, signs: Array) -> Array:
    xp, tests = namespace(of_leaves), skeleton.tests
    splits, leaves = where_true(tests >= 0), where_true(tests < 0)
    n_splits, n_nodes = skeleton.tree_sizes // 2, tests.shape[0]
    lefts, split_signs = (full(tests, n_nodes, 0, xp.int64) for _ in range(2))
    # Before the left child of split k come one root for each tree so far, and 2k children.
    n_roots = xp.repeat(arange(tests, n_splits.shape[0]) + 1, n_splits)
    put(lefts, splits, n_roots + 2 * arange(tests, splits.shape[0]))
    put(split_signs, splits, _signs_of_splits(lookup(tests, splits), skeleton.thresholds, signs))

    nodes, families = starts_of(skeleton.tree_sizes)[:-1], []
    while (parents := nodes[lookup(tests, nodes) >= 0]).shape[0]:
        families.append((parents, lookup(lefts, parents) + arange(tests, 2)[:, None]))
        nodes = flat(families[-1][1].T)
    values, weights = (full(tests, n_nodes, 0.0, xp.float64) for _ in range(2))
    put(values, leaves, of_leaves)
    put(weights, leaves, skeleton.leaf_weights)
    for parents, children in reversed(families):
        put(weights, parents, xp.sum(lookup(weights, children), axis=0))
    return lookup(_clipped(values, weights, split_signs, families), leaves) + 0.0


def clipped_means(skeleton: Skeleton, leaves: Leaves, signs: Array) -> Leaves:
    """Clip the leaves of regression trees that have one target."""
    return leaves._replace(values=_clipped_leaves(skeleton, leaves.values, signs))


def clipped_classes(skeleton: Skeleton, leaves: Leaves, signs: Array) -> tuple[Leaves, Array]:
    """Clip the leaves of two-class trees. Also return each tree's new unit of weight.

    Leaves of any weight must give the very same share at a bound, and their class weights must be
    whole. So shares are rounded to a grid, and weights are scaled up until it divides them.
    """
    xp, weights, trees = namespace(signs), skeleton.leaf_weights, skeleton.leaf_trees()
    owners = xp.repeat(arange(weights, weights.shape[0]), xp.astype(leaves.sizes, xp.int64))
    seconds = leaves.values * xp.astype(leaves.columns, xp.float64)
    shares = _clipped_leaves(skeleton, sum_by(owners, seconds, weights.shape[0]) / weights, signs)
    shares = xp.round(shares * 2.0**_SHARE_BITS)

    totals = sum_by(trees, weights, skeleton.tree_sizes.shape[0])
    units = power_of_two(xp.maximum(exponent_above(totals) - _TREE_BITS, 0))
    weights = xp.maximum(weights / lookup(units, trees), 1.0)
    grains = power_of_two(xp.maximum(exponent_above(weights) - _WEIGHT_BITS, 0))
    weights = xp.round(weights / grains) * grains

    both = flat(xp.stack([2.0**_SHARE_BITS - shares, shares], axis=1) * weights[:, None])
    held, is_held = where_true(both > 0.0), xp.astype(both > 0.0, xp.uint16)
    leaves = leaves._replace(
        sizes=is_held[::2] + is_held[1::2],
        columns=xp.astype(held & 1, xp.uint16),
        values=lookup(both, held),
    )
    return leaves, units / 2.0**_SHARE_BITS
