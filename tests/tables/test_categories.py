from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gputrees.core.table import MAX_LEVELS
from gputrees.tables import Schema, read_table, read_training_table
from gputrees.tables.encoding import EMPTY

from .containers import FRAMES, cells, cells_after, column_keys, learn

VALUES = ["b", None, "c", "b"]


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"a": pd.Categorical(VALUES, ["unused", "c", "b"], ordered=True)}),
        pd.DataFrame({"a": pd.array(VALUES, "string[python]")}),
        pl.DataFrame({"a": VALUES}, {"a": pl.Enum(["unused", "c", "b"])}),
        pl.DataFrame({"a": VALUES}, {"a": pl.Categorical}),
        pa.table({"a": pa.chunked_array([VALUES[:2], VALUES[2:]]).dictionary_encode()}),
    ],
)
def test_levels_are_the_values_present_in_order(frame):
    table = read_training_table(frame)
    assert table.schema.levels(0) == ("b", "c")
    assert_array_equal(cells(table), [0, np.nan, 1, 0])


@pytest.mark.filterwarnings("ignore::gputrees.TableWarning")
@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(st.lists(st.none() | st.text("abé Z", max_size=2)), st.sampled_from(list(FRAMES)))
def test_levels_match_by_value_and_unseen_ones_are_missing(values, container):
    training = ["é", "a", "", "Z"]
    values = [*values, "a"]
    schema = read_training_table(pd.DataFrame({"a": training})).schema
    expected = [sorted(training).index(x) if x in training else np.nan for x in values]
    assert_array_equal(cells(read_table(FRAMES[container]({"a": values}), schema)), expected)


def test_a_category_of_integers_may_arrive_as_any_numbers():
    schema = read_training_table(pd.DataFrame({"a": pd.Categorical([30, 10, 20])})).schema
    for values in ([20, 5, 10], [20.0, 10.5, 10.0], pa.array([20, None, 10]).dictionary_encode()):
        assert_array_equal(cells(read_table(pa.table({"a": values}), schema)), [1, np.nan, 0])


def test_numbers_that_became_categories_are_refused():
    schema = read_training_table(pd.DataFrame({"a": [1, 2]})).schema
    with pytest.raises(ValueError, match="Column 'a' holds categories, but held numbers"):
        read_table(pd.DataFrame({"a": pd.Categorical([1, 2])}), schema)


def test_text_that_arrives_as_codes_is_refused():
    with pytest.raises(ValueError, match="Column 0 holds numbers, but held text"):
        cells_after(["a", "b"], np.array([0, 1]))


def test_large_integers_and_dates_match_exactly():
    options = {"categorical_features": [0]}
    large = np.array([2**60, 2**60 + 1])
    assert_array_equal(cells_after(large, large + 1, **options), [1, np.nan])
    days = [date(2024, 1, 2), date(2024, 1, 1)]
    assert_array_equal(cells_after(days, np.array(days, "M8[ns]"), **options), [1, 0])
    assert learn(days, **options).schema.levels(0)[0] == np.datetime64("2024-01-01")


@pytest.mark.parametrize("features", [["b"], [1], [False, True], np.array([False, True]), {"b"}])
@pytest.mark.parametrize("first", [[1.5, 2.5], [2**60, 1]])
def test_categorical_features_takes_names_indices_or_a_mask(features, first):
    table = read_training_table(pd.DataFrame({"a": first, "b": [9, 7]}), features)
    assert table.n_levels.tolist() == [-1, 2]
    assert [table.schema.show(1, key) for key in column_keys(table)[1]] == ["9", "7"]


@pytest.mark.parametrize("features", ["a", ["c"], [2], [-1], [True], [0.5], 1])
def test_bad_categorical_features_are_refused(features):
    with pytest.raises(ValueError, match="categorical_features"):
        read_training_table(pd.DataFrame({"a": [1], "b": [2]}), features)


def test_levels_of_one_row_are_kept_up_to_the_limit():
    assert learn(np.arange(MAX_LEVELS), categorical_features=[0]).n_levels[0] == MAX_LEVELS


@pytest.mark.parametrize("container", [*FRAMES, "integers"])
@pytest.mark.filterwarnings("ignore::gputrees.TableWarning")
def test_beyond_the_limit_levels_of_one_row_count_as_missing(container):
    def read(values):
        if container == "integers":
            return learn(values, categorical_features=[0])
        return read_training_table(FRAMES[container]({"a": values.astype(str).tolist()}))

    identifiers = np.arange(MAX_LEVELS + 1)
    table = read(identifiers)
    assert table.schema.encoding(0) == EMPTY
    assert np.isnan(cells(table)).all()
    values = np.append(identifiers, [7, 3, 7])
    expected = np.select([values == 3, values == 7], [0, 1], np.nan)
    assert_array_equal(cells(read(values)), expected)


def test_any_number_of_repeated_levels_survives_json():
    values = np.arange(MAX_LEVELS + 5).repeat(2)
    table = learn(values, categorical_features=[0])
    assert_array_equal(cells(table), values)
    assert Schema.from_json(table.schema.to_json()) == table.schema


def test_more_repeated_levels_than_cells_can_number_are_refused(monkeypatch):
    monkeypatch.setattr("gputrees.tables.categories.MAX_REPEATED_LEVELS", MAX_LEVELS + 1)
    values = np.arange(MAX_LEVELS + 2).repeat(2)
    assert learn(values[1:], categorical_features=[0]).n_levels[0] == MAX_LEVELS + 1
    with pytest.raises(ValueError, match="Column 0 has 65,282 levels that occur more than once"):
        learn(values, categorical_features=[0])
