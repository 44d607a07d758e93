"""Rows given as a list of dicts."""

import warnings
from collections import defaultdict
from datetime import date
from decimal import Decimal
from unicodedata import normalize

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal, assert_equal

from gputrees import GradientBoostingClassifier, RandomForestRegressor, same_model
from gputrees.tables import read_table, read_training_table
from gputrees.tables.records import read_plain_records

_random = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "age": np.where(_random.random(200) < 0.1, np.nan, _random.integers(18, 90, 200)),
        "city": _random.choice(["Oslo", "Zürich", None], 200),
        "zone": pd.Categorical(_random.integers(0, 40, 200)),
        "note": None,
    }
)
Y = (FRAME["age"] > 50) ^ (FRAME["city"] == "Oslo")
RECORDS = FRAME.to_dict("records")
SCHEMA = read_training_table(FRAME).schema


@pytest.mark.parametrize("n_rows", [1, 3, 200])
def test_records_are_matched_by_name_in_every_method(n_rows):
    booster = GradientBoostingClassifier(3, engine="array").fit(FRAME, Y)
    records = [dict(reversed(row.items())) if at % 2 else row for at, row in enumerate(RECORDS)]
    for method in ("predict", "predict_proba", "decision_function", "apply", "shap_values"):
        predict = getattr(booster, method)
        assert_array_equal(predict(records[-n_rows:]), predict(FRAME[-n_rows:]))


def test_a_fit_on_records_gives_the_model_of_their_frame():
    frame = FRAME.assign(day=[date(2024, 1, 1 + row % 28) for row in range(200)])
    records, forests = frame.to_dict("records"), []
    for X in (frame, records):
        forest = RandomForestRegressor(2, categorical_features=["zone"], engine="array")
        forests.append(forest.set_params(random_state=0).fit(X, Y))
    assert same_model(*forests)
    assert_array_equal(forest.predict(records[:1]), forest.predict(frame[:1]))


def outcome(X):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            cells = read_table(X, SCHEMA).row_block(0, len(X)).astype(np.float64)
        except (TypeError, ValueError) as error:
            return str(error)
    return cells, [str(warning.message) for warning in caught]


ODD = st.sampled_from(
    [None, np.nan, np.inf, True, 2**53 + 1, 10**400, np.float64(3), np.int8(3), Decimal(3), pd.NA]
) | st.sampled_from(["3", "oslo", normalize("NFD", "Zürich"), b"Oslo", date(2024, 1, 1), [1]])
RECORD = st.fixed_dictionaries(
    {
        "age": st.floats() | st.integers(0, 99) | st.none(),
        "city": st.sampled_from(["Oslo", "Zürich", "Rome", None, np.nan]),
        "zone": st.integers(0, 50) | st.sampled_from([3.0, 3.5, None]),
        "note": st.sampled_from([None, "new", 1.5]),
    }
)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    st.lists(RECORD, min_size=1, max_size=3),
    st.dictionaries(st.sampled_from(list(FRAME)), ODD, max_size=1),
)
def test_reading_by_cell_gives_the_cells_errors_and_warnings_of_reading_by_column(records, change):
    records = [records[0] | change, *(row | {"note": None} for row in records[1:])]
    assert_equal(outcome(records), outcome(pd.DataFrame(records, dtype=object)))


def test_plain_records_are_read_by_cell():
    record = {"age": 31, "city": "Rome", "zone": 3, "note": None}
    assert read_plain_records([record, RECORDS[0]], SCHEMA).n_rows == 2


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (RECORDS[0], r"not dict. One row goes in a list, as a dict: \[\{"),
        (FRAME.iloc[0], r"One row goes in a list, as a dict: \[\{.*\[row.to_dict\(\)\]"),
        ([RECORDS[0] | {"id": 1}], "unseen at fit time:\n- id"),
        ([{"Age": 1, "city": None, "zone": 1, "note": None}], "now missing:\n- age"),
        ([defaultdict(int, Age=1, city=None, zone=1, note=None)], "now missing:\n- age"),
        ([RECORDS[0], {"age": 1}], "Row 1 of X lacks the key 'city', which row 0 has"),
        ([RECORDS[0], [1, "Oslo", 1, None]], "Row 1 of X is list"),
        ([{}], "0 feature"),
    ],
)
def test_a_record_in_the_wrong_form_is_refused_with_the_right_one(X, message):
    with pytest.raises(ValueError, match=message):
        read_table(X, SCHEMA)
