"""Warm starts: what a new fit must share with the earlier one, and how their trees are joined."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from gputrees.binning.pieces import level_starts
from gputrees.core.arrays import to_host
from gputrees.core.callers import users_stack_level
from gputrees.core.trees import Nodes, Trees, join, no_trees, renumbered
from gputrees.fitting.settings import Settings
from gputrees.model.fitted import Boosted, Fit
from gputrees.model.prediction import Model
from gputrees.model.used_levels import with_encodings
from gputrees.tables import Schema
from gputrees.tables.features import Features

# The parameter that is part of each loss.
_LOSS_PARAMETERS = {"quantile": "alpha", "huber": "alpha", "tweedie": "power"}
# To recognise its rows, a model sends them down all its trees, or else down evenly spaced ones.
_MOST_WALKS, _FEWEST_TREES = 2**24, 4

AnySettings = TypeVar("AnySettings", bound=Settings)


class Foundation:
    """What a fit adds its trees to: the earlier model's `trees`, or none.

    `features` are the earlier model's, and then any that only the new trees have. So other rows
    bring other statistics of a column's levels, and each tree keeps its own.
    """

    def __init__(self, earlier: Fit | None, schema: Schema, trained_on: Features) -> None:
        self.features, self._numbers = trained_on, np.arange(len(trained_on))
        if earlier:
            self.features, self._numbers = earlier.features.merged(trained_on)
        n_levels = self.features.n_levels(schema)
        self._levels = level_starts(n_levels), int(n_levels.clip(0).sum())
        self.trees = earlier.model.on_host() if earlier else no_trees(*self._levels)
        if earlier and len(earlier.features) < len(self.features):
            self.trees = renumbered(self.trees, np.arange(len(earlier.features)), *self._levels)

    def with_trees(self, trees: Trees | None) -> Model:
        """The model with these trees added, which grew from the features of `trained_on`."""
        if trees is None:
            return Model(self.trees)
        trees = trees.moved(to_host)
        if not np.array_equal(self._numbers, np.arange(len(self.features))):
            trees = renumbered(trees, self._numbers, *self._levels)
        return Model(join([self.trees, trees]) if self.trees.n_trees else trees)


def for_table(settings: AnySettings, schema: Schema) -> AnySettings:
    """Give the earlier model, if there is one, the levels that were found again in the table."""
    if settings.earlier is None:
        return settings
    return replace(settings, earlier=with_encodings(settings.earlier, schema.encodings))


def check(
    earlier: Fit, n_trees: int, n_outputs: int, criterion: str, signs: np.ndarray | None
) -> None:
    """Refuse to add trees that would not make one model with the earlier ones."""
    if n_trees < earlier.model.n_trees:
        raise ValueError(
            "With warm_start=True, n_estimators cannot be less than the model already has."
        )
    if (n_outputs, criterion) != (earlier.n_outputs, earlier.criterion):
        raise ValueError(
            f"A warm start must keep the model's {earlier.n_outputs} outputs and "
            f"{earlier.criterion!r}, but has {n_outputs} and {criterion!r}."
        )
    if signs is not None:
        kept = 0 if earlier.signs is None else earlier.signs
        if len(new := np.flatnonzero((signs != 0) & (signs != kept))):
            raise ValueError(
                f"{earlier.schema.title(new[0])} has a monotone constraint that the model's trees "
                "so far were not held to. Fit afresh, with warm_start=False."
            )


def grew_on(
    trees: Trees,
    n_rows: int,
    rows_of: Callable[[int], np.ndarray],
    find_leaves: Callable[[Trees], np.ndarray],
) -> bool:
    """Whether each tree was grown on the rows of this table that `rows_of` gives for its number.

    A tree's count of rows in each leaf is a digest of the rows that it grew on. Other rows, or the
    same rows with other statistics for their levels, fill its leaves differently.
    """
    if not trees.n_trees:
        return True
    n_checked = min(max(_MOST_WALKS // n_rows, _FEWEST_TREES), trees.n_trees)
    numbers = np.linspace(0, trees.n_trees - 1, n_checked).round().astype(int).tolist()
    checked = [trees.between(number, number + 1) for number in numbers]
    for number, tree, leaves in zip(numbers, checked, find_leaves(join(checked)).T, strict=True):
        is_used = np.bincount(rows_of(number), minlength=n_rows) > 0
        counts = np.bincount(leaves[is_used], minlength=len(tree.nodes))
        if not np.array_equal(counts[~Nodes(tree.nodes).is_split], tree.leaf_rows):
            return False
    return True


def warn_if_idle(earlier: Fit | None, fit: Fit, n_estimators: int | None) -> None:
    """Say so if a warm start has added no tree."""
    if earlier and earlier.model.n_trees == fit.model.n_trees:
        count = fit.n_rounds if fit.boosted else fit.model.n_trees
        reason = "No new round did better on the validation rows."
        if n_estimators == count:
            reason = f"n_estimators is the total, and the model has {count:,} already. Raise it."
        warnings.warn(f"This warm start learnt nothing. {reason}", stacklevel=users_stack_level())


def restated(earlier: Fit, after: Boosted) -> Fit:
    """Prepare a boosted model for more rounds, after which its record will be like `after`.

    Importances divide by the last fit's rate and weight, so the earlier trees are put in those.
    """
    before = earlier.boosted
    assert before is not None
    name = _LOSS_PARAMETERS.get(earlier.criterion)
    if name and getattr(before, name) != getattr(after, name):
        raise ValueError(
            f"A warm start must keep the model's {name}={getattr(before, name)}, but has "
            f"{getattr(after, name)}."
        )
    if before.offset_column != after.offset_column:
        raise ValueError("A warm start must keep the model's offset_column.")
    factor = (after.learning_rate / before.learning_rate) ** 2
    factor *= after.total_weight / before.total_weight
    trees = earlier.model.on_host()
    return replace(earlier, model=Model(trees._replace(weight_units=trees.weight_units * factor)))
