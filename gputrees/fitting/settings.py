"""An estimator's checked parameters, settled once for one fit."""

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from gputrees.core import hashing
from gputrees.core.table import MAX_ROWS
from gputrees.core.trees import MAX_TREE_NODES
from gputrees.engines.contract import SHARES, SQUARES, VALUES, VOTES, Rule
from gputrees.engines.hardware import Hardware
from gputrees.fitting import automatic
from gputrees.model.fitted import Fit
from gputrees.training.losses import NDCG_AT

_UNLIMITED = 2**31 - 1


def seed_of(random_state: Any) -> int:
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**63 - 1, dtype=np.int64))


def leaf_mode(voting: str | None) -> int:
    """Say how leaves count in a prediction. `voting` is None unless they hold class weights."""
    return VALUES if voting is None else VOTES if voting == "hard" else SHARES


def count_features(setting: float | str | None, n_features: int) -> int:
    """Turn a parameter such as `max_features` into a count."""
    if setting is None:
        return n_features
    if isinstance(setting, int):
        return min(setting, n_features)
    if isinstance(setting, str):
        return max(int({"sqrt": math.sqrt, "log2": math.log2}[setting](n_features)), 1)
    return max(int(setting * n_features), 1)


def _count_rows(setting: float, n_rows: int) -> int:
    return min(setting if isinstance(setting, int) else math.ceil(setting * n_rows), _UNLIMITED)


def _plain(value: Any) -> Any:
    """Turn NumPy's numbers into Python's."""
    if isinstance(value, Integral | np.bool_):
        return int(value)
    return float(value) if isinstance(value, Real) else value


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What every fit needs. A field without a comment is the parameter of that name."""

    name: str  # of the estimator's class, for error messages
    is_classifier: bool
    earlier: Fit | None  # the fit that a warm start adds to
    seed: int
    hardware: Hardware
    verbose: int | None
    max_depth: int | None
    max_leaf_nodes: int | None
    min_samples_split: float
    min_samples_leaf: float
    min_weight_fraction_leaf: float
    min_impurity_decrease: float
    max_features: float | str | None
    max_bins: int | None
    monotonic_cst: Any
    categorical_features: Any
    class_weight: Any = None

    @classmethod
    def of(cls, parameters: dict[str, Any], fitted: Fit | None) -> Self:
        """Settle the parameters of an estimator that holds `fitted`, if it has been fitted."""
        fields = {name: _plain(value) for name, value in parameters.items()}
        earlier = fitted if fields.pop("warm_start", False) else None
        random_state = fields.pop("random_state")
        # A warm start goes on with its seed, unless it is given another.
        is_given = isinstance(random_state, int)
        seed = earlier.seed if earlier and not is_given else seed_of(random_state)
        hardware = Hardware(fields.pop("engine"), fields.pop("device"), fields.pop("n_jobs"))
        return cls(**cls._filled_in(fields, earlier), earlier=earlier, seed=seed, hardware=hardware)

    @staticmethod
    def _filled_in(fields: dict[str, Any], earlier: Fit | None) -> dict[str, Any]:
        return fields

    @property
    def reading(self) -> tuple[Any, ...]:
        """What `TrainingReader.of` takes after the columns of X."""
        earlier = self.earlier.schema if self.earlier else None
        return self.categorical_features, self.monotonic_cst, earlier, self.name

    def max_leaves(self, n_rows: int) -> int | None:
        """Return `max_leaf_nodes`, or None if no tree on so many rows could pass it."""
        return self.max_leaf_nodes if (self.max_leaf_nodes or n_rows) < n_rows else None

    def for_calendar(self, n_features: int, n_parts: int) -> Self:
        """Let a node draw one more feature for each calendar part among them.

        A node that draws a time without its parts fits their cycles with dates, which never recur.
        """
        count = count_features(self.max_features, max(n_features - n_parts, 1)) + n_parts
        return replace(self, max_features=count) if n_parts else self

    def rule(self, search: int, n_rows: int, n_features: int) -> Rule:
        """The limits on a split, as counts for a table of this size."""
        depth = _UNLIMITED if self.max_depth is None else self.max_depth
        min_rows_split = max(_count_rows(self.min_samples_split, n_rows), 2)
        min_rows_leaf = min(_count_rows(self.min_samples_leaf, n_rows), n_rows)
        if 2 * min(n_rows // min_rows_leaf, 2 ** min(depth, 31)) - 1 > MAX_TREE_NODES:
            raise ValueError(
                f"A tree on {n_rows:,} rows could pass the limit of {MAX_TREE_NODES:,} nodes. "
                "Set max_depth to 30 or less, or min_samples_leaf to 2 or more."
            )
        return Rule(
            search=search,
            criterion=SQUARES,
            # A root needs its totals, so depth 0 is one frontier at which nothing is large enough.
            max_depth=min(max(depth, 1), _UNLIMITED),
            min_rows_split=min_rows_split if depth else _UNLIMITED,
            min_rows_leaf=min_rows_leaf,
            max_features=count_features(self.max_features, n_features),
            boosting=False,
            feature_orders=hashing.feature_orders(self.seed, n_features),
        )


@dataclass(frozen=True, kw_only=True)
class ForestSettings(Settings):
    """The defaults describe a single tree, which is a forest of one with no bootstrap."""

    criterion: str
    splitter: str
    ccp_alpha: float
    is_forest: bool  # and not a single tree
    n_estimators: int = 1
    bootstrap: bool = False
    max_samples: float | None = None
    oob_score: Any = False
    voting: str = "soft"
    keep_targets: bool = False

    def __post_init__(self) -> None:
        for name in ("max_samples", "oob_score"):
            if getattr(self, name) and not self.bootstrap:
                raise ValueError(f"{name} needs bootstrap=True. Set that, or leave {name} unset.")

    @property
    def mode(self) -> int:
        return leaf_mode(self.voting if self.is_classifier else None)

    def count_draws(self, n_rows: int) -> int | None:
        """The size of each tree's bootstrap sample, or None if there is no bootstrap."""
        if not self.bootstrap:
            return None
        wanted = 1.0 if self.max_samples is None else self.max_samples
        n_draws = wanted if isinstance(wanted, int) else max(int(wanted * n_rows), 1)
        if n_draws > MAX_ROWS:
            raise ValueError(f"max_samples asks for {n_draws:,} draws. The limit is {MAX_ROWS:,}.")
        return n_draws


@dataclass(frozen=True, kw_only=True)
class BoosterSettings(Settings):
    """A booster's parameters, with the values from `automatic.py` in place of each "auto"."""

    n_estimators: int | None  # None if the fit is to find the number
    has_automatic_leaves: bool  # `min_samples_leaf` was "auto", so a small table lowers it
    loss: Any
    learning_rate: float
    min_child_weight: float | None  # None if it is to follow the targets
    l1_regularization: float
    l2_regularization: float
    subsample: float
    max_features_per_tree: float | str | None
    n_iter_no_change: int | None
    validation_fraction: float
    validation_rows: str
    scoring: Any  # None, or an `estimators.scoring.Scorer`
    tol: float
    interaction_cst: Any
    offset_column: int | str | None
    alpha: float = 0.5
    power: float = 1.5
    quantiles: tuple[float, ...] | None = None  # `alpha`, if it was a list
    is_last_part: bool = True  # of those that `several.py` divides a fit into

    @staticmethod
    def _filled_in(fields: dict[str, Any], earlier: Fit | None) -> dict[str, Any]:
        values = automatic.filled_in(fields, earlier.boosted if earlier else None)
        if np.ndim(alpha := fields.get("alpha", 0.5)):
            if fields["loss"] != "quantile":
                raise ValueError('Several values of alpha need loss="quantile".')
            quantiles = tuple(np.asarray(alpha, float).tolist())
            values |= {"quantiles": quantiles, "alpha": quantiles[0]}
        return fields | values | {"has_automatic_leaves": "min_samples_leaf" in values}

    @property
    def is_ranker(self) -> bool:
        return isinstance(self.loss, str) and self.loss.startswith(NDCG_AT)

    def for_rows(self, n_rows: int) -> Self:
        """Lower an automatic `min_samples_leaf`, if a table of so many rows needs that."""
        if not self.has_automatic_leaves:
            return self
        return replace(self, min_samples_leaf=automatic.leaf_rows(self.min_samples_leaf, n_rows))
