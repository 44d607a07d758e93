"""The losses that boosting minimises. Fused kernels repeat `pointwise` operation for operation.

Raw predictions are (n_outputs, n_rows). `y` is float64, and a classifier's holds class indices.
"""

import re
from copy import copy
from typing import Self

import numpy as np

from gputrees.core.arithmetic import exact_sum, exp, log, quantum, quantum_of
from gputrees.core.arrays import Array, arange, lookup, namespace, starts_of
from gputrees.core.shard import WHOLE, Shard
from gputrees.engines.contract import (
    BINARY_LOSS,
    POISSON_LOSS,
    SOFTMAX_LOSS,
    SQUARED_LOSS,
    Derivatives,
    Engine,
    Queries,
)
from gputrees.training.fixed_point import weighted_quantile
from gputrees.training.leaf_residuals import LeafResiduals
from gputrees.training.links import Link, softmax
from gputrees.training.queries import loss_shares, queries_of
from gputrees.training.ranks import least_reaching
from gputrees.training.samples import Sample

# A confidently wrong row has next to no hessian, so its Newton step must be bounded.
_LONGEST_LOGIT_STEP = 30.0
_NEAR_SHARE, _TINY = 0.25, 2.0**-1000
_LEAST_SHARE = 2.0**-52  # the share given to a class that has no weight
# What a model records as its loss, for a regressor and a classifier, if that was a function.
FUNCTION, CLASS_FUNCTION = "function", "class_function"
NDCG_AT = "ndcg@"  # A ranker records this, and then its cutoff.
_RANKED_HESSIAN = 0.05  # about that of a row in a query, once a few rounds have parted its rows


def _mean(values: np.ndarray, weights: np.ndarray, shard: Shard = WHOLE) -> np.ndarray:
    return exact_sum(values * weights, shard) / exact_sum(weights, shard)


def _whole(weights: Array, shard: Shard = WHOLE) -> Array:
    xp = namespace(weights)
    unit = quantum_of(xp.max(weights, keepdims=True), weights.shape[0], shard)
    return xp.maximum(xp.round(weights / unit), 1.0)


def in_fixed_point(
    losses: Array, negative_gradients: Array, hessians: Array, weights: Array, shard: Shard = WHOLE
) -> Derivatives:
    """Weigh each row's loss, negative gradient and hessian, and round them for exact sums."""
    xp, n_rows = namespace(weights), weights.shape[0]
    hessians, negative_gradients = hessians * weights, negative_gradients * weights
    hessian_unit, gradient_unit = (
        quantum_of(xp.reshape(xp.max(xp.abs(terms)), (1,)), n_rows, shard)
        for terms in (hessians, negative_gradients)
    )
    sums = [
        xp.maximum(xp.round(hessians / hessian_unit), 1.0),
        xp.round(negative_gradients / gradient_unit),
    ]
    scales = [hessian_unit, gradient_unit, exact_sum(losses * weights, shard)]
    return Derivatives(xp.stack(sums, axis=2), xp.concat(scales))


class Loss:
    title: str  # as plots and reports name it
    link: Link
    kernel: int | None = None  # its number among the fused gradient kernels, if it has one
    n_outputs = 1
    refits_leaves = False  # whether leaves take their steps from `refitted`, not Newton's rule
    takes_l2 = True
    keeps_total = False  # Each round ends by scaling the predictions to add up to the targets.
    has_values = True  # whether the loss itself is known, and not only its derivatives
    shard = WHOLE  # `derivatives` and `constant_part` take their sums over its workers.

    def over(self, shard: Shard) -> Self:
        loss = copy(self)
        loss.shard = shard
        return loss

    def of(self, engine: Engine, sample: Sample) -> Self:
        """Return the loss of just these rows, for a loss that must know how they are grouped."""
        return self

    def absorbing(
        self, y: np.ndarray, weights: np.ndarray, offsets: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fold the offsets into the targets and weights, if the loss allows that exactly.

        Otherwise the targets and weights come back unchanged.
        """
        return y, weights

    def baseline(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the best constant raw predictions, as (n_outputs,)."""
        raise NotImplementedError

    def pointwise(self, raw_predictions: Array, y: Array) -> tuple[Array, Array, Array]:
        """Compute each row's loss, and its negative gradient and hessian for each output."""
        raise NotImplementedError

    def derivatives(self, raw_predictions: Array, y: Array, weights: Array) -> Derivatives:
        return in_fixed_point(*self.pointwise(raw_predictions, y), weights, self.shard)

    def constant_part(self, y: np.ndarray, weights: np.ndarray) -> float:
        """The part of the mean loss that no prediction changes, which `pointwise` leaves out."""
        return 0.0

    def row_hessian(self, y: np.ndarray, weights: np.ndarray) -> float:
        """The unit of L2 and of a leaf's least hessian. It must follow y's, as hessians do."""
        return 1.0

    def steps(self, newton_steps: Array) -> Array:
        return newton_steps

    def refitted(self, leaves: LeafResiduals, scales: Array, l2: Array) -> Array:
        """Compute each leaf's step from its residuals. `l2` is in the units of their weights."""
        raise NotImplementedError


class _OfResiduals(Loss):
    link = Link.IDENTITY

    def absorbing(
        self, y: np.ndarray, weights: np.ndarray, offsets: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        return y if offsets is None else y - offsets[:, 0], weights


class SquaredError(_OfResiduals):
    title, kernel = "squared error", SQUARED_LOSS

    def baseline(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        # Measured from one of the targets, so that an offset costs no precision.
        return y[:1] + _mean(y - y[0], weights)

    def pointwise(self, raw_predictions: Array, y: Array) -> tuple[Array, Array, Array]:
        residuals = y - raw_predictions
        return (residuals * residuals)[0, :], residuals, namespace(y).ones_like(raw_predictions)


class Pinball(_OfResiduals):
    """The quantile loss. Twice that of the median is the absolute error."""

    # L2 would shrink no refitted leaf, and only keep ties from being split.
    refits_leaves, takes_l2 = True, False

    def __init__(self, quantile: float, factor: float = 1.0, title: str = "pinball loss") -> None:
        self.share, self.factor, self.title = quantile, factor, title

    def baseline(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.array([weighted_quantile(y, _whole(weights), self.share)])

    def pointwise(self, raw_predictions: Array, y: Array) -> tuple[Array, Array, Array]:
        xp, residuals = namespace(y), y - raw_predictions
        # On a GPU, array-api-compat's `sign` reads from the device, which no graph can replay.
        signs = xp.astype(residuals > 0.0, xp.float64) - xp.astype(residuals < 0.0, xp.float64)
        slopes = signs * xp.where(signs > 0.0, signs * self.share, signs * (self.share - 1.0))
        losses = (slopes * residuals * self.factor)[0, :]
        # Predictions approach a tied target but never reach it, so its rows would keep their full
        # slope and hide rows that are far off. So slopes fade below a typical residual: the power
        # mean of order 1/8 of those that are not 0, which outliers move little.
        sizes = xp.abs(residuals)
        typical = exact_sum(xp.sqrt(xp.sqrt(xp.sqrt(sizes[0, :]))), self.shard)
        typical /= xp.maximum(self.shard.sum(xp.sum(xp.abs(signs[0, :]), keepdims=True)), 1.0)
        for _ in range(3):
            typical = typical * typical
        near = xp.maximum(typical * _NEAR_SHARE, _TINY)
        return losses, slopes * (sizes / (sizes + near)), xp.ones_like(raw_predictions)

    def refitted(self, leaves: LeafResiduals, scales: Array, l2: Array) -> Array:
        return leaves.quantiles(self.share)


class Huber(_OfResiduals):
    """Half the squared error up to a bend, and linear beyond it (Friedman, 2001, section 4.4).

    The bend is this quantile of the sizes of the residuals, so it moves from round to round.
    """

    title, refits_leaves = "Huber loss", True

    def __init__(self, quantile: float) -> None:
        self.share = quantile

    def baseline(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.array([weighted_quantile(y, _whole(weights), 0.5)])

    def _bend(self, sizes: Array, weights: Array) -> Array:
        """Return the residual size at which the loss turns linear.

        It is never 0 while any residual is not, since then no row would have a gradient.
        """
        xp = namespace(sizes)
        order = xp.argsort(sizes, stable=False)
        running = starts_of(lookup(_whole(weights, self.shard), order))
        n_zeros = xp.sum(xp.astype(sizes == 0.0, xp.int64), keepdims=True)
        total, of_zeros = self.shard.sum(running[-1:]), self.shard.sum(lookup(running, n_zeros))
        goal = xp.astype(xp.ceil(xp.astype(total, xp.float64) * self.share), xp.int64)
        goal = xp.minimum(xp.maximum(goal, of_zeros + 1), total)[:, None]
        found = least_reaching(self.shard, sizes, order, 0 * order, running, goal)
        return xp.maximum(found[0, :], _TINY)

    def derivatives(self, raw_predictions: Array, y: Array, weights: Array) -> Derivatives:
        xp, residuals = namespace(y), y - raw_predictions
        bend = self._bend(xp.abs(residuals[0, :]), weights)
        slopes = xp.minimum(xp.maximum(residuals, -bend), bend)
        losses = (slopes * (residuals - 0.5 * slopes))[0, :]
        sums, scales = in_fixed_point(losses, slopes, xp.ones_like(residuals), weights, self.shard)
        return Derivatives(sums, xp.concat([scales, bend]))

    def refitted(self, leaves: LeafResiduals, scales: Array, l2: Array) -> Array:
        # Start from the median, as a Newton step could go no further than the bend.
        medians = leaves.quantiles(0.5)
        steps = medians + leaves.clipped_means(medians, scales[3:])
        return steps * (leaves.weights / (leaves.weights + l2))


class Tweedie(Loss):
    """Half the Tweedie deviance, for a raw prediction that is the logarithm of the mean.

    The variance goes with this power of the mean, which lies between Poisson's 1 and gamma's 2.
    """

    title, link = "half Tweedie deviance", Link.LOG
    # Its gradient weighs a low prediction more than a high one, so their total would fall short.
    keeps_total = True

    def __init__(self, power: float) -> None:
        self.above_one, self.below_two = power - 1.0, 2.0 - power

    def absorbing(
        self, y: np.ndarray, weights: np.ndarray, offsets: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        if offsets is None:
            return y, weights
        weights = weights * exp(self.below_two * (offsets[:, 0] - offsets.max()))
        return y * exp(-offsets[:, 0]), weights / weights.max()

    def baseline(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return log(_mean(y, weights))

    def pointwise(self, raw_predictions: Array, y: Array) -> tuple[Array, Array, Array]:
        falling = y * exp(-self.above_one * raw_predictions)
        rising = exp(self.below_two * raw_predictions)
        losses = falling / self.above_one + rising / self.below_two
        return losses[0, :], falling - rising, self.above_one * falling + self.below_two * rising

    def constant_part(self, y: np.ndarray, weights: np.ndarray) -> float:
        powers = np.where(y > 0, exp(self.below_two * log(y)), 0.0)
        return float(-_mean(powers, weights, self.shard)[0] / (self.above_one * self.below_two))

    def row_hessian(self, y: np.ndarray, weights: np.ndarray) -> float:
        # Where rates differ by orders of magnitude, a unit of their mean would swamp the low ones.
        positive = y[y > 0]
        low = np.partition(positive, at := len(positive) // 20)[at]
        return float(exp(self.below_two * log(np.minimum(_mean(y, weights), low)))[0])

    def steps(self, newton_steps: Array) -> Array:
        # A Newton step can overshoot far. The best step, log(falling / rising), follows from it.
        xp = namespace(newton_steps)
        falling = xp.maximum(1.0 + self.below_two * newton_steps, _TINY)
        rising = xp.maximum(1.0 - self.above_one * newton_steps, _TINY)
        best = log(falling) - log(rising)
        return xp.where(xp.abs(best) < xp.abs(newton_steps), best, newton_steps)


class Poisson(Tweedie):
    title, kernel = "half Poisson deviance", POISSON_LOSS
    keeps_total = False  # Its gradients sum to zero only where the totals agree.

    def __init__(self) -> None:
        super().__init__(1.0)

    def pointwise(self, raw_predictions: Array, y: Array) -> tuple[Array, Array, Array]:
        means = exp(raw_predictions)
        return (means - y * raw_predictions)[0, :], y - means, means

    def constant_part(self, y: np.ndarray, weights: np.ndarray) -> float:
        return float(_mean(y * log(y) - y, weights, self.shard)[0])

    def steps(self, newton_steps: Array) -> Array:
        # This is Tweedie's rule with one logarithm, as only an upward step can overshoot.
        xp = namespace(newton_steps)
        return xp.minimum(newton_steps, log(1.0 + xp.maximum(newton_steps, 0.0)))


class Gamma(Tweedie):
    title = "half gamma deviance"

    def __init__(self) -> None:
        super().__init__(2.0)

    def pointwise(self, raw_predictions: Array, y: Array) -> tuple[Array, Array, Array]:
        ratios = y * exp(-raw_predictions)
        return (ratios + raw_predictions)[0, :], ratios - 1.0, ratios

    def constant_part(self, y: np.ndarray, weights: np.ndarray) -> float:
        return float(-_mean(log(y) + 1.0, weights, self.shard)[0])


class _LogLoss(Loss):
    title = "log loss"

    def _log_shares(self, y: np.ndarray, weights: np.ndarray, n_classes: int) -> np.ndarray:
        whole = np.rint(weights / quantum(weights.max(keepdims=True), len(y)))
        totals = np.bincount(y.astype(np.int64), whole, n_classes)
        return log(np.maximum(totals / totals.sum(), _LEAST_SHARE))

    def steps(self, newton_steps: Array) -> Array:
        xp = namespace(newton_steps)
        return xp.minimum(xp.maximum(newton_steps, -_LONGEST_LOGIT_STEP), _LONGEST_LOGIT_STEP)


class BinaryLogLoss(_LogLoss):
    link, kernel = Link.LOGIT, BINARY_LOSS

    def baseline(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.diff(self._log_shares(y, weights, 2))

    def pointwise(self, raw_predictions: Array, y: Array) -> tuple[Array, Array, Array]:
        xp, signs = namespace(y), 2.0 * y - 1.0
        margins = signs * raw_predictions
        odds = exp(-xp.abs(raw_predictions))
        likelier = 1.0 / (1.0 + odds)
        rarer = odds * likelier
        losses = log(1.0 + odds) + xp.maximum(-margins, 0.0)
        return losses[0, :], signs * xp.where(margins >= 0.0, rarer, likelier), likelier * rarer


class SoftmaxLogLoss(_LogLoss):
    link, kernel = Link.SOFTMAX, SOFTMAX_LOSS

    def __init__(self, n_classes: int) -> None:
        self.n_outputs = n_classes

    def baseline(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._log_shares(y, weights, self.n_outputs)

    def pointwise(self, raw_predictions: Array, y: Array) -> tuple[Array, Array, Array]:
        xp = namespace(y)
        shifted, total, shares = softmax(raw_predictions)
        is_class = xp.astype(arange(y, self.n_outputs), xp.float64)[:, None] == y
        losses = log(total) - xp.min(xp.where(is_class, shifted, 0.0), axis=0)
        return losses, xp.astype(is_class, xp.float64) - shares, shares * (1.0 - shares)


class LambdaRank(Loss):
    """1 - NDCG, whose slopes come from the pairs of rows in each query (`array/ranking.py`)."""

    link = Link.IDENTITY
    # These are set by `of`.
    engine: Engine
    queries: Queries
    shares: Array

    def __init__(self, cutoff: int) -> None:
        self.cutoff, self.title = cutoff, f"1 - NDCG@{cutoff}"

    def of(self, engine: Engine, sample: Sample) -> Self:
        loss, queries = copy(self), queries_of(sample, self.cutoff)
        loss.engine, loss.shares = engine, engine.asarray(loss_shares(queries, sample.weights))
        loss.queries = Queries._make(engine.asarray(x) if np.ndim(x) else x for x in queries)
        return loss

    def baseline(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.zeros(1)

    def pointwise(self, raw_predictions: Array, y: Array) -> tuple[Array, Array, Array]:
        terms = self.engine.pair_sums(self.queries, raw_predictions[0, :])
        return terms[0, :] * self.shares, terms[1:2, :], terms[2:, :]

    def row_hessian(self, y: np.ndarray, weights: np.ndarray) -> float:
        return _RANKED_HESSIAN

    def steps(self, newton_steps: Array) -> Array:
        return BinaryLogLoss().steps(newton_steps)


def make_loss(name: str, n_outputs: int, alpha: float = 0.5, power: float = 1.5) -> Loss:
    """Make the loss of this name.

    For a model that was fitted with a function, this is only a stand-in that has the right link.
    """
    loss: Loss
    if name in ("log_loss", CLASS_FUNCTION):
        loss = BinaryLogLoss() if n_outputs == 1 else SoftmaxLogLoss(n_outputs)
    elif ranking := re.fullmatch(NDCG_AT + "([1-9][0-9]*)", name):
        loss = LambdaRank(int(ranking[1]))
    else:
        loss = {
            "squared_error": SquaredError(),
            "absolute_error": Pinball(0.5, 2.0, "absolute error"),
            "quantile": Pinball(alpha),
            "huber": Huber(alpha),
            "poisson": Poisson(),
            "tweedie": Tweedie(power),
            "gamma": Gamma(),
            FUNCTION: SquaredError(),
        }[name]
    if name in (FUNCTION, CLASS_FUNCTION):
        loss.title, loss.has_values = "loss function", False
    return loss
