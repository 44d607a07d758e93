"""Text that is really numbers or dates. Where it could as well be codes, nothing is said."""

import re

from gputrees.tables.columns import Column

# So few values lose little as categories, and are often codes.
_FEW = 20
_LEAST_JUDGED = 5
# As many markers such as "?" and "n/a" may stand among the values, or else one in a hundred.
_MOST_MARKERS = 5
_LONGEST = 64

_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₪¢]|USD|EUR|GBP|CHF|JPY|kr\.?|zł)"
_GROUPED = r"\d{1,3}(?:,\d\d)*(?:[,.'\u2019 \u00a0\u202f]\d{3})+"
_DIGITS = rf"(?:(?:{_GROUPED}|\d+)(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?"
_NUMBER = re.compile(rf"\(?[-+−]?(?:{_CURRENCY}\s?[-−]?)?{_DIGITS}\s?(?:%|{_CURRENCY})?\)?")
_PLAIN = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
# What a code, a telephone number or an identifier that was once a float may look like.
_WHOLE = re.compile(r"[-+]?[\d ]+(?:\.0)?")
_LEADING_ZERO = re.compile(r"0\d")
_LETTERED = re.compile(r"\d[a-z]|[a-z]-?\d", re.IGNORECASE)
_SPACE = re.compile(r"\s")

_YEAR, _MONTH, _DAY = r"(?:1[6-9]|2[01])\d\d", r"(?:0?[1-9]|1[0-2])", r"(?:[0-2]?\d|3[01])"
_NAME = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DATES = (
    rf"{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}",
    rf"{_DAY}[-/.]{_DAY}[-/.]{_YEAR}",
    rf"{_DAY}/{_DAY}/\d\d",
    rf"(?:{_DAY}[-/ .]*)?{_NAME}[-/ ,]*{_YEAR}",
    rf"{_DAY}[-/ ]?{_NAME}[-/ ]?\d\d",
    rf"{_NAME} {_DAY}(?:st|nd|rd|th)?,? {_YEAR}",
    rf"{_YEAR}-(?:0[1-9]|1[0-2])",
)
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_CLOCK = r"(?:T|,? +|:)\d\d?:\d\d[\d:.,]*(?: ?[ap]m)?(?: ?[a-z]{1,4})?(?: ?[-+][\d:]+)?"
_DATE = re.compile(rf"(?:{_WEEKDAY})?(?:{'|'.join(_DATES)})(?:{_CLOCK})?", re.IGNORECASE)


def disguise_doubt(column: Column, title: str) -> str | None:
    """What to tell the owner of a text column, if its values are numbers or dates."""
    texts = column.values.tolist()
    is_few = len(texts) <= _FEW and 2 * len(texts) <= int((~column.missing).sum())
    # Bare digits are as likely an identifier, and a million of those are passed at a glance.
    if is_few or len(texts) < _LEAST_JUDGED or all(map(str.isdigit, texts)):
        return None
    if (found := _split(texts, _NUMBER)) and not _are_codes(*found):
        kind, how = "numbers", "pandas.to_numeric"
        if unparsed := [text for text in found[0] if not _PLAIN.fullmatch(text)]:
            found = unparsed, found[1]
            how = "only digits and a decimal point left, then pandas.to_numeric"
    elif found := _split(texts, _DATE):
        kind, how = "dates", "pandas.to_datetime"
    else:
        return None
    values, markers = found
    marker = f" Replace {min(markers)!r:.40} with a missing value." if markers else ""
    return (
        f"{title} is text, so it is read as categories with no order, but it looks like {kind}, "
        f"such as {min(values)!r}.{marker} Convert it to {kind} (with {how}), or name it in "
        "categorical_features if it does hold categories."
    )


def _split(texts: list[str], pattern: re.Pattern[str]) -> tuple[list[str], list[str]] | None:
    """The texts that match and those that do not, if nearly all do."""
    most = min(max(_MOST_MARKERS, len(texts) // 100), len(texts) // 4)
    values: list[str] = []
    markers: list[str] = []
    for text in texts:
        is_value = len(text) <= _LONGEST and pattern.fullmatch(text.strip())
        (values if is_value else markers).append(text)
        if len(markers) > most:
            return None
    return values, markers


def _are_codes(numbers: list[str], markers: list[str]) -> bool:
    stripped = [number.strip() for number in numbers]
    if any(map(_LEADING_ZERO.match, stripped)):
        return True
    if not all(map(_WHOLE.fullmatch, stripped)):
        return False
    widths = set(map(len, stripped))
    is_fixed = len(widths) == 1 and min(widths) >= 5
    if len(numbers) <= _FEW or is_fixed or max(widths) > 15 or any(map(_LETTERED.search, markers)):
        return True
    # Whole numbers betray themselves only by what kept a parser from reading them.
    return not markers and not any(map(_SPACE.search, numbers))


def odd_text(column: Column) -> str:
    """A value of a text column: if there is one, one that no parser would take for a number."""
    texts = column.values.tolist()
    return min((text for text in texts if not _PLAIN.fullmatch(text)), default=texts[0])
