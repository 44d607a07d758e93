"""How a table becomes an export's float64 input, and where the thresholds lie in that input.

A value's *rank* is the number of the model's thresholds on its column that lie below it. So a value
is at most threshold i exactly when its rank is at most i, and small whole numbers suit any float.
"""

import json
from typing import Any

import numpy as np

from gputrees.core.arrays import to_host
from gputrees.core.keys import HIGHEST_KEY, MISSING_KEY, floats_of, keys_of
from gputrees.core.trees import LOW_WORD, Nodes
from gputrees.estimators.base import GputreesEstimator
from gputrees.export.ensemble import Ensemble
from gputrees.model.fitted import Fit, fit_of
from gputrees.tables import read_table
from gputrees.tables.calendar import LocalTimes
from gputrees.tables.columns import FLOAT32_WHOLE

_BLOCK_CELLS = 2**22


def splits_by_column(fit: Fit, wanted: np.ndarray) -> dict[int, np.ndarray]:
    """Find, for each `wanted` column, the nodes that split its own present values."""
    packed = Nodes(fit.model.on_host().nodes)
    keys, read = packed.thresholds, fit.features.columns[packed.features]
    nodes = np.flatnonzero(packed.is_split & (keys != HIGHEST_KEY) & wanted[read])
    nodes = nodes[~np.isin(packed.features[nodes], list(fit.features.calendar))]
    nodes = nodes[np.argsort(read[nodes], kind="stable")]
    columns = np.flatnonzero(wanted)
    groups = np.split(nodes, np.searchsorted(read[nodes], columns))[1:]
    return dict(zip(columns.tolist(), groups, strict=True))


def _cuts(fit: Fit, wanted: np.ndarray) -> dict[int, np.ndarray]:
    """List the distinct threshold keys of each `wanted` column."""
    if not wanted.any():
        return {}
    keys = Nodes(fit.model.on_host().nodes).thresholds
    return {column: np.unique(keys[at]) for column, at in splits_by_column(fit, wanted).items()}


class Coding:
    """Says which columns of the input hold ranks, and among which thresholds.

    Integer columns always do. With `ranks`, so does every other column that is not a category.
    The calendar parts follow the columns, as their own numbers.
    """

    def __init__(self, fit: Fit, ranks: bool) -> None:
        self.schema, features = fit.schema, fit.features
        self.parts = [(int(features.columns[at]), part) for at, part in features.calendar.items()]
        self.is_ranked = fit.schema.n_levels < 0 if ranks else fit.schema.is_integer
        self.cuts = _cuts(fit, self.is_ranked)
        for column, cuts in self.cuts.items():
            if ranks and len(cuts) > FLOAT32_WHOLE:
                raise ValueError(
                    f"{fit.schema.title(column)} has more thresholds than float32 can rank. "
                    "Use fewer or smaller trees, or export with to_onnx or to_treelite."
                )

    @staticmethod
    def of(fit: Fit, ranks: bool) -> "Coding":
        return fit.cached((Coding, ranks), lambda fit: Coding(fit, ranks))

    def matrix(self, X: Any, estimator_name: str) -> np.ndarray:
        table = read_table(X, self.schema, estimator_name=estimator_name)
        matrix = np.empty((table.n_rows, table.n_columns + len(self.parts)))
        block_rows = max(_BLOCK_CELLS // table.n_columns, 1)
        for start in range(0, table.n_rows, block_rows):
            cells = to_host(table.row_block(start, min(start + block_rows, table.n_rows)))
            block = matrix[start : start + block_rows]
            block[:, : table.n_columns] = floats_of(cells) if self.schema.has_integers else cells
            for column, cuts in self.cuts.items():
                keys = keys_of(np.ascontiguousarray(cells[:, column]))
                block[:, column] = np.where(keys == MISSING_KEY, np.nan, cuts.searchsorted(keys))
            for at, (column, part) in enumerate(self.parts, table.n_columns):
                times = LocalTimes(cells[:, column], part.encoding)
                block[:, at] = np.where(times.is_known, times.part(part.name), np.nan)
        return matrix

    def thresholds(self, ensemble: Ensemble) -> np.ndarray:
        """Find each node's highest input that goes left. Leaves and category splits get 0."""
        keys, on_part = ensemble.keys, ensemble.inputs >= self.schema.n_columns
        thresholds = np.where(keys == HIGHEST_KEY, np.inf, np.where(on_part, keys, floats_of(keys)))
        for column, nodes in splits_by_column(ensemble.fit, self.is_ranked).items():
            thresholds[nodes] = self.cuts[column].searchsorted(keys[nodes])
        return np.where(ensemble.is_split & ~ensemble.on_category, thresholds, 0.0)


def _looks_missing(values: np.ndarray) -> np.ndarray:
    """Tell which values tl2cgen takes for missing: those whose low 32 bits are all ones.

    Rounding errors make such values, as in 0.9999999999999999.
    """
    return (values.view(np.int64) & LOW_WORD == LOW_WORD) & ~np.isnan(values)


def _float_cuts(fit: Fit) -> dict[int, np.ndarray]:
    """List the distinct threshold keys of each column whose input is its own values."""
    return _cuts(fit, (fit.schema.n_levels < 0) & ~fit.schema.is_integer)


def _move_lookalikes(matrix: np.ndarray, fit: Fit) -> None:
    """Replace each value that looks missing by an adjacent float on its side of every threshold."""
    is_lookalike = _looks_missing(matrix)
    for column in np.flatnonzero(is_lookalike.any(axis=0)).tolist():
        rows = np.flatnonzero(is_lookalike[:, column])
        cuts = fit.cached(_float_cuts, _float_cuts)[column]
        keys = keys_of(matrix[rows, column])
        for neighbours in (keys - 1, keys + 1):
            is_safe = cuts.searchsorted(neighbours) == cuts.searchsorted(keys)
            is_safe &= np.isfinite(floats_of(neighbours))
            matrix[rows[is_safe], column] = floats_of(neighbours[is_safe])


def trapped_values(fit: Fit) -> list[tuple[int, float]]:
    """List the columns and values that look missing and have a threshold on either side."""
    trapped = []
    for column, cuts in _float_cuts(fit).items():
        values = floats_of(cuts[1:][cuts[1:] - 1 == cuts[:-1]])
        trapped += [(column, value) for value in values[_looks_missing(values)].tolist()]
    return trapped


def manifest(fit: Fit) -> str:
    """Write, as JSON, all that a server needs to build the input and name the outputs."""
    schema, cuts = fit.schema, Coding.of(fit, False).cuts
    columns: list[dict[str, Any]] = []
    for column in range(schema.n_columns):
        encoding = schema.encoding(column)
        columns.append({"name": schema.label(column), "kind": encoding.kind})
        if encoding.levels is not None:
            columns[-1]["levels"] = encoding.levels
        elif encoding.step is not None:
            # As text: most JSON readers would round these to float64.
            columns[-1]["thresholds"] = [
                str((key + encoding.origin) * encoding.step) for key in cuts[column].tolist()
            ]
    for column, part in Coding.of(fit, False).parts:
        source = {"column": column, "zone": part.encoding.zone}
        columns.append({"name": part.label(schema.label(column)), "kind": part.name, **source})
    classes = fit.classes
    if classes is not None and classes.dtype.kind in "Mm":
        classes = classes.astype(str)
    labels = None if classes is None else classes.tolist()
    return json.dumps({"columns": columns, "classes": labels}, default=str)


def export_input(model: GputreesEstimator, X: Any, *, ranks: bool = False) -> np.ndarray:
    """Turn any table that `model` can predict on into the float64 matrix that its exports take.

    Columns are in training order, and missing values are NaN. A category is its level's index, or
    NaN if unseen. A time, or a number that float64 would round, is its rank among the model's
    thresholds. After those columns comes one for each calendar part that the model has.

    Parameters
    ----------
    model : estimator
        A fitted gputrees estimator.
    X : table of shape (n_rows, n_features)
        As for `model.predict`.
    ranks : bool, default=False
        Give every number as its rank, as `to_sklearn(model, ranks=True)` needs.

    Returns
    -------
    ndarray of shape (n_rows, n_features + n_calendar_parts)
    """
    fit = fit_of(model)
    matrix = Coding.of(fit, ranks).matrix(X, type(model).__name__)
    _move_lookalikes(matrix, fit)
    return matrix
