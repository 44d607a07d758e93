"""The rows that boosting trains or validates on, as the host holds them."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gputrees.core.shard import WHOLE, Communicator, Shard


class Sample(NamedTuple):
    """Some rows of a table, all of positive weight."""

    rows: np.ndarray  # their ascending numbers in the table
    y: np.ndarray  # float64 targets or class indices
    weights: np.ndarray
    offsets: np.ndarray | None  # (n_rows, n_outputs), added to the raw predictions
    groups: np.ndarray | None = None  # a number for each row, which its group's other rows share
    shard: Shard = WHOLE  # if other workers hold more

    @staticmethod
    def of(
        y: np.ndarray,
        weights: np.ndarray | None,
        offsets: np.ndarray | None,
        groups: np.ndarray | None = None,
    ) -> "Sample":
        """Make the sample of the rows that have weight, from the values of all the rows."""
        rows, y = np.arange(len(y)), y.astype(float)
        if weights is None:
            return Sample(rows, y, np.ones(len(y)), offsets, groups)
        return Sample(rows, y, weights, offsets, groups).where(weights > 0)

    def where(self, chosen: np.ndarray | slice) -> "Sample":
        offsets, groups = (x if x is None else x[chosen] for x in (self.offsets, self.groups))
        return Sample(self.rows[chosen], self.y[chosen], self.weights[chosen], offsets, groups)

    def in_shards(self, n_shards: int) -> list["Sample"]:
        """Even runs of the rows, which have yet to get their communicators."""
        n_rows = len(self.y)
        return [
            self.where(slice(start, stop))._replace(shard=Shard(None, start, n_rows - stop + start))
            for start, stop in pairwise(n_rows * at // n_shards for at in range(n_shards + 1))
        ]

    def connected_by(self, communicator: Communicator) -> "Sample":
        return self._replace(shard=self.shard._replace(communicator=communicator))

    def in_shares(self) -> "Sample":
        """Scale the weights to at most 1, so that their products and sums stay in range."""
        return self._replace(weights=self.weights / self.weights.max())
