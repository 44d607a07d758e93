"""What boosting minimises. The fused gradient kernels repeat `pointwise` operation for operation.

Scores are (n_scores, n_rows). `y` is float64, and holds class indices for a classifier.
"""

import numpy as np

from gputrees.core.arithmetic import exact_sum, exp, log, quantum
from gputrees.core.arrays import Array, arange, namespace, sum_in_order
from gputrees.engines.contract import (
    BINARY_LOSS,
    POISSON_LOSS,
    SOFTMAX_LOSS,
    SQUARED_LOSS,
    Derivatives,
)
from gputrees.training.fixed_point import weighted_quantile

# A confidently wrong row has next to no hessian, and its Newton step no bound.
_LONGEST_LOGIT_STEP = 30.0
_LEAST_SHARE = 2.0**-52  # of a class that has no weight


def _mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return exact_sum(values * weights) / exact_sum(weights)


def in_fixed_point(losses: Array, descents: Array, hessians: Array, weights: Array) -> Derivatives:
    """Weigh each row's loss, negative gradient and hessian, and round them for exact sums."""
    xp, n_rows = namespace(weights), weights.shape[0]
    hessians, descents = hessians * weights, descents * weights
    hessian_unit, descent_unit = (
        quantum(xp.reshape(xp.max(xp.abs(terms)), (1,)), n_rows) for terms in (hessians, descents)
    )
    sums = [xp.maximum(xp.round(hessians / hessian_unit), 1.0), xp.round(descents / descent_unit)]
    scales = [hessian_unit, descent_unit, exact_sum(losses * weights)]
    return Derivatives(xp.stack(sums, axis=2), xp.concat(scales))


class Loss:
    kernel: int | None = None  # its number among the fused gradient kernels, if it is smooth
    n_scores = 1
    quantile: float | None = None  # if set, leaves are refitted to this quantile of the residuals

    def baseline(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(n_scores,): the best constant scores."""
        raise NotImplementedError

    def pointwise(self, scores: Array, y: Array) -> tuple[Array, Array, Array]:
        """Each row's loss, and its negative gradient and hessian for each score."""
        raise NotImplementedError

    def offset(self, y: np.ndarray, weights: np.ndarray) -> float:
        """The part of the mean loss that no score changes, which `pointwise` leaves out."""
        return 0.0

    def steps(self, newton_steps: Array) -> Array:
        return newton_steps

    def outputs(self, scores: Array) -> Array:
        """(n_outputs, n_rows): predictions, or class probabilities."""
        return scores


class SquaredError(Loss):
    kernel = SQUARED_LOSS

    def baseline(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        # Measured from one of the targets, so that an offset costs no precision.
        return y[:1] + _mean(y - y[0], weights)

    def pointwise(self, scores: Array, y: Array) -> tuple[Array, Array, Array]:
        residuals = y - scores
        return (residuals * residuals)[0, :], residuals, namespace(y).ones_like(scores)


class Pinball(Loss):
    """The quantile loss. Twice that of the median is the absolute error."""

    def __init__(self, quantile: float, factor: float = 1.0) -> None:
        self.quantile = self.share = quantile
        self.factor = factor

    def baseline(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        whole = np.maximum(np.rint(weights / quantum(weights.max(keepdims=True), len(y))), 1.0)
        return np.array([weighted_quantile(y, whole, self.share)])

    def pointwise(self, scores: Array, y: Array) -> tuple[Array, Array, Array]:
        xp, residuals = namespace(y), y - scores
        signs = xp.sign(residuals)
        slopes = signs * xp.where(signs > 0.0, signs * self.share, signs * (self.share - 1.0))
        return (slopes * residuals * self.factor)[0, :], slopes, xp.ones_like(scores)


class Poisson(Loss):
    """Half the Poisson deviance, for a score that is the logarithm of the mean."""

    kernel = POISSON_LOSS

    def baseline(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return log(_mean(y, weights))

    def pointwise(self, scores: Array, y: Array) -> tuple[Array, Array, Array]:
        means = exp(scores)
        return (means - y * scores)[0, :], y - means, means

    def offset(self, y: np.ndarray, weights: np.ndarray) -> float:
        return float(_mean(y * log(y) - y, weights)[0])

    def steps(self, newton_steps: Array) -> Array:
        # Upward, a Newton step overshoots without bound. The best step is its log1p.
        xp = namespace(newton_steps)
        return xp.minimum(newton_steps, log(1.0 + xp.maximum(newton_steps, 0.0)))

    def outputs(self, scores: Array) -> Array:
        return exp(scores)


class _LogLoss(Loss):
    def _log_shares(self, y: np.ndarray, weights: np.ndarray, n_classes: int) -> np.ndarray:
        whole = np.rint(weights / quantum(weights.max(keepdims=True), len(y)))
        totals = np.bincount(y.astype(np.int64), whole, n_classes)
        return log(np.maximum(totals / totals.sum(), _LEAST_SHARE))

    def steps(self, newton_steps: Array) -> Array:
        xp = namespace(newton_steps)
        return xp.minimum(xp.maximum(newton_steps, -_LONGEST_LOGIT_STEP), _LONGEST_LOGIT_STEP)


class BinaryLogLoss(_LogLoss):
    kernel = BINARY_LOSS

    def baseline(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.diff(self._log_shares(y, weights, 2))

    def pointwise(self, scores: Array, y: Array) -> tuple[Array, Array, Array]:
        xp, signs = namespace(y), 2.0 * y - 1.0
        margins = signs * scores
        odds = exp(-xp.abs(scores))
        likelier = 1.0 / (1.0 + odds)
        rarer = odds * likelier
        losses = log(1.0 + odds) + xp.maximum(-margins, 0.0)
        return losses[0, :], signs * xp.where(margins >= 0.0, rarer, likelier), likelier * rarer

    def outputs(self, scores: Array) -> Array:
        return 1.0 / (1.0 + exp(namespace(scores).concat([scores, -scores])))


class SoftmaxLogLoss(_LogLoss):
    kernel = SOFTMAX_LOSS

    def __init__(self, n_classes: int) -> None:
        self.n_scores = n_classes

    def baseline(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._log_shares(y, weights, self.n_scores)

    def _softmax(self, scores: Array) -> tuple[Array, Array, Array]:
        """The scores less each row's highest, the sum of their exponentials, and the shares."""
        shifted = scores - namespace(scores).max(scores, axis=0)
        odds = exp(shifted)
        total = sum_in_order(odds)
        return shifted, total, odds / total

    def pointwise(self, scores: Array, y: Array) -> tuple[Array, Array, Array]:
        xp = namespace(y)
        shifted, total, shares = self._softmax(scores)
        is_class = xp.astype(arange(y, self.n_scores), xp.float64)[:, None] == y
        losses = log(total) - xp.min(xp.where(is_class, shifted, 0.0), axis=0)
        return losses, xp.astype(is_class, xp.float64) - shares, shares * (1.0 - shares)

    def outputs(self, scores: Array) -> Array:
        return self._softmax(scores)[2]


def make_loss(name: str, alpha: float, n_scores: int) -> Loss:
    if name == "log_loss":
        return BinaryLogLoss() if n_scores == 1 else SoftmaxLogLoss(n_scores)
    if name == "quantile":
        return Pinball(alpha)
    return {
        "squared_error": SquaredError(),
        "absolute_error": Pinball(0.5, 2.0),
        "poisson": Poisson(),
    }[name]
