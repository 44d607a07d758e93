"""Background rows for SHAP values, and the outputs that can be explained against them.

Against one background row, an unknown column takes that row's value, and the SHAP values add up to
the gap between the two rows' raw predictions. To explain a probability or a loss, they are scaled
by its slope across that gap, as in shap. The result is the mean over the background rows.
"""

from enum import Enum
from typing import NamedTuple

import numpy as np

from gputrees.core.arithmetic import exp, log
from gputrees.core.arrays import Array, namespace
from gputrees.model.fitted import Fit, LeafKind
from gputrees.training.links import Link

# Over a shorter gap in log-odds, the derivative in its middle is more exact than a quotient.
_SHORT_GAP = 2.0**-16


def _sigmoid(x: Array) -> Array:
    return 1.0 / (1.0 + exp(-x))


class Output(Enum):
    """A function of a raw prediction and the row's target, which is 0 or 1 for two classes."""

    RAW = "raw"
    PROBABILITY = "probability"
    LOG_LOSS = "log loss"
    SQUARED_ERROR = "squared error"

    def at(self, raw: Array, targets: Array) -> Array:
        xp = namespace(raw)
        match self:
            case Output.RAW:
                return raw
            case Output.PROBABILITY:
                return _sigmoid(raw)
            case Output.LOG_LOSS:
                return (xp.maximum(raw, 0.0) - targets * raw) + log(1.0 + exp(-xp.abs(raw)))
            case Output.SQUARED_ERROR:
                return (raw - targets) * (raw - targets)

    def slopes(self, raw: Array, gaps: Array, targets: Array) -> Array:
        """Find the mean slope of an output that is not raw, from `raw` to `raw + gaps`."""
        if self is Output.SQUARED_ERROR:
            return 2.0 * (raw - targets) + gaps
        xp, middle = namespace(gaps), _sigmoid(raw + 0.5 * gaps)
        derivatives = middle - targets if self is Output.LOG_LOSS else middle * (1.0 - middle)
        rises = self.at(raw + gaps, targets) - self.at(raw, targets)
        is_short = abs(gaps) < _SHORT_GAP
        return xp.where(is_short, derivatives, rises / xp.where(is_short, 1.0, gaps))


def outputs_of(fit: Fit) -> dict[str, Output]:
    """List what can be explained in this model, by shap's names for `model_output`."""
    outputs = {"raw": Output.RAW}
    if fit.leaf_kind is LeafKind.CLASS_WEIGHTS:
        outputs["probability"] = Output.RAW
    elif fit.link is Link.LOGIT:
        outputs["probability"] = Output.PROBABILITY
    if fit.n_outputs == 1 and fit.link is Link.LOGIT:
        outputs["log_loss"] = Output.LOG_LOSS
    elif fit.n_outputs == 1 and fit.criterion == "squared_error":
        outputs["log_loss"] = Output.SQUARED_ERROR
    return outputs


class Background(NamedTuple):
    """The background rows, on the host."""

    keys: np.ndarray  # (n_rows, n_features)
    offsets: np.ndarray | None  # (n_rows, 1): what the model's `offset_column` holds
    raw: np.ndarray  # (n_rows, n_outputs): what each row's raw SHAP values add up to
    output: Output

    def expected(self, target: float = 0.0) -> np.ndarray:
        """Return the mean of each output over the rows. A loss depends on the `target`."""
        return self.output.at(self.raw, target).mean(axis=0)
