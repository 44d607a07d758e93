"""Links: how raw predictions become predictions. A loss declares one, and exports follow it."""

import math
from enum import Enum

import numpy as np

from gputrees.core import arithmetic
from gputrees.core.arrays import Array, namespace, sum_in_order
from gputrees.tables.targets import MAX_TARGET

_FEW_NUMBERS = 12  # Python's own floats take so few through `exp` sooner than NumPy's calls do.


def _exp_of_float(x: float) -> float:
    """Repeat `arithmetic.exp` operation for operation, which gives the same bits."""
    if math.isnan(x):
        return x
    x = min(arithmetic.EXP_LIMIT, max(-arithmetic.EXP_LIMIT, x))
    doublings = round(x * arithmetic.LOG2_E)
    rest = (x - doublings * arithmetic.LN2_HIGH) - doublings * arithmetic.LN2_LOW
    total = 0.0
    for term in arithmetic.EXP_TERMS:
        total = total * rest + term
    return math.ldexp(total, doublings)


def exp(x: Array) -> Array:
    if type(x) is np.ndarray and x.size <= _FEW_NUMBERS:
        return np.array([*map(_exp_of_float, x.ravel().tolist())]).reshape(x.shape)
    return arithmetic.exp(x)


def softmax(logits: Array) -> tuple[Array, Array, Array]:
    """The logits less each row's highest, the sum of their exponentials, and the shares."""
    shifted = logits - namespace(logits).max(logits, axis=0)
    odds = exp(shifted)
    total = sum_in_order(odds)
    return shifted, total, odds / total


class Link(Enum):
    """Ties a raw prediction to a prediction. Each value says what the raw one is."""

    IDENTITY = "prediction"
    LOG = "log of the mean"
    LOGIT = "log-odds"
    SOFTMAX = "logit"

    @property
    def largest_offset(self) -> float:
        """Beyond it, sums of the predictions or of their squares could overflow."""
        return 100.0 if self is Link.LOG else MAX_TARGET

    def inverse(self, raw_predictions: Array) -> Array:
        """Predictions or class probabilities, with a row for each output or class."""
        match self:
            case Link.IDENTITY:
                return raw_predictions
            case Link.LOG:
                return exp(raw_predictions)
            case Link.LOGIT:
                both = namespace(raw_predictions).concat([raw_predictions, -raw_predictions])
                return 1.0 / (1.0 + exp(both))
            case Link.SOFTMAX:
                return softmax(raw_predictions)[2]
