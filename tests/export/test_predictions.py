import json
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError

import gputrees
from tests.export.runtimes import (
    assert_same,
    beside_thresholds,
    in_onnx,
    in_sklearn,
    in_tl2cgen,
    in_treelite,
    mixed_frame,
    run_onnx,
)

FEW = {"n_estimators": 4, "random_state": 0}
# Each model comes with its number of classes or targets.
MODELS = {
    "tree": (gputrees.DecisionTreeClassifier(), 3),
    "regression tree": (gputrees.DecisionTreeRegressor(), 1),
    "forest": (gputrees.RandomForestClassifier(**FEW), 2),
    "impure leaves": (gputrees.RandomForestClassifier(min_samples_leaf=4, **FEW), 12),
    "hard votes": (gputrees.RandomForestClassifier(voting="hard", min_samples_leaf=4, **FEW), 3),
    "one class": (gputrees.RandomForestClassifier(**FEW), 1),
    "one leaf": (gputrees.RandomForestClassifier(max_depth=0, **FEW), 3),
    "targets": (gputrees.RandomForestRegressor(**FEW), 3),
    "extra": (gputrees.ExtraTreesClassifier(**FEW), 4),
    "extra regression": (gputrees.ExtraTreesRegressor(**FEW), 1),
    "binary": (gputrees.GradientBoostingClassifier(**FEW), 2),
    "softmax": (gputrees.GradientBoostingClassifier(subsample=0.5, **FEW), 4),
    "no rounds": (gputrees.GradientBoostingClassifier(n_estimators=0), 3),
    "no regression rounds": (gputrees.GradientBoostingRegressor(n_estimators=0), 1),
    **{
        loss: (gputrees.GradientBoostingRegressor(loss=loss, **FEW), 1)
        for loss in ("squared_error", "absolute_error", "quantile", "poisson")
    },
}
SET_RUNTIMES = [in_treelite, in_onnx, in_tl2cgen]  # which also take boosting and category splits
RUNTIMES = [*SET_RUNTIMES, in_sklearn]


def fitted(name, X, signal):
    model, count = MODELS[name]
    if is_classifier(model):
        y = signal.argsort().argsort() * count // len(signal)
    else:
        y = np.squeeze(np.abs(signal[:, None] + np.arange(count)))
    return clone(model).fit(X, y)


def runtimes_for(model):
    return SET_RUNTIMES if hasattr(model, "loss") else RUNTIMES


def float_table(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(120, 3))
    signal = X.sum(axis=1)
    X[random.random(X.shape) < 0.15] = np.nan
    return X, signal + np.isnan(X[:, 0])


@pytest.mark.parametrize("name", MODELS)
def test_exports_agree_on_and_beside_every_threshold(name):
    X, signal = float_table(0)
    model = fitted(name, X, signal)
    for runtime in runtimes_for(model):
        assert_same(runtime, model, beside_thresholds(model, X))


@pytest.mark.parametrize("name", MODELS)
def test_exports_agree_on_times_categories_and_unseen_levels(name):
    model = fitted(name, *mixed_frame(0, 120))
    for runtime in SET_RUNTIMES:
        assert_same(runtime, model, mixed_frame(1, 600)[0].iloc[:, ::-1])


@settings(max_examples=40)
@given(
    st.integers(0, 2**16),
    st.sampled_from(sorted(MODELS)),
    st.lists(st.integers(1, 80), max_size=3, unique=True),
    st.booleans(),
)
def test_exports_agree_on_any_frame(seed, name, n_levels, only_categories):
    X, signal = mixed_frame(seed, 80, n_levels)
    columns = X.columns[4:] if only_categories and n_levels else X.columns
    model = fitted(name, X[columns], signal)
    runtimes = runtimes_for(model) if max(n_levels, default=0) <= 2 else SET_RUNTIMES
    for runtime in (each for each in runtimes if each is not in_tl2cgen):  # It compiles slowly.
        assert_same(runtime, model, mixed_frame(seed + 1, 400, n_levels)[0][columns])


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize(
    "column",
    [
        np.array([1.0, np.nextafter(1.0, 2.0)]),
        np.array([-1.7e308, 1.7e308]),
        np.array([0.0, 5e-324]),
        np.array([3.0, np.nan]),
        1_700_000_000 + 30 * np.arange(6),
        2**63 - 9 + np.arange(6),
        np.datetime64("2024-01-01", "ns") + np.arange(6),
        np.array([-9.6e18, -9.4e18, 9.4e18, 9.6e18]),
        np.arange(1200.0),
    ],
    ids=[
        "neighbours",
        "huge",
        "tiny",
        "missing",
        "seconds",
        "wide",
        "nanoseconds",
        "long",
        "chain",
    ],
)
def test_exports_separate_what_the_model_does(runtime, column):
    X, y = column[:, None], np.arange(len(column)) % 2
    model = gputrees.DecisionTreeClassifier().fit(X, y)
    np.testing.assert_array_equal(runtime(model, X)[:, 1], y)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_any_present_value_goes_one_way_when_only_presence_matters(runtime):
    model = gputrees.DecisionTreeRegressor().fit([[3.0], [np.nan]], [0, 1])
    assert runtime(model, [[-1e300], [1e300], [np.nan]]).ravel().tolist() == [0, 0, 1]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_split_of_all_levels_from_missing_values_is_exported(runtime):
    X = pd.DataFrame({"kind": ["a", "b", None]})
    model = gputrees.DecisionTreeClassifier().fit(X, [0, 0, 1])
    assert runtime(model, X)[:, 1].tolist() == [0, 0, 1]


@pytest.mark.parametrize("name", ["forest", "targets", "softmax"])
def test_tl2cgen_agrees_with_quantized_thresholds_and_several_source_files(name):
    model = fitted(name, *mixed_frame(0, 120))
    assert_same(partial(in_tl2cgen, quantize=1, parallel_comp=2), model, mixed_frame(1, 600)[0])


@pytest.mark.parametrize("runtime", SET_RUNTIMES)
def test_levels_with_high_codes_keep_their_side(runtime):
    X = np.arange(40_000)[:, None] // 4
    y = np.random.default_rng(0).normal(size=10_000).repeat(4)
    model = gputrees.DecisionTreeRegressor(max_depth=2, categorical_features=[0]).fit(X, y)
    assert_same(runtime, model, np.arange(10_010)[:, None])


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("other", [1 - 2**-52, 1.0])
def test_a_value_that_tl2cgen_would_take_for_missing_keeps_its_leaf(sign, other):
    X = sign * np.array([[1 - 2**-53], [other], [np.nan]])
    model = gputrees.DecisionTreeRegressor().fit(X, [0, 1, 5])
    assert in_tl2cgen(model, X).ravel().tolist() == [0, 1, 5]


def test_such_a_value_between_two_thresholds_stays_and_brings_a_warning():
    X = pd.DataFrame({"share": 1 - 2.0**-53 * np.arange(3)})
    model = gputrees.DecisionTreeRegressor().fit(X, [0, 1, 2])
    with pytest.warns(UserWarning, match=r"'share' .* 0\.9{16}, which tl2cgen reads as missing"):
        assert_same(in_treelite, model, X)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_each_of_300_classes_keeps_its_column(runtime):
    X = np.arange(300.0)[:, None]
    assert_same(runtime, gputrees.ExtraTreesClassifier(2, max_depth=2).fit(X, np.arange(300)), X)


def test_thousands_of_levels_are_exported_and_onnx_lists_them_only_once():
    random = np.random.default_rng(0)
    X, y = np.arange(8000)[:, None] // 2, random.normal(size=4000).repeat(2)
    model = gputrees.RandomForestRegressor(2, categorical_features=[0], random_state=0).fit(X, y)
    assert 100_000 < gputrees.to_onnx(model).ByteSize() < 600_000
    for runtime in (in_treelite, in_onnx):
        assert_same(runtime, model, np.arange(4010)[:, None])


@pytest.mark.parametrize(
    "labels", [[-7, 3, 2**40], ["", 'a "b"\n', "näh"], [False, True], [0.0, 2.0]], ids=str
)
def test_onnx_gives_the_labels_back(labels):
    X = np.arange(len(labels))[:, None]
    assert run_onnx(gputrees.DecisionTreeClassifier().fit(X, labels), X)[0].tolist() == labels


def test_onnx_runtime_loads_deep_trees_of_category_splits():
    # Versions 1.21 and 1.22 stall on such a model, and that is why the floor is 1.23.
    random = np.random.default_rng(0)
    X = np.column_stack([random.integers(0, 12, (3000, 2)), random.random(3000)])
    model = gputrees.RandomForestRegressor(10, categorical_features=[0, 1], random_state=0)
    assert_same(in_onnx, model.fit(X, np.sin(X[:, 0] * X[:, 1]) + X[:, 2]), X)


def test_onnx_predictions_have_the_estimators_shape():
    X, signal = float_table(0)
    for name in ("targets", "poisson"):
        model = fitted(name, X, signal)
        assert run_onnx(model, X)[0].shape == model.predict(X).shape


def test_a_model_too_large_for_onnx_is_refused(monkeypatch):
    monkeypatch.setattr("gputrees.export.onnx_trees._MAX_BYTES", 100)
    with pytest.raises(ValueError, match="limit is 2 GiB"):
        gputrees.to_onnx(fitted("forest", *float_table(0)))


def test_lists_of_levels_too_large_for_memory_are_refused_before_any_is_made(monkeypatch):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"shop": np.arange(6000) // 6, "noise": random.random(6000)})
    y = random.normal(size=1000).repeat(6) + 3 * X["noise"]
    model = gputrees.RandomForestRegressor(4, categorical_features=["shop"], random_state=0)
    size = len(gputrees.to_treelite(model.fit(X, y)).serialize_bytes())
    monkeypatch.setattr("gputrees.core.memory.free_host_bytes", lambda: 3 * size)
    assert gputrees.to_treelite(model).num_tree == 4
    monkeypatch.setattr("gputrees.core.memory.free_host_bytes", lambda: 2 * size)
    monkeypatch.delattr("gputrees.export.level_sets.LevelSets.lists")
    with pytest.raises(MemoryError, match=r"Treelite needs .* 'shop' has many levels.* to_onnx"):
        gputrees.to_treelite(model)


@pytest.mark.parametrize("name", ["to_onnx", "to_treelite", "to_sklearn"])
def test_leaves_of_too_many_classes_for_memory_are_refused(name, monkeypatch):
    X = np.arange(1000.0)[:, None]
    model = gputrees.RandomForestClassifier(2, max_depth=4, random_state=0).fit(
        X, np.arange(1000) // 2
    )
    monkeypatch.setattr("gputrees.core.memory.free_host_bytes", lambda: 100_000)
    monkeypatch.setattr("gputrees.core.memory.SMALL_BYTES", 0)
    with pytest.raises(MemoryError, match="Fewer or smaller trees"):
        getattr(gputrees, name)(model)


def test_the_manifest_is_enough_to_build_the_input():
    name = '"}<é\\'
    X = pd.DataFrame({name: ["b", "a", "a", "a"], "id": 2**62 + np.array([0, 0, 2, 4])})
    model = gputrees.DecisionTreeClassifier().fit(X, ["x", "y", "x", "y"])
    text = gputrees.to_onnx(model).metadata_props[0].value
    assert gputrees.to_treelite(model).attributes == {"gputrees": text}
    (kinds, ids), classes = json.loads(text).values()
    assert (kinds["name"], classes) == (name, ["x", "y"])
    expected = [
        [kinds["levels"].index(kind), sum(int(cut) < id for cut in ids["thresholds"])]
        for kind, id in X.itertuples(index=False)
    ]
    assert gputrees.export_input(model, X).tolist() == expected


@pytest.mark.parametrize("name", ["to_onnx", "to_treelite", "to_sklearn", "shap_explainer"])
def test_only_fitted_gputrees_models_export(name):
    with pytest.raises(NotFittedError):
        getattr(gputrees, name)(gputrees.RandomForestRegressor())
    with pytest.raises(TypeError, match="not str"):
        getattr(gputrees, name)("model.bin")


@pytest.mark.parametrize(
    ("name", "module"),
    [("to_onnx", "onnx"), ("to_treelite", "treelite"), ("shap_explainer", "shap")],
)
def test_a_missing_extra_gives_its_install_command(name, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf'"gputrees\[{module}\] @ git.*"\.\[{module}\]"'):
        getattr(gputrees, name)(fitted("tree", *float_table(0)))


def test_importing_gputrees_imports_no_extra():
    code = "import sys, gputrees; assert not {'onnx', 'shap', 'treelite'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
