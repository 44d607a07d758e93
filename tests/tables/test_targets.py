from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import DataConversionWarning

from gputrees.core.table import MAX_CLASSES
from gputrees.tables import read_labels, read_values, read_weights

from .tensors import Tensor

CONTAINERS = [
    list,
    lambda values: np.array(values, object),
    pd.Series,
    pd.Categorical,
    lambda values: pd.Series(values).convert_dtypes(),
    lambda values: pd.DataFrame({"y": values}),
    pl.Series,
    lambda values: pl.DataFrame({"y": values}),
    pa.array,
    lambda values: pa.array(values).dictionary_encode(),
]
each_container = pytest.mark.parametrize("container", CONTAINERS)


@each_container
def test_the_same_labels_come_back(container):
    for labels in (
        [3, -7, 2**40, 3],
        ["b", "a", "b"],
        [True, False],
        [2.0, 1.0],
        [date(2024, 1, 2), date(2024, 1, 1)],
        [datetime(2024, 1, 2, tzinfo=UTC), datetime(2024, 1, 1, tzinfo=UTC)],
    ):
        classes, indices = read_labels(container(labels), len(labels))
        assert classes.tolist() == sorted(set(labels))
        assert (classes[indices].tolist(), indices.dtype) == (labels, np.int64)
        assert (classes.dtype == bool) == (labels[0] is True)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.integers() | st.sampled_from([-1, 2**63, 2**63 + 1]), min_size=1))
def test_integers_of_any_size_come_back(labels):
    classes, indices = read_labels(labels, len(labels))
    assert classes[indices].tolist() == labels
    assert classes.dtype.kind != "f"


@pytest.mark.parametrize("dtype", ["i1", "u1", ">i4", "u8", "f4", "U4", "M8[ns]"])
def test_classes_keep_the_type_of_an_array(dtype):
    labels = np.resize([127, -128, 5], 300).astype(dtype)
    classes, indices = read_labels(labels, 300)
    assert classes.dtype == labels.dtype
    assert (classes[indices] == labels).all()


@each_container
def test_a_missing_target_is_refused_with_its_row(container):
    for labels in (["a", None], [1, None], [1.0, np.nan]):
        with pytest.raises(ValueError, match="no label in row 1"):
            read_labels(container(labels), 2)
    with pytest.raises(ValueError, match="y holds NaN in row 1"):
        read_values(container([1, None]), 2, several=True)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (None, "requires y to be passed, but the target y is None"),
        ([1.0, 0.5], "Unknown label type: continuous"),
        (np.array([1, 0.5], object), "Unknown label type: continuous"),
        ([1.0, np.inf], "y holds inf"),
        ([1, "a"], "Unknown label type: y holds int, str"),
        ([1j, 2j], "Complex data not supported"),
        (np.ma.masked_equal([1, 2], 2), "no label in row 1"),
        (np.eye(2), "has 2 columns"),
        (np.zeros((2, 1, 1)), "y should be a 1d array"),
        ([1, 2, 3], "X has 2 rows, but y has 3"),
    ],
)
def test_bad_labels_are_refused_with_the_cause(labels, message):
    with pytest.raises(ValueError, match=message):
        read_labels(labels, 2)


def test_the_number_of_classes_is_limited():
    with pytest.raises(ValueError, match="65,536 classes"):
        read_labels(np.arange(MAX_CLASSES + 1), MAX_CLASSES + 1)


def test_a_column_vector_warns_where_one_target_is_expected():
    with pytest.warns(DataConversionWarning, match="A column-vector y"):
        assert read_labels(Tensor(np.array([[4], [2]])), 2)[1].tolist() == [1, 0]
    with pytest.warns(DataConversionWarning, match="A column-vector y"):
        assert read_values([[4], [2]], 2, several=False).tolist() == [4, 2]


@each_container
def test_values_and_weights_are_float64_from_any_container(container):
    for values in ([3, 1], [True, False], [Decimal("0.1"), Decimal("2.0")]):
        for read in (read_values(container(values), 2, False), read_weights(container(values), 2)):
            assert (read.dtype, read.tolist()) == (np.float64, [float(x) for x in values])


def test_several_targets_are_read_only_where_allowed():
    targets = pl.DataFrame({"a": [1, 2], "b": [0.5, 1.5]})
    assert read_values(targets, 2, several=True).tolist() == [[1, 0.5], [2, 1.5]]
    with pytest.raises(ValueError, match="has 2 columns"):
        read_values(targets, 2, several=False)


@pytest.mark.parametrize("bad", [np.inf, -1e151, 10**400, Decimal("Infinity")], ids=range(4))
def test_a_target_out_of_range_is_refused_with_its_row(bad):
    with pytest.raises(ValueError, match=r"Column 1 of y holds .* in row 1\. Drop the row"):
        read_values([[0, 0], [0, bad]], 2, several=True)


def test_text_is_not_a_regression_target():
    with pytest.raises(ValueError, match="y holds text"):
        read_values(["1", "2"], 2, several=False)


def test_a_scalar_weight_serves_every_row():
    assert read_weights(2, 3).tolist() == [2, 2, 2]
    assert read_weights(None, 3) is None


def test_values_and_weights_never_share_memory_with_the_input():
    given = np.ones(2)
    assert not np.shares_memory(read_weights(given, 2), given)
    assert not np.shares_memory(read_values(given, 2, several=False), given)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1], "-1.0 in row 1"),
        ([np.nan, 1], "NaN in row 0"),
        ([1, np.inf], "inf in row 1"),
        ([0, 0], "weight is zero in every row"),
        ([1], "sample_weight has 1"),
        (np.ones((2, 2)), "2 columns"),
    ],
)
def test_bad_weights_are_refused_with_the_cause(weights, message):
    with pytest.raises(ValueError, match=message):
        read_weights(weights, 2)
