"""A loss that the user gives as a function, and the checks on what it returns."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gputrees.core.arrays import Array, beside, namespace
from gputrees.training.losses import Loss


class NotFiniteError(ValueError):
    """A loss function overflowed, or gave NaN."""


class FunctionLoss(Loss):
    """A loss that has derivatives but no values. Its link and limit on steps come from `like`."""

    has_values = False

    def __init__(self, function: Callable[[Array, Array], Any], like: Loss) -> None:
        self.function, self.like = function, like
        self.link, self.n_outputs = like.link, like.n_outputs

    def baseline(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return zeros, from which the search for the true baseline starts."""
        return np.zeros(self.n_outputs)

    def constant_part(self, y: np.ndarray, weights: np.ndarray) -> float:
        return math.nan

    def steps(self, newton_steps: Array) -> Array:
        return self.like.steps(newton_steps)

    def pointwise(self, raw_predictions: Array, y: Array) -> tuple[Array, Array, Array]:
        xp, is_single = namespace(y), self.n_outputs == 1
        raw = raw_predictions[0, :] if is_single else raw_predictions.T
        # Copies, so that the function cannot change the fit's own.
        result = self.function(xp.asarray(y, copy=True), xp.asarray(raw, copy=True))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise ValueError(
                "The loss function must return the pair (gradient, hessian), but returned a "
                f"{type(result).__name__}."
            )
        gradients, hessians = _like(raw, result[0], "gradient"), _like(raw, result[1], "hessian")
        if (least := float(xp.min(hessians))) < 0:
            raise ValueError(
                f"The loss function returned the hessian {least:g}, and none may be negative. "
                "Clip them at 0."
            )
        if not float(xp.max(hessians)):
            raise NotFiniteError(
                "The loss function returned a hessian of 0 in every row, so its steps have no "
                "bound. Return 1 for a loss that does not curve."
            )
        gradients, hessians = (
            each[None, :] if is_single else each.T for each in (gradients, hessians)
        )
        return xp.zeros_like(y), -gradients, hessians


def _like(raw: Array, returned: Any, name: str) -> Array:
    """Check what a loss function returned, and make it float64 with the shape of `raw`."""
    xp = namespace(raw)
    values = beside(raw, returned)
    if not xp.isdtype(values.dtype, ("real floating", "integral", "bool")):
        raise ValueError(f"The loss function returned a {name} of {values.dtype}. Return floats.")
    if values.shape != raw.shape and (name, values.shape) != ("hessian", ()):
        raise ValueError(
            f"The loss function returned a {name} of shape {values.shape}. Give it the shape of "
            f"raw, {raw.shape}."
        )
    values = xp.broadcast_to(xp.astype(values, xp.float64), raw.shape)
    if not bool(xp.all(xp.isfinite(values))):
        raise NotFiniteError(
            f"The loss function returned a {name} that is NaN or infinite, for raw predictions "
            f"from {float(xp.min(raw)):g} to {float(xp.max(raw)):g}. Make it finite there, or "
            "lower learning_rate."
        )
    return values
