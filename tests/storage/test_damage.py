import pickle

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import gputrees
from gputrees.storage import container, values
from tests.storage.models import NAMES, assert_identical, fitted, outputs, table, unfitted

FOREST, MEANS, BOOSTER = "RandomForestClassifier", "RandomForestRegressor", NAMES[6]
X = table(20)


def contents(name, path):
    fitted(name).save(path)
    document, arrays = container.read(path)
    return document, {name: array.copy() for name, array in arrays.items()}


def test_every_altered_byte_and_every_truncation_is_refused(path):
    unfitted("DecisionTreeRegressor").fit([[0], [1]], [0, 1]).save(path)
    data = path.read_bytes()
    with path.open("r+b", buffering=0) as file:
        for at in reversed(range(len(data))):
            file.seek(at)
            file.write(bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])
            with pytest.raises(ValueError, match="Cannot load"):
                gputrees.load(path)
            file.truncate(at)
            with pytest.raises(ValueError, match=r"truncated|not a gputrees model"):
                gputrees.load(path)
    path.write_bytes(data + b"\0")
    with pytest.raises(ValueError, match="checksum"):
        gputrees.load(path)


@pytest.mark.parametrize(
    "data",
    [
        b"size,colour\n1,red\n",
        pickle.dumps([1, 2, 3]),
        b"\xff" * 8 + b"{}",
        safetensors.numpy.save({"weights": np.zeros(3)}),
        safetensors.numpy.save({}, {"gputrees": "[" * 100_000}),
    ],
    ids=["text", "pickle", "huge header", "other tensors", "deep"],
)
def test_a_foreign_file_is_named_as_one(data, path):
    path.write_bytes(data)
    with pytest.raises(ValueError, match=r"model\.safetensors.*not a gputrees model file"):
        gputrees.load(path)


def test_a_newer_file_or_pickle_asks_for_an_upgrade(path):
    container.write(path, {"version": 4}, {})
    with pytest.raises(ValueError, match=r"format 4.*Upgrade"):
        gputrees.load(path)
    with pytest.raises(ValueError, match=r"format 4.*Upgrade"):
        unfitted(FOREST).__setstate__(fitted(FOREST).__getstate__() | {"_gputrees_format": 4})


@pytest.mark.parametrize(
    ("name", "array", "value", "problem"),
    [
        (FOREST, "tree_sizes", 2**62 + 1, "tree_sizes"),
        (FOREST, "tree_sizes", 2**31 - 1, "tests has the shape"),
        (FOREST, "tree_sizes", 2, "odd"),
        (FOREST, "tests", 6, "tests"),
        (FOREST, "tests", -2, "tests"),
        (FOREST, "tests", -1, "one more leaf"),
        (FOREST, "thresholds", 2**63 - 1, "thresholds"),
        (FOREST, "leaf_sizes", 0, "leaf_sizes"),
        (FOREST, "entry_columns", 3, "entry_columns"),
        (FOREST, "entry_values", 0, "entry_values"),
        (FOREST, "level_starts", 0, "level_starts"),
        (FOREST, "places", 65300, "places"),
        (FOREST, "leaf_rows", 0, "leaf_rows"),
        (FOREST, "kept_rows", -1, "kept_rows"),
        (FOREST, "kept_rows", 50, "ascend"),
        (MEANS, "entry_values", np.nan, "entry_values"),
        (MEANS, "leaf_weights", -1, "leaf_weights"),
        (MEANS, "weight_units", np.inf, "weight_units"),
        (BOOSTER, "entry_columns", 1, "one tree for each output"),
        (BOOSTER, "baseline", np.inf, "baseline"),
    ],
)
def test_a_bad_number_is_refused_despite_a_right_checksum(name, array, value, problem, path):
    document, arrays = contents(name, path)
    arrays[array].flat[0] = value
    container.write(path, document, arrays)
    with pytest.raises(ValueError, match=problem):
        gputrees.load(path)


def test_a_split_after_its_children_or_unordered_classes_are_refused_in_a_pickle_too():
    model = unfitted("DecisionTreeClassifier").fit([[0], [1], [1]], [0, 0, 1])
    for name, problem in ("tests", "before its children"), ("entry_columns", "ascend"):
        state = model.__getstate__()
        state["_fit"][1][name] = np.roll(state["_fit"][1][name], -1)
        with pytest.raises(ValueError, match=problem):
            unfitted("DecisionTreeClassifier").__setstate__(state)


@pytest.mark.parametrize("name", [FOREST, MEANS, BOOSTER])
def test_any_array_that_is_missing_short_or_of_another_type_is_refused(name, path):
    document, arrays = contents(name, path)
    for key, array in arrays.items():
        others = {other: arrays[other] for other in arrays.keys() - {key}}
        changes = [{key: array.astype(np.float32)}, {key: array[None]}]
        if key != "validation_history" and array.size:
            changes += [{}, {key: array[1:]}]
        for change in changes:
            container.write(path, document, others | change)
            with pytest.raises(ValueError, match="Cannot load"):
                gputrees.load(path)


@pytest.mark.parametrize("claimed", ["DecisionTreeClassifier", MEANS, BOOSTER, "Path"])
def test_trees_load_only_into_their_own_kind_of_estimator(claimed, path):
    document, arrays = contents(FOREST, path)
    container.write(path, document | {"estimator": claimed, "parameters": {}}, arrays)
    with pytest.raises(ValueError, match=claimed):
        gputrees.load(path)


@pytest.mark.parametrize(
    "data",
    [
        {"eval": ["1"]},
        {"array": ["|O8", {"bytes": ["AAAAAAAAAAA="]}]},
        {"array": ["<U100000000", {"bytes": ["AAAAAA=="]}]},
        {"array": ["<U1", {"bytes": ["/////w=="]}]},
        {"range": [0, 10**15, 1]},
        values.encode(np.random.RandomState(0).get_state(legacy=False)) | {"extra": []},
        {"RandomState": [values.encode({"bit_generator": "MT19937", "state": {"pos": 10**6}})]},
    ],
)
def test_a_value_that_encode_never_gives_is_refused(data):
    with pytest.raises(ValueError):
        values.decode(data)


def slots(data):
    """Every place in some JSON, as its container and its key."""
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        yield data, key
        if isinstance(value, dict | list):
            yield from slots(value)


ODD_VALUES = [None, True, -1, 0, 1, 2, 2**24, 2**31, 10**30, 0.5, "", "log_loss", [], [[]], {}]


@pytest.mark.filterwarnings("ignore:X has feature names")
@settings(max_examples=150)
@given(name=st.sampled_from(NAMES), seed=st.integers(0, 2**32))
def test_an_edited_file_is_refused_or_predicts_alike_on_both_engines(tmp_path_factory, name, seed):
    random, path = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "edited"
    document, arrays = contents(name, path)
    if random.integers(2):
        places = list(slots(document))
        holder, key = places[random.integers(len(places))]
        holder[key] = ODD_VALUES[random.integers(len(ODD_VALUES))]
    else:
        array = arrays[random.choice(sorted(key for key in arrays if arrays[key].size))].ravel()
        first, second = random.integers(len(array), size=2)
        array[[first, second]] = array[[second, first]]
        array[first] += random.integers(2)
    container.write(path, document, arrays)
    try:
        model = gputrees.load(path)
        expected = outputs(model, X)  # An edited schema may refuse the table.
    except ValueError:
        return
    assert_identical(outputs(model.set_params(engine="fused"), X), expected)
    assert model.feature_importances_.shape == (3,)


@pytest.mark.parametrize(
    ("array", "value"),
    [
        ("feature_columns", 4),
        ("statistic_features", 0),
        ("statistic_features", 9),
        ("statistics", np.inf),
    ],
)
def test_a_bad_feature_is_refused_despite_a_right_checksum(array, value, path):
    X = table(900, n_shops=300)
    unfitted(MEANS).fit(X, np.arange(900) % 300).save(path)
    document, arrays = container.read(str(path))
    container.write(
        path,
        document,
        arrays | {array: np.append(value, arrays[array][1:]).astype(arrays[array].dtype)},
    )
    with pytest.raises(ValueError, match=array):
        gputrees.load(path)


@pytest.mark.parametrize(
    ("parts", "zone", "message"),
    [
        ([-1, -1, 4], "Asia/Tokyo", "calendar_parts"),
        ([0, -1, 1], "Asia/Tokyo", "calendar_parts"),
        ([-1, -1, 1], "Asia/Nowhere", "time zone 'Asia/Nowhere' is unknown"),
    ],
)
def test_a_bad_calendar_part_is_refused_despite_a_right_checksum(parts, zone, message, path):
    days = pd.date_range("2024", periods=70, tz="Asia/Tokyo")
    unfitted(MEANS).fit(pd.DataFrame({"size": 1.0, "day": days}), days.day_of_week).save(path)
    document, arrays = container.read(str(path))
    assert arrays["calendar_parts"].tolist() == [-1, -1, 1]
    document["fit"]["schema"]["encodings"][0][1]["zone"] = zone
    container.write(path, document, arrays | {"calendar_parts": np.array(parts, np.int8)})
    with pytest.raises(ValueError, match=message):
        gputrees.load(path)
