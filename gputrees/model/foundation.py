"""What a fit adds its trees to: nothing, or in a warm start an earlier model."""

import numpy as np

from gputrees.binning.pieces import level_starts
from gputrees.core.arrays import to_host
from gputrees.core.trees import Trees, no_trees, renumbered
from gputrees.model.fitted import Fit
from gputrees.model.prediction import Model
from gputrees.tables import Schema
from gputrees.tables.features import Features


class Foundation:
    """`features` are the earlier model's, and then any that only the new trees have.

    So other rows bring other statistics of a column's levels, and each tree keeps its own.
    """

    def __init__(self, earlier: Fit | None, schema: Schema, trained_on: Features) -> None:
        self.features, self._numbers = trained_on, np.arange(len(trained_on))
        if earlier:
            self.features, self._numbers = earlier.features.merged(trained_on)
        n_levels = self.features.n_levels(schema)
        self._levels = level_starts(n_levels), int(n_levels.clip(0).sum())
        self.model = earlier.model if earlier else Model(no_trees(*self._levels))
        if earlier and len(earlier.features) < len(self.features):
            same = np.arange(len(earlier.features))
            self.model = Model(renumbered(earlier.model.on_host(), same, *self._levels))

    def with_trees(self, trees: Trees | None) -> Model:
        """The model with these trees added, which grew from `trained_on`."""
        if trees and not np.array_equal(self._numbers, np.arange(len(self.features))):
            trees = renumbered(trees.moved(to_host), self._numbers, *self._levels)
        return self.model.extended(trees)
