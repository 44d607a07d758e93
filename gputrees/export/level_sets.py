"""Turns splits on an order of levels into the sets of levels that other formats list."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gputrees.core.arrays import runs, spread, starts_of
from gputrees.core.keys import HIGHEST_KEY, MISSING_KEY
from gputrees.core.trees import LOW_WORD
from gputrees.export.ensemble import Ensemble
from gputrees.model.tree_view import level_keys

_CHUNK_LEVELS = 2**20


class Lists(NamedTuple):
    """Holds a list of ascending level codes for each of some splits."""

    starts: np.ndarray
    codes: np.ndarray  # uint32


def _orders(ensemble: Ensemble, splits: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield, for each order of levels, which of the `splits` use it and each level's key in it."""
    fit, trees, features = ensemble.fit, ensemble.trees, ensemble.features[splits]
    # Each tree has its own places, and all share a statistic.
    owners = ensemble.owners[splits] * (trees.level_starts[features] >= 0)
    order = np.lexsort((features, owners))
    firsts = np.flatnonzero(np.diff((owners * len(fit.features) + features)[order], prepend=-1))
    for at in np.split(order, firsts)[1:]:
        yield at, level_keys(fit, int(owners[at[0]]), int(features[at[0]]))


class LevelSets:
    """Finds the levels that reach each side of each category split. No others need listing.

    With the levels sorted as a split sees them, a side is one run of them. The side that takes
    missing values has a second run: the levels that count as missing.
    """

    def __init__(self, ensemble: Ensemble, chosen: np.ndarray | None = None) -> None:
        self.splits = splits = np.flatnonzero(ensemble.on_category if chosen is None else chosen)
        reach = ensemble.reach(splits)
        keys = np.stack([reach.low, ensemble.keys[splits], reach.high], axis=1)
        keys = np.hstack([keys, np.tile([HIGHEST_KEY, MISSING_KEY], (len(splits), 1))])
        bounds, orders, n_listed = np.empty_like(keys), [np.zeros(0, np.int64)], 0
        for at, of_levels in _orders(ensemble, splits):
            orders.append(np.argsort(of_levels, kind="stable"))
            bounds[at] = n_listed + of_levels[orders[-1]].searchsorted(keys[at], "right")
            n_listed += len(of_levels)
        self._codes = np.concatenate(orders)

        low, middle, high, unseen, end = bounds.T
        high = np.maximum(low, high)
        middle, n_unseen = middle.clip(low, high), (end - unseen) * reach.missing
        n_unseen_left = n_unseen * ensemble.missing_go_left[splits]
        # Both are (n_splits, side, run).
        self._starts = np.stack([low, unseen, middle, unseen], axis=1).reshape(-1, 2, 2)
        sizes = [middle - low, n_unseen_left, high - middle, n_unseen - n_unseen_left]
        self._sizes = np.stack(sizes, axis=1).reshape(-1, 2, 2)
        self.sizes = self._sizes.sum(axis=2)
        self.smaller_sides = self.sizes.argmin(axis=1)  # 0 for left

    def lists(self, at: np.ndarray, sides: np.ndarray | int) -> Lists:
        """List the levels on these sides of `splits[at]`."""
        firsts, sizes = self._starts[at, sides], self._sizes[at, sides]
        starts = starts_of(sizes.sum(axis=1))
        codes = np.empty(starts[-1], np.uint32)
        for chunk in runs(np.diff(starts), _CHUNK_LEVELS) if len(at) else ():
            owners, positions = spread(firsts[chunk].ravel(), sizes[chunk].ravel())
            ordered = np.sort(owners // 2 << 32 | self._codes[positions])
            codes[starts[chunk.start] : starts[chunk.stop]] = ordered & LOW_WORD
        return Lists(starts, codes)

    def code_ranges(self, at: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
        """Find the lowest and highest code on one side of `splits[at]`: inf and -1 if none."""
        starts, codes = self.lists(at, side)
        lowest, highest = np.full(len(at), np.inf), np.full(len(at), -1.0)
        has_any = np.diff(starts) > 0
        lowest[has_any] = codes[starts[:-1][has_any]]
        highest[has_any] = codes[starts[1:][has_any] - 1]
        return lowest, highest


def as_thresholds(ensemble: Ensemble, thresholds: np.ndarray) -> np.ndarray:
    """Write each category split into `thresholds` as a cut of the level codes, or refuse.

    Returns for each node whether its children must swap, because the low codes go right.
    """
    sets, swapped = LevelSets(ensemble), np.zeros(ensemble.n_nodes, bool)
    for chunk in runs(sets.sizes.sum(axis=1), _CHUNK_LEVELS) if len(sets.splits) else ():
        at, splits = np.arange(chunk.start, chunk.stop), sets.splits[chunk]
        (left_low, left_high), (right_low, right_high) = (
            sets.code_ranges(at, side) for side in (0, 1)
        )
        swapped[splits] = left_high > right_low
        if (is_mixed := swapped[splits] & (right_high > left_low)).any():
            title = ensemble.fit.schema.title(ensemble.columns[splits[is_mixed][0]])
            raise ValueError(
                f"{title} has category splits on sets of levels, which scikit-learn's trees "
                "cannot hold. Encode the column as numbers, one-hot for example, and fit again. "
                "to_onnx and to_treelite keep category splits."
            )
        thresholds[splits] = np.where(swapped[splits], right_high, left_high)
    return swapped
