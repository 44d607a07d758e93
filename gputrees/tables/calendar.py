"""The calendar parts of a time column: its hour, weekday, day of the month and month.

Each is an integer feature, whose key is the part's own number.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gputrees.core.arrays import Array, beside, namespace
from gputrees.core.keys import HIGHEST_KEY, LOWEST_KEY, MISSING_KEY
from gputrees.tables.columns import SECOND
from gputrees.tables.encoding import Encoding
from gputrees.tables.zones import on_clocks

HOUR, WEEKDAY, DAY_OF_MONTH, MONTH = PARTS = ("hour", "weekday", "day of the month", "month")
_WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
_MONTHS = "January February March April May June July August September October November December"
# What each number of each part is called.
_WORDS = {
    HOUR: {hour: str(hour) for hour in range(24)},
    WEEKDAY: dict(enumerate(_WEEKDAYS.split())),
    DAY_OF_MONTH: {day: str(day) for day in range(1, 32)},
    MONTH: dict(enumerate(_MONTHS.split(), 1)),
}
# The calendar repeats after 400 years. These are the days on which their months start, from 1970.
_CYCLE_DAYS, _CYCLE_MONTHS = 146_097, 4800
_MONTH_STARTS = np.arange(_CYCLE_MONTHS).astype("M8[M]").astype("M8[D]").astype(np.int64)


def has_calendar(encoding: Encoding) -> bool:
    """Whether a column's keys count seconds, or fractions of a second, from 1970."""
    is_dated = encoding.kind in ("datetime", "instant") and not encoding.origin
    return is_dated and encoding.step is not None and SECOND % encoding.step == 0


class LocalTimes:
    """Reads a column's keys on the clocks of its zone. Hours, days and months count from 1970."""

    def __init__(self, keys: Array, encoding: Encoding) -> None:
        assert encoding.step is not None
        self._xp = xp = namespace(keys)
        # A time beyond the range of the keys has lost its date.
        self.is_known = (keys > LOWEST_KEY) & (keys < HIGHEST_KEY)
        seconds = xp.where(self.is_known, keys, 0) // (SECOND // encoding.step)
        self.hours = on_clocks(seconds, encoding.zone) // 3600
        self.days = self.hours // 24

    @cached_property
    def months(self) -> Array:
        starts = beside(self.days, _MONTH_STARTS)
        within = self._xp.searchsorted(starts, self.days % _CYCLE_DAYS, side="right") - 1
        return self.days // _CYCLE_DAYS * _CYCLE_MONTHS + within

    def part(self, name: str) -> Array:
        """Return the keys of one of `PARTS`."""
        if name == HOUR:
            numbers = self.hours % 24
        elif name == WEEKDAY:
            numbers = (self.days + 3) % 7  # 1970 began on a Thursday.
        elif name == MONTH:
            numbers = self.months % 12 + 1
        else:
            firsts = beside(self.days, _MONTH_STARTS)[self.months % _CYCLE_MONTHS]
            numbers = self.days % _CYCLE_DAYS - firsts + 1
        return self._xp.where(self.is_known, numbers, MISSING_KEY)


class Part(NamedTuple):
    """One of `PARTS`, with the encoding of the column that it is read from."""

    name: str
    encoding: Encoding

    def label(self, column_label: str) -> str:
        return f"{self.name} of {column_label}"

    def show(self, key: int) -> str:
        return _WORDS[self.name].get(key, str(key))

    def values_up_to(self, key: int) -> list[str]:
        return [f"{self.name} {word}" for at, word in _WORDS[self.name].items() if at <= key]
