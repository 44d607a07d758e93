"""Column labels: recording them in training, and matching columns by them afterwards."""

import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from gputrees.core.callers import users_stack_level
from gputrees.tables.schema import Schema

_MAX_LISTED = 10


def labelled_schema(n_columns: int, labels: Sequence[Any] | None) -> Schema:
    """Return a schema of plain columns that bear these labels."""
    if labels is None:
        return Schema(n_columns)
    if all(isinstance(label, str) for label in labels):
        schema = Schema(n_columns, names=tuple(map(str, labels)))
    else:
        schema = Schema(n_columns, tags=tuple(repr(_plain(label)) for label in labels))
    identities = schema.names or schema.tags or ()
    if len(set(identities)) < n_columns:
        repeated = [label for label, count in Counter(identities).items() if count > 1]
        raise ValueError(
            f"X has duplicated column names:\n{_listing(repeated)}Give each column its own name."
        )
    return schema


def _plain(label: Any) -> Any:
    """Return the label without the NumPy types that would show in its repr."""
    if isinstance(label, tuple):
        return tuple(map(_plain, label))
    label = label.item() if isinstance(label, np.number | np.str_ | np.bool_) else label
    return int(label) if isinstance(label, float) and label.is_integer() else label


def _listing(labels: list[str]) -> str:
    shown = sorted(labels)[:_MAX_LISTED] + ["..."] * (len(labels) > _MAX_LISTED)
    return "".join(f"- {label}\n" for label in shown)


def match_columns(
    n_columns: int, labels: Sequence[Any] | None, schema: Schema, estimator_name: str
) -> list[int] | None:
    """Return where each training column is in X, or None if they are in place."""
    has_names = False
    if labels is not None:
        given = labelled_schema(n_columns, labels)
        has_names = given.names is not None
        if given.names is not None and schema.names is not None:
            return _order(given.names, schema.names)
        found, expected = given.all_tags(), schema.all_tags()
        if found and expected and ((given.tags and schema.tags) or set(found) & set(expected)):
            return _order(found, expected)
    if has_names:
        message = f"X has feature names, but {estimator_name} was fitted without feature names"
        warnings.warn(message, UserWarning, stacklevel=users_stack_level())
    elif schema.names is not None:
        warnings.warn(
            f"X does not have valid feature names, but {estimator_name} was fitted with "
            "feature names",
            UserWarning,
            stacklevel=users_stack_level(),
        )
    if n_columns != schema.n_columns:
        raise ValueError(
            f"X has {n_columns} features, but {estimator_name} is expecting {schema.n_columns} "
            "features as input."
        )
    return None


def _order(found: tuple[str, ...], expected: tuple[str, ...]) -> list[int] | None:
    if found == expected:
        return None
    extra, missing = list(set(found) - set(expected)), list(set(expected) - set(found))
    if extra or missing:
        message = "The feature names should match those that were passed during fit.\n"
        if extra:
            message += f"Feature names unseen at fit time:\n{_listing(extra)}"
        if missing:
            message += f"Feature names seen at fit time, yet now missing:\n{_listing(missing)}"
        raise ValueError(f"{message}Pass the training columns and no others, in any order.")
    positions = {label: column for column, label in enumerate(found)}
    return [positions[label] for label in expected]
