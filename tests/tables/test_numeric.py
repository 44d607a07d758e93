import math
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gputrees.core.keys import HIGHEST_KEY, LOWEST_KEY, MISSING_KEY
from gputrees.tables import read_table, read_training_table

from .containers import cells, cells_after, column_keys, learn

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
INT64 = st.integers(-(2**63), 2**63 - 1)
UINT64 = st.integers(0, 2**64 - 1)
FLOATS = st.floats(allow_nan=False, allow_infinity=False)


def arrays(elements, dtype):
    return st.lists(elements, min_size=1, max_size=6).map(lambda values: np.array(values, dtype))


def ranks(values):
    return np.unique(values, return_inverse=True)[1].tolist()


@seeded
@given(
    arrays(st.integers(-(2**63) + 1, 2**63 - 1), np.int64)
    | arrays(st.integers(1, 2**64 - 1), np.uint64)
    | arrays(st.integers(10**30, 10**30 + 99), object)
    | arrays(st.decimals(1, "1.000000000000001", places=25), object)
    | arrays(st.datetimes(), object)
    | arrays(st.timedeltas(timedelta(days=-(10**8)), timedelta(days=10**8)), object)
    | arrays(st.dates(), "datetime64[D]")
)
def test_keys_keep_the_order_and_the_differences_of_values(values):
    table = learn(values)
    keys = column_keys(table)[0]
    assert ranks(keys) == ranks(values)
    assert keys.max() <= HIGHEST_KEY
    assert_array_equal(column_keys(read_table(values[:, None], table.schema))[0], keys)


@seeded
@given(
    st.sampled_from([[0, 2**60], [2**64 - 1], [-(10**30)], [Decimal("1." + "0" * 20 + "1"), 1]]),
    arrays(INT64, np.int64)
    | arrays(UINT64, np.uint64)
    | arrays(FLOATS, np.float64)
    | arrays(st.integers() | FLOATS | st.fractions(), object),
)
def test_any_number_rounds_up_and_saturates_in_an_integer_column(training, values):
    encoding = learn(training).schema.encoding(0)
    exact = [math.ceil(Fraction(x) / encoding.step) - encoding.origin for x in values.tolist()]
    expected = [min(max(key, LOWEST_KEY), HIGHEST_KEY) for key in exact]
    assert cells_after(training, values).tolist() == expected


@seeded
@given(arrays(INT64, np.int64) | arrays(UINT64, np.uint64) | arrays(st.integers(), object))
def test_an_integer_in_a_float_column_is_the_least_float_not_below_it(values):
    for value, cell in zip(values.tolist(), cells_after([0.5], values).tolist(), strict=True):
        assert math.nextafter(cell, -math.inf) < value <= cell


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.longdouble])
def test_neighbouring_floats_stay_apart(dtype):
    low, high = cells(learn(np.array([1, np.nextafter(dtype(1), dtype(2))], dtype)))
    assert low < high


def test_the_whole_range_of_int64_fits_unless_its_top_two_values_occur():
    keys = cells(learn(np.array([-(2**63), 0, 1, 2**63 - 1])))
    assert keys.tolist() == [LOWEST_KEY, 0, 1, HIGHEST_KEY]
    with pytest.raises(ValueError, match="Column 0 spans too wide a range"):
        learn(np.array([-(2**63), 2**63 - 2, 2**63 - 1]))


def test_huge_integers_are_floats_unless_that_would_merge_them():
    assert ranks(cells(learn([0, 10**30, 10**400]))) == [0, 1, 2]
    with pytest.raises(ValueError, match="Column 0 spans too wide a range"):
        learn([0, 10**30, 10**30 + 1])


def test_ordinary_decimals_are_the_floats_that_they_spell():
    assert cells(learn([Decimal("19.99"), Decimal("0.1")])).tolist() == [19.99, 0.1]


def test_an_instant_has_one_key_in_any_unit_or_zone():
    times = pd.DataFrame({"at": pd.to_datetime(["2024-03-10 07:00:30", None], utc=True)})
    table = read_training_table(times)
    assert cells(table).tolist() == [1_710_054_030 * 10**9, MISSING_KEY]
    for unit, zone in [("s", "Asia/Tokyo"), ("ms", "America/New_York"), ("ns", "UTC")]:
        other = times.astype(f"datetime64[{unit}, {zone}]")
        for frame in (other, other.astype(object), pl.from_pandas(other), pa.table(other)):
            assert read_training_table(frame).schema == table.schema
            assert_array_equal(cells(read_table(frame, table.schema)), cells(table))


def test_times_beyond_nanoseconds_take_a_coarser_unit_whatever_their_own():
    days = np.array(["0001-01-01", "9999-12-01"], "datetime64[D]")
    assert learn(days).schema == learn(days.astype("M8[s]")).schema
    assert learn(days).schema == learn(days.astype("M8[M]")).schema
    assert cells_after(days, np.array([-1, 0, 1], "M8[ns]")).tolist() == [0, 0, 1]


def test_times_out_of_range_saturate():
    keys = cells_after([datetime(2024, 1, 1)], [datetime.min, datetime.max])
    assert keys.tolist() == [LOWEST_KEY, HIGHEST_KEY]


def test_durations_in_months_are_refused():
    with pytest.raises(ValueError, match="no fixed length"):
        learn(np.array([1], "timedelta64[M]"))
