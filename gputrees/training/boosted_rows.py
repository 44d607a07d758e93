"""Holds the rows that boosting trains or validates on, and computes their derivatives."""

import numpy as np

from gputrees.core.arithmetic import exact_sum
from gputrees.core.arrays import Array, full, to_host
from gputrees.core.shard import WHOLE, Shard
from gputrees.engines.contract import Derivatives, Engine
from gputrees.engines.cuda.replay import Replay
from gputrees.training.losses import Loss


class BoostedRows:
    """Rows with their targets and their current raw predictions, on a device."""

    def __init__(
        self,
        engine: Engine,
        loss: Loss,
        y: np.ndarray,
        weights: np.ndarray,
        raw_predictions: np.ndarray,
        shard: Shard = WHOLE,
    ) -> None:
        """`weights` are at most 1, and `raw_predictions` (n_rows, n_outputs) or (n_outputs,)."""
        self.engine, self.loss, self.shard = engine, loss.over(shard), shard
        self.y, self.weights = engine.asarray(y), engine.asarray(weights)
        raw = engine.asarray(np.reshape(raw_predictions, (-1, loss.n_outputs)))
        self.raw_predictions = full(self.y, (loss.n_outputs, len(y)), 0.0, engine.xp.float64)
        self.raw_predictions[...] = raw.T
        self.constant_part = self.loss.constant_part(y, weights)
        self.total_weight = float(exact_sum(weights, shard)[0])
        self._replay = Replay(self.y if shard.is_whole else None, engine.free_bytes)

    def derivatives(self) -> Derivatives:
        """Compute the derivatives at the raw predictions. Their `sums` last until the next call."""
        if not self.loss.has_values:  # The user's function must really be called, and only once.
            return self._derivatives()
        sums, scales = self._replay(self._derivatives)
        return Derivatives(sums, *self._replay.keep(scales))

    def _derivatives(self) -> Derivatives:
        def define() -> Derivatives:
            return self.loss.derivatives(self.raw_predictions, self.y, self.weights)

        if self.loss.kernel is None:
            return define()
        return self.engine.derivatives(
            self.loss.kernel, self.raw_predictions, self.y, self.weights, define, self.shard
        )

    def mean_losses(self, totals: Array) -> np.ndarray:
        """Return the mean loss for each total in `Derivatives.scales`. It waits for a GPU."""
        return to_host(totals) / self.total_weight + self.constant_part
