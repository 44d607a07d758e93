"""Splits on a tree's own order of levels, as the sets of levels that other formats list."""

from typing import NamedTuple

import numpy as np

from gputrees.core.arrays import runs, spread, starts_of
from gputrees.core.trees import MISSING_PLACE
from gputrees.export.ensemble import Ensemble

_PLACE_BITS = 16
_CHUNK_LEVELS = 2**20


class Lists(NamedTuple):
    """Ascending level codes for each of some splits."""

    starts: np.ndarray
    codes: np.ndarray  # uint32


class LevelSets:
    """The levels that reach each side of each category split. No other level needs listing.

    With a tree's levels sorted by place, a side is one run of them. The side that takes missing
    values has a second run: the levels that the tree never saw.
    """

    def __init__(self, ensemble: Ensemble) -> None:
        self.splits = splits = np.flatnonzero(ensemble.on_category)
        trees, n_levels = ensemble.trees, ensemble.fit.schema.n_levels
        is_category = n_levels > 0
        firsts = np.repeat(trees.level_starts[is_category], n_levels[is_category])
        groups = np.arange(trees.n_trees)[:, None] * len(firsts) + firsts
        places = (groups << _PLACE_BITS | trees.places).ravel()
        order = np.argsort(places, kind="stable")
        places, self._codes = places[order], (order - groups.ravel()).astype(np.uint32)
        group = (
            ensemble.owners[splits] * len(firsts) + trees.level_starts[ensemble.features[splits]]
        )

        def count_up_to(place: np.ndarray | int) -> np.ndarray:
            return places.searchsorted((group << _PLACE_BITS) + place, "right")

        reach = ensemble.reach(splits)
        low, middle, high = (
            count_up_to(keys.clip(-1, MISSING_PLACE - 1))
            for keys in (reach.low, ensemble.keys[splits], reach.high)
        )
        high = np.maximum(low, high)
        middle, unseen = middle.clip(low, high), count_up_to(MISSING_PLACE - 1)
        n_unseen = (count_up_to(MISSING_PLACE) - unseen) * reach.missing
        n_unseen_left = n_unseen * ensemble.missing_go_left[splits]
        # Both are (n_splits, side, run).
        self._starts = np.stack([low, unseen, middle, unseen], axis=1).reshape(-1, 2, 2)
        sizes = [middle - low, n_unseen_left, high - middle, n_unseen - n_unseen_left]
        self._sizes = np.stack(sizes, axis=1).reshape(-1, 2, 2)
        self.sizes = self._sizes.sum(axis=2)
        self.smaller_sides = self.sizes.argmin(axis=1)  # 0 for left

    def lists(self, at: np.ndarray, sides: np.ndarray | int) -> Lists:
        """The levels on these sides of `splits[at]`."""
        firsts, sizes = self._starts[at, sides], self._sizes[at, sides]
        starts = starts_of(sizes.sum(axis=1))
        codes = np.empty(starts[-1], np.uint32)
        for chunk in runs(np.diff(starts), _CHUNK_LEVELS) if len(at) else ():
            owners, positions = spread(firsts[chunk].ravel(), sizes[chunk].ravel())
            ordered = np.sort(owners // 2 << _PLACE_BITS | self._codes[positions])
            codes[starts[chunk.start] : starts[chunk.stop]] = ordered & MISSING_PLACE
        return Lists(starts, codes)

    def code_ranges(self, at: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and highest code on one side of `splits[at]`: inf and -1 if it has none."""
        starts, codes = self.lists(at, side)
        lowest, highest = np.full(len(at), np.inf), np.full(len(at), -1.0)
        has_any = np.diff(starts) > 0
        lowest[has_any] = codes[starts[:-1][has_any]]
        highest[has_any] = codes[starts[1:][has_any] - 1]
        return lowest, highest


def as_thresholds(ensemble: Ensemble, thresholds: np.ndarray, library: str) -> np.ndarray:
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
            title = ensemble.fit.schema.title(ensemble.features[splits[is_mixed][0]])
            raise ValueError(
                f"{title} has category splits on sets of levels, which {library}'s tree format "
                "cannot hold. Encode the column as numbers, one-hot for example, and fit again. "
                "to_onnx and to_treelite keep category splits."
            )
        thresholds[splits] = np.where(swapped[splits], right_high, left_high)
    return swapped
