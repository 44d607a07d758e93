import json
import pickle
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from gputrees.core.keys import HIGHEST_KEY
from gputrees.tables import Schema, read_training_table

from .containers import column_keys, learn
from .test_frames import COLUMNS

FRAME = pd.DataFrame(COLUMNS).assign(
    sizes=pd.Categorical([0.1, 2, 2]), flags=pd.Categorical([True, False, True])
)
SCHEMA = read_training_table(FRAME).schema


def test_a_schema_survives_json_and_pickle():
    for schema in (SCHEMA, Schema(66_000), read_training_table(pd.DataFrame([[1]])).schema):
        restored = Schema.from_json(json.loads(json.dumps(schema.to_json(), allow_nan=False)))
        assert restored == schema == pickle.loads(pickle.dumps(schema))
        assert hash(restored) == hash(schema)


def test_a_schema_cannot_be_changed():
    with pytest.raises(AttributeError):
        SCHEMA.n_columns = 1
    with pytest.raises(ValueError, match="read-only"):
        SCHEMA.n_levels[0] = 1


@pytest.mark.parametrize(
    "frame", [FRAME, FRAME.rename(columns={"wide": 3}), pd.DataFrame([[1.0, np.nan] * 4])]
)
def test_joining_groups_of_columns_gives_the_schema_of_the_whole(frame):
    groups = [frame.iloc[:, start : start + 3] for start in range(0, frame.shape[1], 3)]
    joined = Schema.join(read_training_table(group).schema for group in groups)
    assert joined == read_training_table(frame).schema


def test_a_column_is_labelled_by_name_or_position():
    assert (SCHEMA.label(0), Schema(4).label(3)) == ("float", "x3")


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([2.5], "2.5"),
        ([-3.0], "-3"),
        ([10**30 + 1], str(10**30 + 1)),
        ([Decimal("-1.00000000000000000001"), -1], "-1.00000000000000000001"),
        ([date(1, 2, 3)], "0001-02-03"),
        ([datetime(1969, 12, 31, 23, 0, 0, 500)], "1969-12-31T23:00:00.0005"),
        ([datetime(2024, 1, 1, tzinfo=UTC)], "2024-01-01T00:00:00Z"),
        ([time(9, 30)], "09:30:00"),
        ([-timedelta(days=2, seconds=1.5)], "-2 days 00:00:01.5"),
    ],
)
def test_thresholds_are_shown_in_the_terms_of_their_column(values, shown):
    table = learn(values)
    assert table.schema.show(0, column_keys(table)[0, 0]) == shown
    assert table.schema.show(0, HIGHEST_KEY) == "inf"


@pytest.mark.parametrize(
    "change",
    [
        {"n_columns": 0},
        {"n_columns": True},
        {"names": ["a"]},
        {"names": ["a", "a"]},
        {"names": [[], []]},
        {"names": ["a", "b"], "tags": ["0", "1"]},
        {"extra": 1},
        {"encodings": [[2, {"kind": "empty"}]]},
        {"encodings": [[1, {"kind": "empty"}], [0, {"kind": "empty"}]]},
        {"encodings": [[0]]},
        {"encodings": [[0, None]]},
        {"encodings": [[0, {"kind": "text"}]]},
        {"encodings": [[0, {"kind": "colour", "levels": [1]}]]},
        {"encodings": [[0, {"kind": "text", "levels": ["b", "a"]}]]},
        {"encodings": [[0, {"kind": "text", "levels": ["a", 1]}]]},
        {"encodings": [[0, {"kind": "number", "levels": [float("nan")]}]]},
        {"encodings": [[0, {"kind": "number", "step": [1, 0], "origin": 0}]]},
        {"encodings": [[0, {"kind": "time", "step": [1, 1], "origin": "0"}]]},
    ],
)
def test_damaged_json_is_a_value_error(change):
    with pytest.raises(ValueError, match="schema"):
        Schema.from_json(Schema(2).to_json() | change)
