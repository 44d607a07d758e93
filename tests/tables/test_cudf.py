import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from gputrees import RandomForestClassifier, RandomForestRegressor, TableWarning, same_model
from gputrees.tables import (
    read_labels,
    read_table,
    read_training_table,
    read_values,
    read_weights,
    shape_of,
)

pytestmark = pytest.mark.gpu

NUMBERS = {
    "float": np.array([1.5, 0, -2, 7], np.float32),
    "float with nulls": [1e300, None, 0.25, 3],
    "long": pd.array([2**60 + 1, None, 2**60, 5], "Int64"),
    "flag": pd.array([True, False, None, True], "boolean"),
    "code": pd.array([7, 3, None, 7], "UInt8"),
    "nothing": pd.array([None] * 4, "Int32"),
}
OTHERS = {
    "text": ["b", None, "a", "b"],
    "category": pd.Categorical([30, 10, None, 10], [30, 20, 10]),
    "time": pd.to_datetime(["2024-01-02", None, "2024-01-01", "2024-03-01"], utc=True),
    "decimal": [Decimal("1.10"), None, Decimal("2"), Decimal("3")],
    "no text": pd.array([None] * 4, "string"),
}
FRAME = pd.DataFrame(NUMBERS | OTHERS)


@pytest.fixture
def cudf(cupy, monkeypatch):
    from tests.tables import cudf

    monkeypatch.setitem(sys.modules, "cudf", cudf)
    cudf.read_on_host.clear()
    return cudf


def test_a_frame_gives_the_cells_of_pandas_and_its_numbers_stay_on_the_device(cupy, cudf):
    expected = read_training_table(FRAME, ["code"])
    assert shape_of(cudf.DataFrame(FRAME)) == FRAME.shape
    table = read_training_table(cudf.DataFrame(FRAME), ["code"])
    assert cudf.read_on_host == list(OTHERS)
    assert (table.schema, table.gpu) == (expected.schema, cupy.cuda.Device().id)
    for block, host in zip(table.column_blocks(2), expected.column_blocks(2), strict=True):
        assert_array_equal(block.get(), host, strict=True)
    reordered = read_table(cudf.DataFrame(FRAME.iloc[:, ::-1]), table.schema)
    assert_array_equal(reordered.row_block(1, 4).get(), expected.row_block(1, 4), strict=True)


def test_reading_numbers_copies_none_of_their_rows_to_the_host(cudf, pretend):
    frame = cudf.DataFrame({"a": np.arange(4096.0), "b": np.arange(4096) % 3})
    with pretend.logging() as log:
        read_training_table(frame, ["b"]).row_block(0, 4096)
    copied = sum(each.n_bytes for each in log if each.kind == "copy" and "host" in each.name)
    assert 0 < copied < 4096


def test_inf_and_unseen_levels_in_a_frame_are_named(cudf):
    with pytest.raises(ValueError, match="Column 'a' holds inf in row 1"):
        read_training_table(cudf.DataFrame({"a": [0, np.inf]}))
    schema = read_training_table(cudf.DataFrame({"a": [1] * 6}), ["a"]).schema
    with pytest.warns(TableWarning, match="Column 'a' holds levels .* such as 2,"):
        read_table(cudf.DataFrame({"a": [2] * 6}), schema)


@pytest.mark.parametrize(
    "labels", [["b", "a", "b"], pd.Categorical(["b", "a", "b"]), [2**60 + 1, 2**60, 2**60 + 1]]
)
def test_a_series_or_a_frame_of_one_column_gives_labels(cudf, labels):
    for y in (cudf.Series(labels), cudf.DataFrame({"y": labels})):
        classes, indices = read_labels(y, 3)
        assert (classes.tolist(), indices.tolist()) == (sorted(set(labels)), [1, 0, 1])


@pytest.mark.parametrize("name", ["text", "category", "long", "flag", "float with nulls"])
def test_a_null_label_is_refused_with_its_row(cudf, name):
    with pytest.raises(ValueError, match=f"no label in row {FRAME[name].isna().argmax()}"):
        read_labels(cudf.Series(FRAME[name]), 4)


def test_a_series_gives_targets_and_weights(cudf):
    assert_array_equal(read_values(cudf.Series([5, 3]), 2, several=False), [5, 3])
    assert_array_equal(read_weights(cudf.Series(pd.Categorical([5, 3])), 2), [5, 3])
    with pytest.raises(ValueError, match="sample_weight holds NaN in row 1"):
        read_weights(cudf.Series(FRAME["long"]), 4)


def test_a_fit_gives_the_model_of_pandas_and_predicts_in_cupy(cupy, cudf):
    frame, y = FRAME[["float", "long", "text"]], ["u", "v", "u", "v"]
    expected = RandomForestClassifier(2, random_state=0, engine="array", device="cpu").fit(frame, y)
    forest = RandomForestClassifier(2, random_state=0).fit(cudf.DataFrame(frame), cudf.Series(y))
    assert forest.device_.startswith("cuda") and same_model(forest, expected)
    probabilities = forest.predict_proba(cudf.DataFrame(frame))
    assert isinstance(probabilities, cupy.ndarray)
    assert_array_equal(probabilities.get(), expected.predict_proba(frame))


def test_calendar_parts_on_the_device_are_those_of_the_host(cudf):
    start = pd.date_range("2021-01-01", "2025-01-01", freq="37h", tz="Europe/Oslo")
    y = (start.hour // 12 + start.day_of_week // 5 + start.day // 20 + start.month // 7).to_numpy()
    frame = pd.DataFrame({"size": np.arange(len(y)) % 3, "start": start.where(y % 5 > 0)})
    forest = RandomForestRegressor(1, max_depth=5, random_state=0)
    expected = clone(forest).set_params(engine="array", device="cpu").fit(frame, y)
    assert expected.feature_columns_.tolist() == [0, 1, 1, 1, 1, 1]
    assert same_model(forest.fit(cudf.DataFrame(frame), y), expected)
    assert_array_equal(forest.predict(cudf.DataFrame(frame)).get(), expected.predict(frame))
