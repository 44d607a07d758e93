"""The hour, weekday, day and month of a time column are those that its zone's clocks show."""

import datetime as dt
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil import tz
from hypothesis import given
from hypothesis import strategies as st

from gputrees.core.keys import MISSING_KEY
from gputrees.tables import Schema, read_table, read_training_table
from gputrees.tables.calendar import PARTS, LocalTimes, Part
from gputrees.tables.encoding import Encoding
from gputrees.tables.features import Features

# Among them are a change of half an hour, and a zone that skipped a whole day.
ZONES = ["UTC", "America/New_York", "Australia/Lord_Howe", "Pacific/Apia", "Asia/Kathmandu"]


def parts_of(keys, zone, step=10**9):
    times = LocalTimes(np.array(keys), Encoding("instant", step=Fraction(step), zone=zone))
    return np.stack([times.part(name) for name in PARTS], axis=1)


@given(
    st.lists(st.integers(-6 * 10**10, 25 * 10**10) | st.integers(0, 2**31), min_size=1, max_size=4),
    st.sampled_from(ZONES),
)
def test_the_parts_are_those_of_pythons_own_calendar(seconds, zone):
    epoch = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
    local = [(epoch + dt.timedelta(seconds=each)).astimezone(ZoneInfo(zone)) for each in seconds]
    expected = [[each.hour, each.weekday(), each.day, each.month] for each in local]
    assert parts_of(seconds, zone).tolist() == expected


@pytest.mark.parametrize("zone", [*ZONES, "-03:30"])
def test_the_clocks_change_at_the_right_nanosecond(zone):
    halves = pd.date_range("2011", "2012-05", freq="30min", tz="UTC", unit="ns")
    local = halves.append(halves - pd.Timedelta(1)).tz_convert(zone)
    expected = np.stack([local.hour, local.day_of_week, local.day, local.month], axis=1)
    assert np.array_equal(parts_of(local.asi8, zone, step=1), expected)


def test_a_time_that_is_missing_or_beyond_the_keys_has_no_parts():
    schema = read_training_table(np.array([["2024-01-01"]], "M8[D]")).schema
    features = Features(np.array([0])).with_calendar({0: [Part("month", schema.encoding(0))]})
    later = read_table(np.array([["NaT"], ["9999-12-31"], ["1000"], ["2030-07"]], "M8[s]"), schema)
    assert features.table(later).row_block(0, 4)[:, 1].tolist() == [*3 * [MISSING_KEY], 7]


def in_zone(*zones):
    return [dt.datetime(2024, 1, 1, tzinfo=zone) for zone in zones]


OSLO = in_zone(ZoneInfo("Europe/Oslo"))
BEHIND = dt.timezone(-dt.timedelta(hours=3.5), "a name of its own")


@pytest.mark.parametrize(
    ("X", "zone"),
    [
        (pd.DataFrame({"t": OSLO}), "Europe/Oslo"),
        (pd.DataFrame({"t": in_zone(tz.gettz("Europe/Oslo"))}), "Europe/Oslo"),
        (pl.DataFrame({"t": pl.Series(OSLO).dt.convert_time_zone("Europe/Oslo")}), "Europe/Oslo"),
        (pa.table({"t": OSLO}), "Europe/Oslo"),
        ([{"t": OSLO[0]}, {"t": None}, {"t": pd.NaT}], "Europe/Oslo"),
        (pd.DataFrame({"t": in_zone(BEHIND)}), "-03:30"),
        (pa.table({"t": pa.array([0], pa.timestamp("s", "+05:30"))}), "+05:30"),
        (pa.table({"t": pa.array([0], pa.timestamp("s", "+00:00"))}), "UTC"),
        ([{"t": each} for each in in_zone(BEHIND, ZoneInfo("Europe/Oslo"))], "UTC"),
    ],
)
def test_a_column_keeps_its_one_zone_from_any_container(X, zone):
    schema = read_training_table(X).schema
    assert Schema.from_json(schema.to_json()).encoding(0).zone == zone
