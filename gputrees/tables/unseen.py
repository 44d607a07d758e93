"""Levels that a model does not know. They count as missing, which is not always what was meant."""

import math
from dataclasses import replace

import numpy as np

from gputrees.core.arrays import Array, namespace, to_host
from gputrees.core.table import MAX_LEVELS
from gputrees.tables.categories import count_values, levels_of
from gputrees.tables.columns import Column
from gputrees.tables.encoding import FEW_RARE, Encoding, fold

# Fewer rows could be unseen by chance.
LEAST_UNSEEN_ROWS = 5
# Among more levels than these, if they are rare, two may differ in case alone by chance.
_FEW_LEVELS = 50


def _are_far_commoner(n_unseen: int, n_rows: int, rare_share: float) -> bool:
    """Whether unseen levels have thrice their expected odds and 1% more, beyond any chance."""
    share = min(3 * rare_share / (1 + 2 * rare_share) + 0.01, 1.0)
    error = math.sqrt(n_rows * share * (1 - share))
    return n_unseen >= LEAST_UNSEEN_ROWS and n_unseen > n_rows * share + 3 * error


def _least_misspelt(encoding: Encoding, n_rows: int) -> int:
    """Return how many rows must hold another spelling of a level for that not to be chance."""
    n_levels = len(encoding.levels or ())
    if len(encoding.folded_levels) < n_levels:  # Training had several spellings too.
        return max(LEAST_UNSEEN_ROWS, n_rows // 5)
    if encoding.rare_share <= FEW_RARE or n_levels <= _FEW_LEVELS:
        return 1
    return max(LEAST_UNSEEN_ROWS, n_rows // 100)


def prediction_doubt(column: Column, cells: Array, encoding: Encoding, title: str) -> str | None:
    """Doubt levels that are only spelt differently, and unseen ones that are too common."""
    if encoding.levels is None or (unseen := _unseen(column, cells)) is None:
        return None
    values, counts = unseen
    n_rows = int((~column.missing).sum())
    if column.kind == "text":
        known = encoding.folded_levels
        is_variant = np.array([fold(text) in known for text in values])
        if counts[is_variant].sum() >= _least_misspelt(encoding, n_rows):
            variant = _commonest(values[is_variant], counts[is_variant])[0]
            return (
                f"{title} holds {variant!r:.60}, but held {known[fold(variant)]!r:.60} in "
                "training. Letter case, accents, spaces and leading zeros matter, so this level "
                "counts as missing. Spell the levels as they were spelt then."
            )
    if _are_far_commoner(int(counts.sum()), n_rows, encoding.rare_share):
        return (
            f"{title} holds levels that the model does not know, such as "
            f"{_show(column, values, counts)}, in {counts.sum() / n_rows:.0%} of its rows. That is "
            "far more than training suggested, and they count as missing. Training had levels such "
            f"as {_show_level(encoding)}. Give the column in the same form, or fit a new model."
        )
    return None


def warm_start_doubt(column: Column, cells: Array, encoding: Encoding, title: str) -> str | None:
    """Doubt any new level that a new model would learn something from."""
    is_empty = encoding.kind == "empty"
    if not (is_empty or encoding.levels) or (unseen := _unseen(column, cells)) is None:
        return None
    values, counts = unseen
    n_levels, n_present = int((count_values(column)[1] > 0).sum()), int((~column.missing).sum())
    if is_empty and column.kind != "text":
        # Only a very large identifier was left empty although it had values.
        is_identifier = n_levels > MAX_LEVELS and column.values.dtype.kind != "f"
    else:
        is_identifier = n_levels > min(max(_FEW_LEVELS, n_present // 2), MAX_LEVELS)
    if is_identifier and counts.max() == 1:
        return None
    return (
        f"{title} holds {'values' if is_empty else 'levels'} that the model does not know, such as "
        f"{_show(column, values, counts)}. A warm start cannot learn them, so they count as "
        "missing. To use them, fit a new model on all the rows."
    )


def _unseen(column: Column, cells: Array) -> tuple[np.ndarray, np.ndarray] | None:
    """The distinct values whose cells are missing although they are not, and their counts."""
    is_unseen = namespace(cells).isnan(cells) & ~column.missing
    if not is_unseen.any():
        return None
    values, counts = map(to_host, count_values(replace(column, missing=~is_unseen)))
    return values[counts > 0], counts[counts > 0]


def _commonest(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Pick the commonest value, as an array of one. A tie goes to the least in any container."""
    return values[counts == counts.max()].min(keepdims=True)


def _show(column: Column, values: np.ndarray, counts: np.ndarray) -> str:
    levels = levels_of(_commonest(values, counts), column)
    return _show_level(Encoding(column.kind, tuple(levels)))


def _show_level(encoding: Encoding) -> str:
    """Write the encoding's first level, whose index has the key 0."""
    return f"{encoding.show(0)!r:.60}" if encoding.kind == "text" else encoding.show(0)
