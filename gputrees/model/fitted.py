"""All that a fit produces, in one record. An estimator is its parameters and one of these."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gputrees.core.arrays import Array, namespace
from gputrees.model.kept_targets import KeptTargets
from gputrees.model.label_columns import LabelColumns
from gputrees.model.prediction import Model
from gputrees.tables import Schema
from gputrees.tables.containers import device_of
from gputrees.tables.features import Features
from gputrees.training.links import Link
from gputrees.training.losses import Loss, make_loss
from gputrees.training.sampling import Sampling


class LeafKind(Enum):
    """What the entries of a model's leaves are."""

    CLASS_WEIGHTS = auto()  # one for each class present; predictions average their shares
    MEANS = auto()  # one for each target; predictions average them
    STEPS = auto()  # one, for the tree's own output; they add to a baseline, before a link

    @staticmethod
    def of(is_boosted: bool, has_classes: bool) -> "LeafKind":
        if is_boosted:
            return LeafKind.STEPS
        return LeafKind.CLASS_WEIGHTS if has_classes else LeafKind.MEANS


class Bagged(NamedTuple):
    """What only trees and forests have."""

    sampling: Sampling
    out_of_bag: np.ndarray | None = None  # (n_rows, n_outputs)
    out_of_bag_score: float | None = None
    kept_targets: KeptTargets | None = None


class Boosted(NamedTuple):
    """What only boosted models have. Tree t adds to output t % n_outputs."""

    baseline: np.ndarray  # (n_outputs,)
    alpha: float  # of the quantile and Huber losses
    learning_rate: float  # already part of every leaf's step
    total_weight: float  # of the training rows
    loss_history: np.ndarray
    validation_history: np.ndarray | None
    validation_scores: np.ndarray | None = None
    power: float = 1.5  # of the Tweedie loss
    is_automatic: bool = False  # begun with n_estimators="auto", whose settings a warm start keeps
    scoring: str | None = None  # the name of what gave `validation_scores`
    needs_offset: bool = False  # It was fitted with an `offset`, which it cannot find in X.
    offset_column: int | None = None
    quantiles: tuple[float, ...] | None = None  # one for each output, if `alpha` was a list


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted model. Only its cache changes, so any number of threads can predict from it."""

    model: Model
    schema: Schema
    features: Features
    classes: np.ndarray | None
    n_outputs: int  # the columns that leaves add to: classes, targets or raw predictions
    criterion: str  # or the name of the loss
    max_features: int
    n_rows: int  # of the training table
    seed: int
    device: str
    bagged: Bagged | None = None
    boosted: Boosted | None = None
    label_columns: LabelColumns | None = None  # if several: `classes` are theirs, side by side
    signs: np.ndarray | None = None  # (n_columns,) int8: the monotone constraints that it keeps
    derived: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def cached(self, key: Any, derive: Callable[["Fit"], Any]) -> Any:
        """Work out `derive(self)` on first use, and keep it for as long as this record lives."""
        if key not in self.derived:
            self.derived[key] = derive(self)
        return self.derived[key]

    @property
    def n_rounds(self) -> int:
        """The rounds of a boosted model."""
        return self.model.n_trees // self.n_outputs

    @property
    def offset_column(self) -> int | None:
        """The column of X that is added to a boosted model's raw predictions, if one is."""
        return self.boosted.offset_column if self.boosted else None

    @property
    def quantiles(self) -> tuple[float, ...] | None:
        return self.boosted.quantiles if self.boosted else None

    @property
    def has_softmax(self) -> bool:
        """Whether some of a booster's outputs compete, as three classes or more do."""
        return self.classes is not None and self.n_outputs > self.n_label_columns

    def likeliest(self, shares: Array) -> Array:
        """Find the (n_rows, n_label_columns) indices in `classes` of the highest shares."""
        with device_of(shares):
            if self.label_columns:
                return self.label_columns.likeliest(shares)
            return namespace(shares).argmax(shares, axis=1)[:, None]

    @property
    def leaf_kind(self) -> LeafKind:
        return LeafKind.of(self.boosted is not None, self.classes is not None)

    @property
    def n_label_columns(self) -> int:
        """The number of label columns. A leaf's class weights hold its weight once for each."""
        return len(self.label_columns) if self.label_columns else 1

    @property
    def leaf_width(self) -> int:
        """How many of the outputs one tree adds to."""
        return 1 if self.boosted else self.n_outputs

    # A prediction is `link.inverse(baseline + sum of the leaves / n_averaged)`.

    @property
    def baseline(self) -> np.ndarray:
        return self.boosted.baseline if self.boosted else np.zeros(self.n_outputs)

    @property
    def n_averaged(self) -> int:
        return 1 if self.boosted else self.model.n_trees

    @cached_property
    def link(self) -> Link:
        return self.loss.link if self.boosted else Link.IDENTITY

    @property
    def loss(self) -> Loss:
        """The loss of a boosted model."""
        assert self.boosted is not None
        n_outputs = self.n_outputs if self.has_softmax else 1
        return make_loss(self.criterion, n_outputs, self.boosted.alpha, self.boosted.power)


def fit_of(model: Any) -> Fit:
    """The fitted record of what a user passed as an estimator, or an error that says why not."""
    if not hasattr(type(model), "_fitted"):
        raise TypeError(
            f"Expected a gputrees estimator, not {type(model).__name__}. "
            "For a pipeline or a search, pass the estimator inside it."
        )
    return model._fitted
