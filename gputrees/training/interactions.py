"""Interaction constraints: each round's trees split on the features of one allowed set.

Taking the sets in turn would waste rounds on those that have nothing left to explain. So a round
first grows shallow trial trees on all the features, and takes the set that allows most of their
gain. If no feature is in two sets, the trial is one split: the best split names its set.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gputrees.core.arrays import Array, full, lookup, namespace, pick, sum_in_order
from gputrees.engines.contract import CHILD, TEST, Growth, Rule
from gputrees.training.decreases import Measure
from gputrees.training.grower import grow

_TRIAL_DEPTH = 4  # where sets overlap


class FeatureSets(NamedTuple):
    members: Array  # (n_sets, size of the largest) int32; a smaller set repeats its features
    trial_rule: Rule

    @staticmethod
    def of(sets: list[np.ndarray], unconstrained: Rule) -> "FeatureSets":
        width, listed = max(map(len, sets)), np.concatenate(sets)
        depth = _TRIAL_DEPTH if len(np.unique(listed)) < len(listed) else 1
        return FeatureSets(
            np.array([np.resize(features, width) for features in sets], np.int32),
            unconstrained._replace(max_depth=min(depth, unconstrained.max_depth), max_leaves=0),
        )

    def moved(self, move: Callable[[Array], Array]) -> "FeatureSets":
        return FeatureSets(move(self.members), self.trial_rule.moved(move))

    def best(self, trial: Growth, roots: Array, measure: Measure) -> Array:
        """Grow the trial trees, and return the members of the best set. It reads nothing back."""
        xp, frontiers = namespace(roots), list(grow(trial, roots, self.trial_rule.max_depth))
        # For each set and node, what the set allows of the splits from that node down.
        gains = full(roots, (self.members.shape[0], frontiers[-1].shape[0]), 0.0, xp.float64)
        for nodes, children in zip(frontiers[-2::-1], frontiers[:0:-1], strict=True):
            is_split = nodes[:, TEST] >= 0
            lefts = xp.where(is_split, nodes[:, CHILD], 0)
            # A leaf has no sides. Ones stand in, so that nothing is divided by zero.
            sides = (xp.where(is_split[:, None], lookup(children, lefts + at), 1) for at in (0, 1))
            below = measure(*sides) + (pick(gains, lefts) + pick(gains, lefts + 1))
            features = xp.astype(nodes[:, TEST] >> 1, xp.int32)
            gains = xp.where(xp.any(self.members[:, :, None] == features, axis=1), below, 0.0)
        return lookup(self.members, xp.argmax(sum_in_order(gains.T), keepdims=True))[0, :]
