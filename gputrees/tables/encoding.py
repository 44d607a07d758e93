"""How one column's values map to cells, and back to something a reader knows."""

import math
import unicodedata
from dataclasses import dataclass, field, fields, replace
from fractions import Fraction
from functools import cached_property, partial
from itertools import pairwise, repeat
from typing import Any, TypeAlias

import numpy as np

from gputrees.core.keys import HIGHEST_KEY, MISSING_KEY, floats_of
from gputrees.tables.columns import DAY, FLOAT32_WHOLE, KIND_NAMES, NANOSECONDS, SECOND, Kind

Level: TypeAlias = bool | int | float | str

# A level's index is a float32 cell.
MAX_REPEATED_LEVELS = FLOAT32_WHOLE
FEW_RARE = 0.1  # Up to this `rare_share`, a column's levels count as common.

# "ü" may be one character, or "u" and a combining mark. The composed form is the first.
composed = partial(unicodedata.normalize, "NFC")


@dataclass(frozen=True)
class Encoding:
    """A category has `levels`. An integer column has a `step`: key k is `(k + origin) * step`.

    Any other column is a float. Times count nanoseconds, as levels too. A category under a monotone
    constraint has `ranks`, which give each level's position in the order of its type.

    `rare_share` is the share of training rows whose level has only one or two rows. About as many
    new rows will have a level that the model cannot use. It only decides a warning.

    `is_partial` says that the model dropped levels that it could not use, or all of them.

    `zone` names the time zone in which the column's calendar parts are read. It changes no key.
    """

    kind: Kind = "number"
    levels: tuple[Level, ...] | None = None
    step: Fraction | None = None
    origin: int = 0
    rare_share: float = field(default=1.0, compare=False)
    ranks: tuple[int, ...] | None = None
    is_partial: bool = field(default=False, compare=False)
    zone: str = field(default="UTC", compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Encoding, tuple(getattr(self, part.name) for part in fields(self))

    @cached_property
    def level_codes(self) -> dict[Level, int]:
        return {level: code for code, level in enumerate(self.levels or ())}

    @cached_property
    def _composed_codes(self) -> dict[str, int]:
        """Map the composed form of each text level that is not in that form to its code."""
        pairs = ((composed(str(level)), level) for level in self.levels or ())
        return {form: self.level_codes[level] for form, level in pairs if form != level}

    def codes_of(self, levels: list[Level]) -> list[int]:
        """Find each level's code, or -1. Text matches as it is, or else in its composed form."""
        known = self.level_codes
        codes = list(map(known.get, levels, repeat(-1)))
        if self.kind == "text" and -1 in codes:
            for at in [at for at, code in enumerate(codes) if code < 0]:
                form = composed(str(levels[at]))
                codes[at] = known.get(form, self._composed_codes.get(form, -1))
        return codes

    @cached_property
    def folded_levels(self) -> dict[str, Level]:
        return {fold(str(level)): level for level in self.levels or ()}

    def level_values(self) -> tuple[Any, ...]:
        if self.kind in ("number", "text"):
            return self.levels or ()
        return tuple(_time_value(self.kind, int(level)) for level in self.levels or ())

    def show(self, key: int) -> str:
        if key == MISSING_KEY:
            return "missing"
        if key == HIGHEST_KEY:
            return "inf"
        if self.step is not None:
            return _show_exact(self.kind, (key + self.origin) * self.step)
        number = float(floats_of(np.array([key], np.int64))[0])
        if self.levels is not None and number.is_integer() and 0 <= number < len(self.levels):
            level = self.levels[int(number)]
            is_plain = self.kind in ("number", "text")
            return str(level) if is_plain else _show_exact(self.kind, Fraction(level))
        return repr(number).removesuffix(".0")

    def to_json(self) -> dict[str, Any]:
        if self.is_partial:
            return replace(self, is_partial=False).to_json() | {"partial": True}
        if self.levels is not None:
            rare = {"rare_share": self.rare_share} if self.rare_share < 1 else {}
            ranks = {"ranks": list(self.ranks)} if self.ranks else {}
            return {"kind": self.kind, "levels": list(self.levels), **rare, **ranks}
        if self.step is not None:
            step = [self.step.numerator, self.step.denominator]
            zone = {} if self.zone == "UTC" else {"zone": self.zone}
            return {"kind": self.kind, "step": step, "origin": self.origin, **zone}
        return {"kind": self.kind}

    @classmethod
    def from_json(cls, data: Any) -> "Encoding":
        match data:
            case {"partial": True, **rest} if "step" not in rest and "ranks" not in rest:
                return replace(cls.from_json(rest), is_partial=True)
            case {"kind": "empty", **rest} if not rest:
                return EMPTY
            case {"ranks": list(ranks), **rest} if all(type(rank) is int for rank in ranks):
                plain = cls.from_json(rest)
                if plain.levels and sorted(ranks) == list(range(len(plain.levels))):
                    return replace(plain, ranks=tuple(ranks))
            case {"rare_share": float(share), "levels": _, **rest} if 0 <= share <= 1:
                return replace(cls.from_json(rest | {"levels": data["levels"]}), rare_share=share)
            case {"zone": str(zone), **rest} if rest.get("kind") == "instant" and "step" in rest:
                return replace(cls.from_json(rest), zone=zone)
            case {"common": True, **rest}:  # Version 2 said only that the share was small.
                return cls.from_json(rest | {"rare_share": FEW_RARE})
            case {"kind": str(), "levels": list(levels), **rest} if not rest:
                if _are_levels(data["kind"], levels):
                    return cls(data["kind"], levels=tuple(levels))
            case {"kind": str(kind), "step": [top, bottom], "origin": origin, **rest} if not rest:
                is_ordered = kind in KIND_NAMES and kind not in ("text", "empty")
                is_whole = all(type(number) is int for number in (top, bottom, origin))
                if is_ordered and is_whole and top > 0 and bottom > 0:
                    return cls(data["kind"], step=Fraction(top, bottom), origin=origin)
        raise ValueError(f"The schema has an invalid column encoding: {data!r:.200}")


FLOAT = Encoding()
# No split uses a column that had only missing values in training, so anything may fill it later.
EMPTY = Encoding("empty")


def fold(text: str) -> str:
    """Drop what often gets lost on the way: letter case, accents, padding and leading zeros."""
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text)
        text = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return text.strip().casefold().lstrip("0") or text.strip()[:1]


def _are_levels(kind: str, levels: list[Any]) -> bool:
    types = {"text": (str,), "number": (bool, int, float)}.get(kind, (int,))
    return (
        kind in KIND_NAMES
        and kind != "empty"
        and 0 < len(levels) <= MAX_REPEATED_LEVELS
        and all(type(level) in types for level in levels)
        and all(math.isfinite(level) for level in levels if type(level) is float)
        and all(low < high for low, high in pairwise(levels))
    )


def _time_value(kind: Kind, nanoseconds: int) -> Any:
    units = ("D", "s", "ms", "us", "ns")
    unit: Any = next(unit for unit in units if nanoseconds % NANOSECONDS[unit] == 0)
    count = int(nanoseconds / NANOSECONDS[unit])
    if abs(count) >= 2**63:
        return _show_exact(kind, Fraction(nanoseconds))
    if kind in ("datetime", "instant"):
        return np.datetime64(count, unit)
    return np.timedelta64(count, unit)


def _decimals(fraction: Fraction) -> str:
    """Return the point and digits of a fraction in [0, 1), or nothing for 0."""
    # A finite decimal has no more places than its denominator has bits.
    places = fraction.denominator.bit_length()
    return f".{int(fraction * 10**places):0{places}}".rstrip("0").rstrip(".")


def _show_clock(nanoseconds: Fraction) -> str:
    seconds, rest = divmod(nanoseconds / SECOND, 1)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{_decimals(rest)}"


def _show_exact(kind: Kind, value: Fraction) -> str:
    sign = "-" if value < 0 else ""
    if kind == "number":
        whole, rest = divmod(abs(value), 1)
        return f"{sign}{whole}{_decimals(rest)}"
    if kind in ("time", "duration"):
        days, rest = divmod(abs(value), DAY)
        shown_days = "" if days == 0 else "1 day " if days == 1 else f"{days} days "
        return f"{sign}{shown_days}{_show_clock(rest)}"
    days, rest = divmod(value, DAY)
    date = str(np.datetime64(days, "D")) if abs(days) < 2**63 else f"day {days}"
    if kind == "instant":
        return f"{date}T{_show_clock(rest)}Z"
    return f"{date}T{_show_clock(rest)}" if rest else date
