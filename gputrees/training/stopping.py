"""Early stopping: when the loss or score of the validation rows has stopped improving."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gputrees.core.arrays import Array, to_host
from gputrees.training.boosted_rows import BoostedRows


class RoundReport(NamedTuple):
    """What a callback hears after a round. A figure that the fit does not measure is NaN."""

    n_rounds: int  # so far, with those of a warm start
    training_loss: float
    validation_loss: float
    validation_score: float


class Stopping(NamedTuple):
    """What may end a fit before its last round."""

    patience: int | None = None
    tolerance: float = 0.0
    # Of the validation rows' (n_rows, n_outputs) raw predictions, on the host. It replaces the
    # loss as what must improve, and higher is better.
    score: Callable[[np.ndarray], float] | None = None
    callbacks: Sequence[Callable[[RoundReport], object]] = ()  # a true result stops the fit


class Watch:
    """Validation rows, their losses and scores so far, and when those last improved."""

    def __init__(
        self,
        cells: Array,
        rows: BoostedRows,
        stopping: Stopping,
        earlier: Sequence[tuple[float, float]],
    ) -> None:
        """Begin to watch. `earlier` has a warm start's loss and score at each round so far."""
        self.cells, self.rows, self.stopping = cells, rows, stopping
        self.losses: list[float] = []
        self.scores: list[float] = []
        self.best, self.to_beat, self.n_stale = (math.inf, math.inf), math.inf, 0
        for figures in earlier[:-1]:
            self._record(*figures)
        current = self._current()
        if self._costs(*current) != self._costs(*earlier[-1]):  # Other rows left nothing to beat.
            self.best, self.to_beat, self.n_stale = (math.inf, math.inf), math.inf, 0
        self._record(*current)

    def _costs(self, loss: float, score: float) -> tuple[float, float]:
        """What must fall, and then the loss, which decides between equal scores."""
        first, second = -score if self.stopping.score else loss, loss
        return math.inf if math.isnan(first) else first, math.inf if math.isnan(second) else second

    def _record(self, loss: float, score: float) -> None:
        self.losses.append(loss)
        self.scores.append(score)
        costs, self.n_stale = self._costs(loss, score), self.n_stale + 1
        # A score of labels stands still until some row changes class, so a tie can be progress.
        if costs[0] < self.to_beat or (costs[0] == self.best[0] < math.inf and costs < self.best):
            self.to_beat, self.n_stale = costs[0] - self.stopping.tolerance, 0
        self.best = min(self.best, costs)

    def _current(self) -> tuple[float, float]:
        rows, loss, score = self.rows, math.nan, math.nan
        if rows.loss.has_values:
            loss = float(rows.mean_losses(rows.derivatives().scales)[2])
        if self.stopping.score:
            score = self.stopping.score(to_host(rows.raw_predictions).T)
        return loss, score

    def measure(self) -> None:
        self._record(*self._current())

    @property
    def figure(self) -> float:
        """The latest value of the measure that stops the fit."""
        return (self.scores if self.stopping.score else self.losses)[-1]

    @property
    def says_stop(self) -> bool:
        return self.stopping.patience is not None and self.n_stale >= self.stopping.patience

    def rounds_to_keep(self, n_rounds: int) -> int:
        """Count how many of the last `n_rounds` to keep: with patience, those up to the best."""
        if self.stopping.patience is None:
            return n_rounds
        costs = list(map(self._costs, self.losses, self.scores))[-1 - n_rounds :]
        if self.stopping.score and min(costs)[0] == math.inf:
            raise ValueError(
                "scoring gave NaN in every round, so no round is the best. Choose another scorer, "
                "or validate on rows that it can score."
            )
        # A loss function gives no loss to decide a tie, so the round that has learnt most wins.
        rounds = range(len(costs)) if self.rows.loss.has_values else range(len(costs))[::-1]
        return min(rounds, key=costs.__getitem__)
