"""Links: how raw predictions become predictions. A loss declares one, and exports follow it."""

from enum import Enum

from gputrees.core.arithmetic import exp
from gputrees.core.arrays import Array, namespace, sum_in_order
from gputrees.tables.targets import MAX_TARGET


def softmax(logits: Array) -> tuple[Array, Array, Array]:
    """The logits less each row's highest, the sum of their exponentials, and the shares."""
    shifted = logits - namespace(logits).max(logits, axis=0)
    odds = exp(shifted)
    total = sum_in_order(odds)
    return shifted, total, odds / total


class Link(Enum):
    """Each value says what a raw prediction is."""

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
