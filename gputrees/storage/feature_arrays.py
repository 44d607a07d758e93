"""Packs and unpacks a model's features. If they are simply its columns, nothing is stored."""

import numpy as np

from gputrees.core.arrays import starts_of
from gputrees.storage.checks import Record, check_within, require
from gputrees.tables import Schema
from gputrees.tables.calendar import PARTS, Part, has_calendar
from gputrees.tables.features import Features
from gputrees.tables.zones import find_zone


def pack_features(features: Features, schema: Schema) -> dict[str, np.ndarray]:
    if features.are_columns(schema):
        return {}
    statistics = [np.zeros(0, np.float32), *(each[0] for each in features.statistics.values())]
    parts = np.full(len(features), -1, np.int8)
    parts[list(features.calendar)] = [PARTS.index(each.name) for each in features.calendar.values()]
    return {
        "feature_columns": features.columns,
        "statistic_features": np.array(list(features.statistics), np.int64),
        "statistics": np.concatenate(statistics),
        **({"calendar_parts": parts} if features.calendar else {}),
    }


def _unpack_calendar(arrays: Record, schema: Schema, columns: np.ndarray) -> dict[int, Part]:
    if not arrays.has("calendar_parts"):
        return {}
    parts, calendar = arrays.array("calendar_parts", np.int8, len(columns)), {}
    check_within(parts, -1, len(PARTS) - 1, "calendar_parts")
    for at in np.flatnonzero(parts >= 0).tolist():
        encoding = schema.encoding(int(columns[at]))
        require(has_calendar(encoding), "calendar_parts must be read from columns of dates.")
        find_zone(encoding.zone)
        calendar[at] = Part(PARTS[parts[at]], encoding)
    return calendar


def unpack_features(arrays: Record, schema: Schema) -> tuple[Features, np.ndarray]:
    """Return the features and their `level_starts`.

    That array has an element for each feature, so a damaged count cannot make this allocate more
    than the file holds.
    """
    if not arrays.has("feature_columns"):
        starts = arrays.array("level_starts", np.int64, schema.n_columns)
        return Features(np.arange(schema.n_columns)), starts
    columns = arrays.array("feature_columns", np.int64, None)
    require(len(columns), "A model needs at least one feature.")
    check_within(columns, 0, schema.n_columns - 1, "feature_columns")
    derived = arrays.array("statistic_features", np.int64, None)
    check_within(derived, 0, len(columns) - 1, "statistic_features")
    sizes = Features(columns).n_levels(schema)[derived]
    require(
        (np.diff(derived) > 0).all() and (sizes > 0).all(),
        "statistic_features must ascend, and be read from category columns.",
    )
    values = arrays.array("statistics", np.float32, int(sizes.sum()))
    require(not np.isinf(values).any(), "statistics must be finite or missing.")
    each = np.split(values[None, :], starts_of(sizes)[:-1], axis=1)[1:]
    statistics = dict(zip(derived.tolist(), each, strict=True))
    features = Features(columns, statistics, calendar=_unpack_calendar(arrays, schema, columns))
    return features, arrays.array("level_starts", np.int64, len(columns))
