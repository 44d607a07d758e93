"""Keeps a model's levels to those that it can use, since a level may be a name or an address.

A warm start finds the others again in its table, so that it reads the same rows in the same way.
"""

from dataclasses import replace

import numpy as np

from gputrees.binning.pieces import level_starts
from gputrees.core.table import MAX_LEVELS
from gputrees.core.trees import MISSING_PLACE
from gputrees.model.fitted import Fit
from gputrees.model.prediction import Model
from gputrees.tables.encoding import EMPTY, Encoding
from gputrees.tables.features import Features

Encodings = tuple[tuple[int, Encoding], ...]  # as in `Schema`


def _places(fit: Fit, feature: int) -> np.ndarray:
    """Return the (n_trees, n_levels) places of an ordered feature."""
    trees, encoding = fit.model.on_host(), fit.schema.encoding(int(fit.features.columns[feature]))
    return trees.places[:, trees.level_starts[feature] :][:, : len(encoding.levels or ())]


def _taken(values: np.ndarray, codes: np.ndarray, missing: float) -> np.ndarray:
    """Pick these columns of `values`, with `missing` for a code of -1."""
    return np.concatenate([values, np.full((len(values), 1), missing, values.dtype)], 1)[:, codes]


def with_encodings(fit: Fit, encodings: Encodings) -> Fit:
    """Return the same model for columns that have other levels. New ones count as missing."""
    schema, columns = replace(fit.schema, encodings=encodings), fit.features.columns
    if encodings == fit.schema.encodings:
        return replace(fit, schema=schema)
    trees, statistics, places = fit.model.on_host(), {}, []
    for feature in np.flatnonzero(schema.n_levels[columns] > 0).tolist():
        before, after = (each.encoding(int(columns[feature])) for each in (fit.schema, schema))
        codes = np.array([before.level_codes.get(level, -1) for level in after.levels or ()])
        if trees.level_starts[feature] < 0:
            values = fit.features.statistics.get(feature, np.zeros((1, 0), np.float32))
            statistics[feature] = _taken(values, codes, np.nan)
        elif len(codes) <= MAX_LEVELS:
            places.append(_taken(_places(fit, feature), codes, MISSING_PLACE))
        else:
            raise ValueError(
                f"{schema.title(int(columns[feature]))} would have over {MAX_LEVELS:,} levels, "
                "which the model's trees cannot hold. Fit afresh, with warm_start=False."
            )
    features = Features(columns, statistics, calendar=fit.features.calendar)
    trees = trees._replace(
        level_starts=level_starts(features.n_levels(schema)),
        places=np.ascontiguousarray(np.concatenate([trees.places[:, :0], *places], axis=1)),
    )
    return replace(fit, model=Model(trees), schema=schema, features=features)


def _are_used(fit: Fit, column: int, n_levels: int) -> np.ndarray:
    """Mark the levels that some feature tells from missing. Few, ordered levels all count."""
    own = np.flatnonzero(fit.features.columns == column).tolist()
    statistics = fit.features.statistics
    if own and not statistics.keys() & own:
        return np.ones(n_levels, bool)
    is_used = np.zeros(n_levels, bool)
    for feature in own:
        if feature in statistics:
            is_used |= ~np.isnan(statistics[feature][0])
        else:
            is_used |= (_places(fit, feature) != MISSING_PLACE).any(axis=0)
    return is_used


def without_unused_levels(fit: Fit, may_renumber: bool = True) -> Fit:
    """Drop the levels that the model reads as missing, which changes no prediction.

    Unless it `may_renumber` the others, only a column with no usable level loses any.
    """
    changed = {}
    for column, encoding in fit.schema.encodings:
        if not encoding.levels or (is_used := _are_used(fit, column, len(encoding.levels))).all():
            continue
        if not is_used.any():
            changed[column] = replace(EMPTY, is_partial=True)
        elif may_renumber:
            levels = tuple(encoding.levels[code] for code in np.flatnonzero(is_used))
            # More levels than there were rare rows: these were copied, so they had more rows.
            rare_share, n_dropped = encoding.rare_share, len(is_used) - len(levels)
            if n_dropped > rare_share * fit.n_rows:
                rare_share = max(rare_share, n_dropped / len(is_used))
            changed[column] = replace(
                encoding, levels=levels, rare_share=rare_share, is_partial=True
            )
    if not changed:
        return fit
    return with_encodings(fit, tuple((dict(fit.schema.encodings) | changed).items()))
