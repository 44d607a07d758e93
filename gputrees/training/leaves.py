"""Computes what a forest's leaves hold: class weights, or means and an impurity."""

from typing import NamedTuple

from gputrees.core.arithmetic import exponent_above, log, power_of_two
from gputrees.core.arrays import (
    Array,
    arange,
    flat,
    full,
    lookup,
    max_by,
    namespace,
    put,
    runs,
    spread,
    starts_of,
    sum_by,
    where_true,
)
from gputrees.core.keys import floats_of
from gputrees.core.trees import LOW_WORD
from gputrees.engines.contract import POISSON, Targets
from gputrees.training.assembly import Leaves

_CHUNK_SIZE = 2**22


class LeafRows(NamedTuple):
    """The leaves of a grown batch, and where their rows are."""

    draws: Array
    starts: Array
    sizes: Array
    weights: Array  # float64
    sets: Array | None  # each leaf's set of `Targets.sums`, if there are several
    mixed: Array  # the leaves that are not known to be pure

    def first_labels(self, targets: Targets) -> Array:
        return lookup(targets.labels, lookup(self.draws, self.starts) & LOW_WORD)

    def rows(self, leaves: Array, targets: Targets) -> tuple[Array, Array, Array]:
        """List the rows of these leaves: each one's index in `leaves`, labels and weight."""
        xp = namespace(leaves)
        sizes = xp.astype(lookup(self.sizes, leaves), xp.int64)
        owners, positions = spread(lookup(self.starts, leaves), sizes)
        draws = lookup(self.draws, positions)
        at = rows = draws & LOW_WORD
        _, n_rows, width = targets.sums.shape
        if self.sets is not None:
            at = rows + lookup(lookup(self.sets, leaves) * n_rows, owners)
        weights = lookup(flat(targets.sums), at * width) * xp.astype(draws >> 32, xp.float64)
        return owners, lookup(targets.labels, rows), weights


def class_weights(leaves: LeafRows, targets: Targets, classes: Array) -> Leaves:
    """The weight of each class that each leaf holds. `classes` gives each label's column.

    Several label columns share a row's weight equally.
    """
    xp, n_classes, width = namespace(leaves.draws), classes.shape[0], targets.labels.shape[1]
    sizes = full(classes, leaves.sizes.shape, width, xp.int64)
    labels, weights = flat(leaves.first_labels(targets)), leaves.weights
    if width > 1:
        weights = xp.repeat(weights / width, width)
    mixed_labels, mixed_weights = [], []
    for run in runs(lookup(leaves.sizes, leaves.mixed) + n_classes, _CHUNK_SIZE // width):
        some = leaves.mixed[run]
        owners, row_labels, row_weights = leaves.rows(some, targets)
        if width > 1:
            row_weights = xp.repeat(row_weights / width, width)
        buckets = flat((owners * n_classes)[:, None] + row_labels)
        dense = sum_by(buckets, row_weights, some.shape[0] * n_classes)
        held = where_true(dense > 0.0)
        put(sizes, some, sum_by(held // n_classes, xp.ones_like(held), some.shape[0]))
        mixed_labels.append(held % n_classes)
        mixed_weights.append(lookup(dense, held))
    if mixed_labels:
        times = sizes
        if width > 1:  # A mixed leaf's first entry makes room for those that it gains.
            times = full(sizes, (sizes.shape[0], width), 1, xp.int64)
            times[:, 0] += sizes - width
        labels, weights = xp.repeat(labels, flat(times)), xp.repeat(weights, flat(times))
        _, entries = spread(lookup(starts_of(sizes), leaves.mixed), lookup(sizes, leaves.mixed))
        put(labels, entries, xp.concat(mixed_labels))
        put(weights, entries, xp.concat(mixed_weights))
    nothing = full(classes, 0, 0.0, xp.float64)
    return Leaves(xp.astype(sizes, xp.uint16), lookup(classes, labels), weights, nothing, nothing)


def _sums(owners: Array, terms: Array, n_terms: Array) -> Array:
    """Sum each owner's terms in a fixed point of its own, so an outlier harms no other leaf."""
    xp, n_owners = namespace(terms), n_terms.shape[0]
    exponents = xp.astype(exponent_above(xp.abs(terms)), xp.int32)
    largest = xp.astype(max_by(owners, exponents, n_owners, -900), xp.int64)
    units = power_of_two(largest + exponent_above(xp.astype(n_terms, xp.float64)) - 62)
    whole = xp.astype(xp.round(terms / lookup(units, owners)), xp.int64)
    return xp.astype(sum_by(owners, whole, n_owners), xp.float64) * units


def _half_deviances(y: Array, means: Array) -> Array:
    """Return each row's half Poisson deviance. `abs` and `maximum` guard against rounding."""
    xp = namespace(y)
    return xp.maximum(y * (log(y) - log(xp.abs(means))) - (y - means), 0.0)


def means(leaves: LeafRows, targets: Targets, criterion: int) -> Leaves:
    """Each leaf's weighted mean of each target, and their mean impurity."""
    xp = namespace(leaves.draws)
    values = floats_of(leaves.first_labels(targets))
    n_leaves, n_outputs = values.shape
    impurities = full(values, n_leaves, 0.0, xp.float64)
    for run in runs(lookup(leaves.sizes, leaves.mixed) * n_outputs, _CHUNK_SIZE):
        some = leaves.mixed[run]
        owners, labels, weights = leaves.rows(some, targets)
        shares = weights / lookup(lookup(leaves.weights, some), owners)
        sizes, centres = lookup(leaves.sizes, some), lookup(values, some)
        # Measured from the leaf's first row, so that equal targets give exactly that target.
        offsets = floats_of(labels) - lookup(centres, owners)
        impurity = 0.0
        for output in range(n_outputs):
            shift = _sums(owners, shares * offsets[:, output], sizes)
            centres[:, output] += shift
            if criterion == POISSON:
                y = floats_of(labels)[:, output]
                losses = _half_deviances(y, lookup(centres[:, output], owners))
            else:
                errors = offsets[:, output] - lookup(shift, owners)
                losses = errors * errors
            impurity = impurity + _sums(owners, shares * losses, sizes) / n_outputs
        put(values, some, centres)
        put(impurities, some, impurity)
    columns = xp.tile(xp.astype(arange(values, n_outputs), xp.uint16), (n_leaves,))
    sizes = full(values, n_leaves, n_outputs, xp.uint16)
    return Leaves(sizes, columns, flat(values), leaves.weights, impurities)
