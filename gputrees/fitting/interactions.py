"""Reads `interaction_cst` as sets of features, and holds a plan of rounds to them."""

from itertools import combinations
from numbers import Integral
from typing import Any

import numpy as np

from gputrees.core import hashing
from gputrees.core.trees import Nodes
from gputrees.engines.contract import Rule
from gputrees.fitting.settings import BoosterSettings, count_features
from gputrees.model.fitted import Fit
from gputrees.tables import Schema
from gputrees.training.interactions import FeatureSets
from gputrees.training.rounds import BoostingPlan

_MOST_MEMBERS = 2**22  # the number of sets times the size of the largest


def _column(item: Any, schema: Schema, positions: dict[str, int]) -> int:
    if isinstance(item, Integral) and 0 <= int(item) < schema.n_columns:
        return int(item)
    if isinstance(item, str) and item in positions:
        return positions[item]
    names = "by name or " if positions else ""
    raise ValueError(
        f"interaction_cst holds {item!r:.40}, which is no column of X. Give each {names}by its "
        f"position, from 0 to {schema.n_columns - 1}."
    )


def _check_size(n_sets: int, width: int) -> None:
    if n_sets * width > _MOST_MEMBERS:
        raise ValueError(
            f"interaction_cst has {n_sets:,} sets of up to {width:,} columns, and the limit of "
            f"their product is {_MOST_MEMBERS:,}. Use fewer columns or sets."
        )


def _column_sets(constraint: Any, schema: Schema, in_use: list[int]) -> list[Any]:
    if isinstance(constraint, str):
        size = min(2 if constraint == "pairwise" else 1, len(in_use))
        _check_size(len(in_use) ** size // size, size)
        return list(combinations(in_use, size))
    positions, sets = {name: at for at, name in enumerate(schema.names or ())}, []
    for items in constraint:
        if isinstance(items, str) or not np.iterable(items):
            raise ValueError(
                f"interaction_cst must be a list of sets of columns, but holds {items!r:.40}. "
                'Write such as [["age", "income"], ["region"]].'
            )
        sets.append({_column(item, schema, positions) for item in items})
    return [*sets, set(in_use).difference(*sets)]


def _check_earlier(earlier: Fit, sets: list[Any]) -> None:
    """Refuse a warm start whose model would break the constraint through its earlier trees."""
    trees = earlier.model.on_host()
    for number in range(trees.n_trees):
        nodes = Nodes(trees.between(number, number + 1).nodes)
        used = set(earlier.features.columns[nodes.features[nodes.is_split]].tolist())
        if len(used) > 1 and not any(map(used.issubset, sets)):
            raise ValueError(
                f"Tree {number} of the model joins columns that interaction_cst keeps apart. Fit "
                "afresh, with warm_start=False."
            )


def constrained(
    plan: BoostingPlan, settings: BoosterSettings, schema: Schema, columns: np.ndarray
) -> BoostingPlan:
    """Give the plan the sets of `interaction_cst`. `columns` has the column of each feature."""
    if (constraint := settings.interaction_cst) is None:
        return plan
    by_column: dict[int, list[int]] = {}
    for feature, column in enumerate(columns.tolist()):
        by_column.setdefault(column, []).append(feature)
    column_sets = _column_sets(constraint, schema, list(by_column))
    if settings.earlier:
        _check_earlier(settings.earlier, column_sets)
    sets = [
        np.array(features)
        for members in column_sets
        if (features := [at for column in sorted(members) for at in by_column.get(column, ())])
    ]
    _check_size(len(sets), width := max(map(len, sets)))
    if width == len(columns):
        return plan

    def drawing_from(n_features: int) -> Rule:
        return plan.rule._replace(
            max_features=count_features(settings.max_features, n_features),
            feature_orders=hashing.feature_orders(settings.seed, n_features),
        )

    rule = drawing_from(count_features(settings.max_features_per_tree, width))
    return plan._replace(rule=rule, sets=FeatureSets.of(sets, drawing_from(len(columns))))
