"""Formats names and numbers for text and pictures."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gputrees.model.fitted import Fit
from gputrees.tables import Schema


def _printable(text: str) -> str:
    """Escape line breaks and terminal codes, so that a name stays on its own line."""
    if text.isprintable():
        return text or '""'
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def _shortened(text: str, width: int) -> str:
    # Cut from the middle, as generated names tend to differ at their ends.
    kept = (width - 3) // 2
    return text if len(text) <= width else f"{text[: width - 3 - kept]}...{text[-kept:]}"


def names_of(values: Iterable[Any], width: int) -> list[str]:
    """Return a one-line name of about `width` for each value. Alike ones get their index."""
    names = [_shortened(_printable(str(value)), width) for value in values]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} #{at}" for at, name in enumerate(names)]


def column_names(schema: Schema, width: int) -> list[str]:
    if schema.tags is not None:
        return names_of((f"x[{tag}]" for tag in schema.tags), width)
    return names_of(map(schema.label, range(schema.n_columns)), width)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(items: Sequence[str], total: int) -> str:
    """Join the first few of `total` items with commas, and say how many more there are."""
    return ", ".join([*items, f"+{total - len(items):,} more"] if total > len(items) else items)


def number(value: float, digits: int = 4) -> str:
    """Format a number to `digits` significant digits, but never round away its whole part."""
    if 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:.1f}".removesuffix(".0")
    return f"{value + 0.0:.{digits}g}"


def percent(share: float) -> str:
    """Format a share as a whole percentage. It shows 0% and 100% only where they are exact."""
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def loss_name(fit: Fit) -> str:
    if fit.boosted:
        return fit.loss.title
    titles = {"gini": "Gini impurity", "poisson": "half Poisson deviance"}
    return titles.get(fit.criterion, fit.criterion.replace("_", " "))


def stopping_measure(fit: Fit) -> tuple[str, np.ndarray | None]:
    """The name of what a booster watched on its validation rows, and its value at each round."""
    assert fit.boosted is not None
    if fit.boosted.scoring is None and fit.boosted.validation_scores is None:
        return loss_name(fit), fit.boosted.validation_history
    return names_of([fit.boosted.scoring or "score"], 40)[0], fit.boosted.validation_scores
