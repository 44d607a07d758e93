"""Gathers the rows of some nodes, and reads their bins, codes and targets from the table."""

from typing import NamedTuple

import numpy as np

from gputrees.core.arrays import Array, flat, lookup, namespace, pick, spread, sum_by
from gputrees.core.keys import MISSING_CODE, keys_of_codes
from gputrees.core.trees import LOW_WORD, MISSING_PLACE
from gputrees.engines.contract import (
    CODE_COLUMN,
    HAS_MISSING,
    LEVEL_START,
    MISSING_BIN,
    SIZE,
    START,
    TREE,
    VALUE_START,
    EncodedTable,
    Targets,
)


class Rows(NamedTuple):
    """The rows of several nodes, one node after another."""

    nodes: Array  # (n_nodes, N_NODE_FIELDS)
    owners: Array  # for each row, its index in `nodes`
    positions: Array  # each row's position in the batch's draws
    draws: Array
    numbers: Array  # each row's number in the table

    @staticmethod
    def of(nodes: Array, draws: Array) -> "Rows":
        owners, positions = spread(nodes[:, START], nodes[:, SIZE])
        drawn = lookup(draws, positions)
        return Rows(nodes, owners, positions, drawn, drawn & LOW_WORD)

    def each(self, per_node: Array) -> Array:
        """Repeat (..., n_nodes) values for each of a node's rows, to give (..., n_rows)."""
        if isinstance(per_node, np.ndarray) and len(self.owners) > 8 * len(self.nodes):
            return per_node.repeat(self.nodes[:, SIZE], axis=-1)  # quicker in NumPy, for long runs
        return pick(per_node, self.owners)


class Amounts(NamedTuple):
    """What each row adds to a histogram, as int64."""

    weights: Array  # (n_rows,)
    targets: list[Array]  # (n_rows,) for each channel, unless the channels are classes
    classes: Array | None  # (n_rows,)
    n_channels: int

    @staticmethod
    def of(rows: Rows, targets: Targets) -> "Amounts":
        xp = namespace(rows.draws)
        n_sets, n_rows, width = targets.sums.shape
        at = rows.numbers + rows.each(rows.nodes[:, TREE] * n_rows) if n_sets > 1 else rows.numbers
        sums = xp.astype(lookup(xp.reshape(targets.sums, (-1, width)), at), xp.int64)
        times = rows.draws >> 32
        weights, *channels = (sums[:, column] * times for column in range(width))
        classes = lookup(flat(targets.labels), rows.numbers) if targets.n_classes else None
        return Amounts(weights, channels, classes, targets.n_classes or width - 1)

    def at(self, indices: Array) -> "Amounts":
        classes = None if self.classes is None else lookup(self.classes, indices)
        targets = [lookup(channel, indices) for channel in self.targets]
        return Amounts(lookup(self.weights, indices), targets, classes, self.n_channels)

    def channel_sums(self, buckets: Array, n_buckets: int) -> Array:
        """Sum each channel by the rows' buckets, into (n_channels, n_buckets)."""
        xp = namespace(buckets)
        if self.classes is None:
            return xp.stack([histogram(buckets, channel, n_buckets) for channel in self.targets])
        sums = histogram(
            buckets + self.classes * n_buckets, self.weights, self.n_channels * n_buckets
        )
        return xp.reshape(sums, (self.n_channels, n_buckets))


def histogram(buckets: Array, amounts: Array, n_buckets: int) -> Array:
    """The sum of (n_rows,) `amounts` in each bucket, given the rows' (..., n_rows) buckets."""
    xp = namespace(buckets)
    return sum_by(flat(buckets), flat(xp.broadcast_to(amounts, buckets.shape)), n_buckets)


class Reader:
    """Reads the table for some rows. Given (..., n_nodes) features, it returns (..., n_rows)."""

    def __init__(self, table: EncodedTable, places: Array) -> None:
        self.table, self.places = table, places
        self.xp = namespace(table.bins)
        self.has_categories = bool((table.host_columns[:, LEVEL_START] >= 0).any())
        self.has_missing = self.has_categories or bool(table.host_columns[:, HAS_MISSING].any())
        self.has_codes = bool((table.host_columns[:, CODE_COLUMN] >= 0).any())
        self.all_coded = bool((table.host_columns[:, CODE_COLUMN] >= 0).all())

    def field(self, field: int, features: Array) -> Array:
        return lookup(flat(self.table.columns), features * self.table.columns.shape[1] + field)

    def _stored_bins(self, rows: Rows, features: Array) -> Array:
        at = rows.each(features * self.table.bins.shape[1])
        at += rows.numbers
        return lookup(flat(self.table.bins), at)

    def stored_codes(self, rows: Rows, features: Array) -> Array:
        """Return the rows' int32 codes, where a category's code is its level."""
        xp, codes = self.xp, self.table.codes
        columns = self.field(CODE_COLUMN, features)
        if codes.shape[1]:
            at = rows.each(xp.maximum(columns, 0))
            at += rows.numbers * codes.shape[1]
            coded = lookup(flat(codes), at)
            if self.all_coded:
                return coded
        bins = xp.astype(self._stored_bins(rows, features), xp.int32)
        if self.has_missing:
            bins = xp.where(bins == MISSING_BIN, MISSING_CODE, bins)
        return xp.where(rows.each(columns >= 0), coded, bins) if codes.shape[1] else bins

    def codes(self, rows: Rows, features: Array) -> Array:
        """Return the rows' int32 codes, where a category's code is its place in the tree."""
        xp, codes = self.xp, self.stored_codes(rows, features)
        if not self.has_categories:
            return codes
        starts = self.field(LEVEL_START, features)
        is_level = rows.each(starts >= 0) & (codes != MISSING_CODE)
        at = rows.each(starts + rows.nodes[:, TREE] * self.places.shape[1]) + codes
        places = xp.astype(lookup(flat(self.places), xp.where(is_level, at, 0)), xp.int32)
        return xp.where(is_level, xp.where(places == MISSING_PLACE, MISSING_CODE, places), codes)

    def bins(self, rows: Rows, features: Array) -> Array:
        """Return the rows' uint8 bins, where a category's bin follows from its place."""
        xp, bins = self.xp, self._stored_bins(rows, features)
        if not self.has_categories:
            return bins
        placed = xp.astype(xp.minimum(self.codes(rows, features) >> 8, MISSING_BIN), xp.uint8)
        return xp.where(rows.each(self.field(LEVEL_START, features) >= 0), placed, bins)

    def keys(self, codes: Array, features: Array) -> Array:
        """The key of each code of each feature. Where a code is missing its key is unspecified."""
        xp, values = self.xp, self.table.values
        starts = self.field(VALUE_START, features)
        wide = xp.astype(codes, xp.int64)
        listed = lookup(values, xp.minimum(xp.maximum(starts + wide, 0), values.shape[0] - 1))
        keys = xp.where(starts >= 0, listed, keys_of_codes(codes))
        return xp.where(self.field(LEVEL_START, features) >= 0, wide, keys)
