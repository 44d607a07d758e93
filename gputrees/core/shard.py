"""Sums over workers that each hold some of the rows of one boosting fit.

Every worker runs the same code, and makes the same calls in the same order, with arrays of the same
shape and type. So no choice that leads to a call may rest on a worker's own rows or memory.
"""

from typing import NamedTuple, Protocol

import numpy as np

from gputrees.core.arrays import Array, full, namespace


class Communicator(Protocol):
    """Adds up arrays over all the workers of a fit, as an all-reduce does in MPI or NCCL."""

    rank: int  # this worker's number
    n_workers: int

    def sum(self, array: Array) -> Array:
        """A new array on the same device: the sum of every worker's int64 or float64 `array`.

        The order of addition is unspecified, so only sums that are exact may be asked for.
        """


class Shard(NamedTuple):
    """One worker's consecutive rows. With no communicator, it holds all the rows of the fit."""

    communicator: Communicator | None = None
    first_row: int = 0
    n_others: int = 0  # the rows that other workers hold

    @property
    def is_whole(self) -> bool:
        return self.communicator is None

    def sum(self, array: Array) -> Array:
        return array if self.communicator is None else self.communicator.sum(array)

    def max(self, array: Array) -> Array:
        if self.communicator is None:
            return array
        # Each worker fills a row of its own, so the sum shows them all.
        each = full(array, (self.communicator.n_workers, *array.shape), 0, array.dtype)
        each[self.communicator.rank, ...] = array
        return namespace(array).max(self.communicator.sum(each), axis=0)

    def least(self, number: int) -> int:
        """The least of the workers' numbers, such as of their free bytes."""
        return -int(self.max(np.array([-number]))[0])


WHOLE = Shard()
