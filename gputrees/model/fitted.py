"""All that a fit produces, in one record. An estimator is its parameters and one of these."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gputrees.model.prediction import Model
from gputrees.tables import Schema
from gputrees.training.losses import Loss, make_loss
from gputrees.training.sampling import Sampling


class Bagged(NamedTuple):
    """What only trees and forests have."""

    sampling: Sampling
    out_of_bag: np.ndarray | None = None  # (n_rows, n_outputs)
    out_of_bag_score: float | None = None


class Boosted(NamedTuple):
    """What only boosted models have. Tree t adds to output t % n_outputs."""

    baseline: np.ndarray  # (n_outputs,)
    alpha: float  # of the quantile loss
    learning_rate: float  # already part of every leaf's step
    total_weight: float  # of the training rows
    loss_history: np.ndarray
    validation_history: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Fit:
    model: Model
    schema: Schema
    classes: np.ndarray | None
    n_outputs: int  # the columns that leaves add to: classes, targets or raw predictions
    criterion: str  # or the name of the loss
    max_features: int
    n_rows: int  # of the training table
    seed: int
    device: str
    bagged: Bagged | None = None
    boosted: Boosted | None = None
    derived: dict[str, Any] = field(default_factory=dict, init=False, repr=False)  # a cache

    @property
    def loss(self) -> Loss:
        """The loss of a boosted model."""
        assert self.boosted is not None
        return make_loss(self.criterion, self.boosted.alpha, self.n_outputs)
