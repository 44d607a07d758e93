"""Finds text columns that serve a fit badly as categories, so that their owner can be told.

Their values may be too varied to learn from, or may be numbers or dates that have lost their order.
"""

import heapq
import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import filterfalse

from gputrees.tables.categories import count_values
from gputrees.tables.columns import Column
from gputrees.tables.encoding import Encoding

# A fit keeps every level of a column that has no more than this, however rare the levels are.
_ALWAYS_KEPT = 4
# So few values lose little as categories if they recur, and they are often codes.
_FEW = 20
_SAMPLE_SIZE, _LONGEST, _N_SHOWN = 100, 64, 3
# Between them, these write every common style of decimal mark and of grouping.
_LOCALES = {"en_US": ",", "de_DE": ".", "en_IN": ","}
# The digits, with any signs before them and any unit after them: "-$1,200" or "12.5 kg".
_AMOUNT = re.compile(r"\W*?(\.?\d(?:.*\d)?)\D*")
_DIGIT, _GAP, _LEADING_ZERO = re.compile(r"\d"), re.compile(r"[\s'\u2019]"), re.compile(r"0\d")


def is_number(text: str) -> bool:
    """Whether Babel reads the text as a number, apart from the signs and the unit around it."""
    amount = _AMOUNT.fullmatch(text)
    if amount is None or _LEADING_ZERO.match(amount[1]):  # Only a code starts with a zero.
        return False
    from babel.numbers import parse_decimal

    for locale, separator in _LOCALES.items():
        with suppress(ValueError, ArithmeticError):
            parse_decimal(_GAP.sub(separator, amount[1]), locale, strict=True)
            return True
    return False


def is_date(text: str) -> bool:
    """Whether dateutil reads the text as a date or a time. Bare digits could be anything."""
    if text.isdigit() or not _DIGIT.search(text):
        return False
    from dateutil.parser import parse

    with suppress(ValueError, ArithmeticError):
        parse(text, ignoretz=True)
        return True
    return False


_DISGUISES = {
    "numbers": (is_number, "pandas.to_numeric, once only digits and a decimal point are left"),
    "dates or times": (is_date, "pandas.to_datetime"),
}


def _mostly(texts: Sequence[str], parses: Callable[[str], bool]) -> bool:
    """Whether three in four of an evenly spaced sample of the texts parse."""
    sample, n_failed = texts[:: len(texts) // _SAMPLE_SIZE + 1], 0
    for text in sample:
        n_failed += len(text) > _LONGEST or not parses(text)
        if 4 * n_failed > len(sample):
            return False
    return True


def _conversion(texts: list[str], encoding: Encoding) -> str | None:
    """Say how to convert the texts, if they are numbers or dates."""
    # Levels are sorted, so their sample is the same whatever container held the column.
    ordered = list(map(str, encoding.levels)) if encoding.levels else texts
    for kind, (parses, how) in _DISGUISES.items():
        if _mostly(ordered, parses):
            marker = min((text for text in texts if not _DIGIT.search(text)), default=None)
            first = "" if marker is None else f"Replace {marker!r:.40} with a missing value. "
            return f"It looks like {kind}. {first}Convert it to {kind} with {how}."
    return None


def text_doubt(column: Column, encoding: Encoding, title: str) -> str | None:
    """Say what to do about a text column whose values seldom recur, or that is in disguise."""
    values, counts = count_values(column)
    n_rows, n_single = int(counts.sum()), int((counts == 1).sum())
    if len(values) <= _ALWAYS_KEPT or encoding.ranks:
        return None
    is_one_off = 2 * n_single > n_rows
    if not is_one_off and (column.is_category or len(values) <= min(_FEW, n_rows // 2)):
        return None
    advice = _conversion(values.tolist(), encoding)
    if is_one_off:
        extent = "its values" if n_single == n_rows else f"{n_single:,} of its {n_rows:,} values"
        problem = f"The fit learns little or nothing from {extent}, as those occur only once."
        values = values[counts == 1]
        advice = advice or "Drop it if it is an identifier, or derive columns whose values recur."
    elif advice:
        problem = "It is read as categories, which have no order."
    else:
        return None
    shown = ", ".join(f"{text!r:.40}" for text in heapq.nsmallest(_N_SHOWN, values))
    return (
        f"{title} is text, such as {shown}. {problem} {advice} "
        "To keep it as it is with no warning, name it in categorical_features."
    )


def odd_text(column: Column) -> str:
    """Return a value of a text column: one that is not a plain number, if there is any."""

    def is_plain(text: str) -> bool:
        with suppress(ValueError):
            return math.isfinite(float(text))
        return False

    texts = column.values.tolist()
    return min(filterfalse(is_plain, texts), default=texts[0])
