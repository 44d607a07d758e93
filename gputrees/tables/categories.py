"""Category columns: finding their levels, and matching values to them."""

import math
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from gputrees.core.arrays import Array, beside, namespace, to_host
from gputrees.core.table import MAX_LEVELS
from gputrees.tables.columns import Column, factorize
from gputrees.tables.encoding import EMPTY, MAX_REPEATED_LEVELS, Encoding, Level, composed
from gputrees.tables.schema import Schema


def declared_categories(features: Any, schema: Schema) -> set[int]:
    """Return the columns that `categorical_features` picks, by name, by index or with a mask."""
    if features is None or (isinstance(features, str) and features == "from_dtype"):
        return set()
    if isinstance(features, str | bytes) or not isinstance(features, Iterable):
        raise ValueError(
            "categorical_features must be a list of column names or indices, a boolean mask or "
            f"None, not {features!r}."
        )
    picks = features.tolist() if hasattr(features, "tolist") else list(features)
    if picks and all(isinstance(pick, bool | np.bool_) for pick in picks):
        if len(picks) != schema.n_columns:
            raise ValueError(
                f"categorical_features is a mask of {len(picks)} flags, but X has "
                f"{schema.n_columns} columns. Give one flag for each column."
            )
        return {column for column, pick in enumerate(picks) if pick}
    positions = {name: column for column, name in enumerate(schema.names or ())}
    return {_position(pick, positions, schema.n_columns) for pick in picks}


def _position(pick: Any, positions: dict[str, int], n_columns: int) -> int:
    if isinstance(pick, str):
        if pick in positions:
            return positions[pick]
        reason = "no such column" if positions else "no column names"
        raise ValueError(
            f"categorical_features names {pick!r}, but X has {reason}. "
            "Use a name from a data frame, or an index."
        )
    if isinstance(pick, Integral) and not isinstance(pick, bool) and 0 <= int(pick) < n_columns:
        return int(pick)
    raise ValueError(
        f"categorical_features holds {pick!r}. Use a column name, or an index from 0 to "
        f"{n_columns - 1}."
    )


def with_codes(column: Column) -> Column:
    """Return the same column, as distinct values and codes."""
    if column.codes is not None:
        return column
    distinct, present_codes = factorize(column.present())
    codes = namespace(distinct).full(column.missing.shape, -1, dtype=np.int64)
    codes[~column.missing] = present_codes
    return replace(column, values=distinct, codes=codes)


def count_values(column: Column) -> tuple[Array, Array]:
    """Return the distinct values and their numbers of rows. With codes, a number may be 0."""
    if column.codes is None:
        return namespace(column.values).unique(column.present(), return_counts=True)
    codes = column.codes[~column.missing] if column.missing.any() else column.codes
    return column.values, np.bincount(codes, minlength=len(column.values))


def one_spelling(column: Column) -> Column:
    """Merge texts that Unicode holds to be the same, under the least spelling that occurs."""
    if column.kind != "text" or all(map(str.isascii, texts := column.values.tolist())):
        return column
    forms = list(map(composed, texts))
    if len(set(forms)) == len(forms):
        return column
    least = dict(sorted(zip(forms, texts, strict=True), reverse=True))
    positions = {form: at for at, form in enumerate(least)}
    codes = np.array([*map(positions.get, forms), -1]).take(np.asarray(column.codes))
    return replace(column, values=np.fromiter(least.values(), object), codes=codes)


def find_levels(column: Column, title: str) -> Encoding:
    """List the values that occur in the column, in order. Of very many, keep those that recur."""
    distinct, counts = count_values(column)
    # A level of one row teaches nothing, and an identifier would make the model as large as X.
    least = 2 if int((counts > 0).sum()) > MAX_LEVELS else 1
    distinct = distinct[counts >= least]
    if not len(distinct):
        return EMPTY
    if len(distinct) > MAX_REPEATED_LEVELS:
        raise ValueError(
            f"{title} has {len(distinct):,} levels that occur more than once, and the limit is "
            f"{MAX_REPEATED_LEVELS:,}. Drop it if it is an identifier, or merge its rare levels."
        )
    levels = levels_of(distinct, column)
    if len(set(levels)) < len(distinct):
        raise ValueError(
            f"{title} has categories that differ too little to be told apart. Convert it to text."
        )
    # One rare row more allows for what a small table cannot show.
    rare_share = min((int(counts[counts <= 2].sum()) + 1) / int(counts.sum()), 1.0)
    return Encoding(column.kind, levels=tuple(sorted(levels)), rare_share=rare_share)


def completed(encoding: Encoding, column: Column, title: str) -> Encoding:
    """Add a warm start's levels to those that a model kept, as it may have dropped any of them."""
    found = find_levels(one_spelling(column), title)
    if not encoding.levels:
        return found
    levels = list(found.levels or ())
    new = [level for level, code in zip(levels, encoding.codes_of(levels), strict=True) if code < 0]
    return replace(encoding, levels=tuple(sorted([*encoding.levels, *new])), is_partial=False)


def levels_of(distinct: Array, column: Column) -> list[Level]:
    values = to_host(distinct).tolist()
    if column.kind == "text":
        return values
    if column.kind == "number":
        return [_plain_number(value) for value in values]
    tick = column.tick.numerator if column.tick.denominator == 1 else column.tick
    return [math.ceil(value * tick) for value in values]


def _plain_number(value: Any) -> Level:
    if isinstance(value, int):
        return value
    return int(value) if int(value) == value else float(value)


def to_codes(column: Column, encoding: Encoding) -> Array:
    """Return each row's level as a float32 cell, or NaN where it is missing or unseen."""
    column = with_codes(column)
    # The last entry serves the missing rows.
    found = np.array([*encoding.codes_of(levels_of(column.values, column)), -1], np.float32)
    found[found < 0] = np.nan
    return beside(column.missing, found).take(column.codes)
