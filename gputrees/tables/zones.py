"""Time zones: the name under which a model keeps one, and its offset from UTC at any instant."""

import re
from bisect import bisect_left
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from itertools import pairwise
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from gputrees.core.arrays import Array, beside, namespace, to_host
from gputrees.tables.columns import factorize

# A zone's rules are read for about a year at a time. No zone changes twice between two probes.
_SPAN_SECONDS, _PROBE_SECONDS = 2**25, 2**16
_FIRST_SPAN, _LAST_SPAN = -1850, 7550  # within the years 1 to 9999, which Python can hold
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def find_zone(name: str) -> tzinfo:
    """Return the zone of a name such as "Europe/Oslo" or "+05:30"."""
    try:
        if re.fullmatch(r"[+-]\d\d:\d\d", name):
            return timezone(datetime.strptime(name, "%z").utcoffset() or timedelta())
        return UTC if name == "UTC" else ZoneInfo(name)
    except (KeyError, OSError, ValueError):
        raise ValueError(f"The time zone {name!r:.60} is unknown here. Upgrade tzdata.") from None


def _name(zone: Any) -> str:
    if isinstance(zone, str):
        return zone
    if (offset := zone.utcoffset(None)) is not None:
        return str(timezone(offset)).removeprefix("UTC") or "UTC"
    # zoneinfo, pytz and dateutil each keep the name in another place.
    names = (getattr(zone, attribute, None) for attribute in ("key", "zone", "_filename"))
    return next(filter(None, names), "UTC").rpartition("zoneinfo/")[2]


def common_zone(zones: Iterable[Any]) -> str:
    """Name the one zone that these names or tzinfo objects stand for, or else UTC."""
    with suppress(ValueError):
        (name,) = set(map(_name, zones))
        return _name(find_zone(name))
    return "UTC"


@lru_cache(maxsize=2**14)
def _changes(name: str, span: int) -> list[tuple[int, int]]:
    """List the second at which the span starts and each at which the offset changes, with it."""
    zone, start = find_zone(name), span * _SPAN_SECONDS

    def offset(second: int) -> int:
        local = (_EPOCH + timedelta(seconds=second)).astimezone(zone)
        return int((local.utcoffset() or timedelta()).total_seconds())

    changes = [(start, offset(start))]
    for low, high in pairwise(range(start, start + _SPAN_SECONDS + 1, _PROBE_SECONDS)):
        if (after := offset(high)) != changes[-1][1]:
            n_before = bisect_left(range(low, high), True, key=lambda at: offset(at) == after)
            changes.append((low + n_before, after))
    return changes


def on_clocks(seconds: Array, name: str) -> Array:
    """Turn int64 seconds from 1970 in UTC into those that the zone's clocks show."""
    if name == "UTC":
        return seconds
    xp = namespace(seconds)
    held = xp.maximum(xp.minimum(seconds, _LAST_SPAN * _SPAN_SECONDS), _FIRST_SPAN * _SPAN_SECONDS)
    spans = to_host(factorize(held // _SPAN_SECONDS)[0]).tolist()
    changes = np.array([change for span in spans for change in _changes(name, span)], np.int64)
    starts, offsets = beside(seconds, np.ascontiguousarray(changes.T))
    return seconds + offsets[xp.searchsorted(starts, held, side="right") - 1]
