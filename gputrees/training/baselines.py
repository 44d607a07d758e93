"""The constant raw predictions that boosting starts from."""

import math

import numpy as np

from gputrees.core.arrays import sum_over_rows, to_host
from gputrees.engines.contract import Engine
from gputrees.training.boosted_rows import BoostedRows
from gputrees.training.function_loss import FunctionLoss, NotFiniteError
from gputrees.training.links import Link
from gputrees.training.losses import Loss
from gputrees.training.samples import Sample

_MOST_TRIES = 100
_BALANCED = 2.0**-30  # a total gradient that is this share of the rows' own, or less
_RUNAWAY = 1000.0


def best_constant(engine: Engine, loss: Loss, sample: Sample) -> np.ndarray:
    """Find the (n_outputs,) constants that have the least loss when added to the offsets."""
    y, weights = loss.absorbing(sample.y, sample.weights, sample.offsets)
    start = loss.baseline(y, weights)
    if sample.offsets is not None and loss.link in (Link.LOGIT, Link.SOFTMAX):
        return _balanced(engine, loss, sample, start - np.median(sample.offsets, axis=0))
    return _balanced(engine, loss, sample, start) if isinstance(loss, FunctionLoss) else start


def _balanced(engine: Engine, loss: Loss, sample: Sample, point: np.ndarray) -> np.ndarray:
    """Find where the gradients sum to 0, by Newton's method. Each move's result sizes the next."""
    rows = BoostedRows(engine, loss, sample.y, sample.weights, point)
    offsets = 0.0 if sample.offsets is None else engine.asarray(sample.offsets.T)

    def totals(constant: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Sum each output's hessians and negative gradients, and find the largest gradient."""
        rows.raw_predictions[...] = offsets + engine.asarray(constant[:, None])
        with np.errstate(all="ignore"):  # A step may go much too far.
            sums, scales = rows.derivatives()
        signed, unsigned = sum_over_rows(sums), sum_over_rows(engine.xp.abs(sums))
        found = to_host(signed * scales[:2])
        return found[:, 0], found[:, 1], to_host(unsigned * scales[:2])[:, 1].max()

    hessians, slopes, magnitude = totals(point)
    scale, first_magnitude = 1.0, magnitude
    for _ in range(_MOST_TRIES):
        if np.abs(slopes).max() <= magnitude * _BALANCED:
            break
        direction = loss.steps(slopes / hessians)
        step, direction = scale * direction, direction / np.abs(direction).max()
        try:
            reached = totals(point + step)
            share_left = math.fsum(reached[1] * direction) / math.fsum(slopes * direction)
        except NotFiniteError:
            share_left = -math.inf
        if share_left >= -0.5:
            point, (hessians, slopes, magnitude) = point + step, reached
        scale /= min(max(1 - share_left, 0.25), 4.0)
        if np.abs(slopes).max() > _RUNAWAY * first_magnitude:
            raise ValueError(
                "The loss function has no lowest point: its gradient grows along each step. Check "
                "the gradient's sign. That of half the squared error is raw - y."
            )
    return point


def hessian_scale(engine: Engine, loss: Loss, sample: Sample, baseline: np.ndarray) -> float:
    """How many times as curved a loss function is as the built-in loss that has its link.

    Limits such as L2 are multiplied by this, so the scale of the function changes no tree.
    """
    if not isinstance(loss, FunctionLoss):
        return 1.0
    raw = baseline if sample.offsets is None else baseline + sample.offsets

    def total_hessian(each: Loss) -> float:
        sums, scales = BoostedRows(engine, each, sample.y, sample.weights, raw).derivatives()
        return math.fsum(to_host(sum_over_rows(sums[:, :, 0]) * scales[:1]))

    return total_hessian(loss) / total_hessian(loss.like)
