"""Early stopping: the rows to validate on, and when their loss has stopped falling."""

from typing import NamedTuple

import numpy as np

from gputrees.core import hashing
from gputrees.core.arrays import Array
from gputrees.training.rounds import BoostedRows


class Validation(NamedTuple):
    cells: Array
    rows: BoostedRows
    earlier_losses: list[float]  # before and after each round that a warm start builds on
    patience: int | None
    tolerance: float


def hold_out(seed: int, groups: np.ndarray, share: float) -> np.ndarray:
    """Which rows to validate on: this share of each group, but never a group's last row."""
    order = np.lexsort((hashing.row_lots(seed, len(groups)), groups))
    sizes = np.bincount(groups)
    n_held = np.minimum(np.ceil(sizes * share), sizes - 1)
    ranks = np.arange(len(groups)) - (np.cumsum(sizes) - sizes)[groups[order]]
    is_held = np.empty(len(groups), bool)
    is_held[order] = ranks < n_held[groups[order]]
    return is_held


class Watch:
    """The validation losses so far, and when they last improved."""

    def __init__(self, validation: Validation) -> None:
        self.validation = validation
        self.losses: list[float] = []
        self.to_beat, self.n_stale = np.inf, 0
        *earlier, last = validation.earlier_losses or [np.nan]
        for loss in earlier:
            self._record(loss)
        if (current := self._current()) != last:  # Losses on other rows are nothing to beat.
            self.to_beat, self.n_stale = np.inf, 0
        self._record(current)

    def _record(self, loss: float) -> None:
        self.losses.append(loss)
        self.n_stale += 1
        if loss < self.to_beat:
            self.to_beat, self.n_stale = loss - self.validation.tolerance, 0

    def _current(self) -> float:
        rows = self.validation.rows
        return float(rows.mean_losses(rows.derivatives().scales)[2])

    def measure(self) -> None:
        self._record(self._current())

    @property
    def says_stop(self) -> bool:
        return self.validation.patience is not None and self.n_stale >= self.validation.patience
