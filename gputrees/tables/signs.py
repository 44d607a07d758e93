"""`monotonic_cst`: the sign of each column, and the order of a category that has one."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from gputrees.tables.categories import levels_of, with_codes
from gputrees.tables.encoding import Encoding
from gputrees.tables.frames import ordered_levels
from gputrees.tables.schema import Schema


def read_signs(monotonic_cst: Any, schema: Schema) -> np.ndarray | None:
    """Return each column's sign as int8, or None if no column is constrained."""
    if monotonic_cst is None:
        return None
    if isinstance(monotonic_cst, dict):
        positions = {name: column for column, name in enumerate(schema.names or ())}
        if unknown := [name for name in monotonic_cst if name not in positions]:
            reason = "no such column" if positions else "no column names"
            raise ValueError(
                f"monotonic_cst names {unknown[0]!r}, but X has {reason}. Use names from a data "
                "frame, or a list with a sign for each column."
            )
        columns, given = [positions[name] for name in monotonic_cst], list(monotonic_cst.values())
    else:
        listed = np.asarray(monotonic_cst, object)
        if listed.shape != (schema.n_columns,):
            raise ValueError(
                f"monotonic_cst has shape {listed.shape}, but X has {schema.n_columns} columns. "
                "Give a sign for each, with 0 for no constraint."
            )
        columns, given = list(range(schema.n_columns)), listed.tolist()
    for sign in given:
        if not (isinstance(sign, Real) and sign in (-1, 0, 1)):
            raise ValueError(
                f"monotonic_cst holds {sign!r:.40}. Use 1 for a rise, -1 for a fall, or 0 for "
                "no constraint."
            )
    signs = np.zeros(schema.n_columns, np.int8)
    signs[columns] = given
    return signs if signs.any() else None


def ranked(encoding: Encoding, series: Any, title: str) -> Encoding:
    """Return a category's encoding with the order of its type, if that has one.

    It then has the levels that no row holds too. As unseen ones, they would leave the order.
    """
    if encoding.levels is None or (column := ordered_levels(series, title)) is None:
        return encoding
    column = with_codes(column)
    distinct = levels_of(column.values, column)
    in_order = [distinct[code] for code in np.asarray(column.codes)[~column.missing]]
    ranks = {level: rank for rank, level in enumerate(dict.fromkeys(in_order))}
    levels = tuple(sorted(ranks))
    return replace(encoding, levels=levels, ranks=tuple(ranks[level] for level in levels))


def check_orders(signs: np.ndarray, schema: Schema) -> None:
    for column, encoding in schema.encodings:
        if signs[column] and encoding.levels is not None and encoding.ranks is None:
            raise ValueError(
                f"{schema.title(column)} holds categories that have no single order, so "
                "monotonic_cst cannot apply to it. Make it an ordered pandas categorical, a Polars "
                "Enum or an ordered Arrow dictionary, with the same levels throughout."
            )
