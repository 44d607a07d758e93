import datetime as dt
import enum
import pickle
import uuid
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import mean_absolute_error

import gputrees
from gputrees.storage import tree_arrays
from tests.storage.models import (
    NAMES,
    assert_identical,
    assert_restored,
    fitted,
    outputs,
    table,
    targets,
    unfitted,
)

X = table()


@pytest.mark.parametrize("name", NAMES)
def test_everything_comes_back_exactly(name, restore):
    model = fitted(name)
    restored = restore(model)
    assert_restored(restored, model)
    assert_identical(restored.feature_importances_, model.feature_importances_)
    assert_identical(outputs(restored.set_params(engine="fused"), X), outputs(model, X))
    assert gputrees.same_model(restored, model)


@settings(max_examples=40)
@given(name=st.sampled_from(NAMES), seed=st.integers(0, 2**32 - 1))
def test_any_fit_comes_back_exactly(tmp_path_factory, name, seed):
    random, path = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "any"
    n_rows = random.integers(2, 60)
    data = table(n_rows).assign(
        extreme=random.choice([-1.7e308, -1e-320, 0.0, 5e-324, 1.7e308, np.nan], n_rows),
        whole=random.integers(-(2**63) + 1, 2**63 - 2, n_rows),
        empty=np.nan,
    )
    model = unfitted(
        name,
        max_depth=[0, 2, None][random.integers(3)],
        max_bins=[None, 3, 255][random.integers(3)],
        max_features=2,
        random_state=seed,
    )
    y = random.normal(size=(n_rows, 1 if "Boosting" in name else random.integers(1, 4))).squeeze()
    y = np.arange(n_rows) % random.integers(2, 6) if is_classifier(model) else y * 1e100
    weights = random.choice([0, 1, 0.3, 1e9], n_rows) * random.choice([1, 1e-200, 1e200])
    weights[:2] = weights.max() or 1
    model.fit(data, y, sample_weight=weights).save(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tree_arrays, "_CHUNK_NODES", int(random.integers(1, 100)))
        assert_restored(gputrees.load(path), model)


def objects(*items):
    return np.fromiter(items, object)


PARIS = ZoneInfo("Europe/Paris")
LABELS = {
    "integers": np.array([-7, 3, 2**40]),
    "narrow": np.array([1, 2], np.int8),
    "unsigned": np.array([1, 2**64 - 1], np.uint64),
    "huge": objects(1, 2**80),
    "booleans": np.array([False, True]),
    "floats": np.array([1, 2], np.float16),
    "text": np.array(["", "é\U0001f332"], "U9"),
    "text objects": objects("a", "b\0", "\ud800"),
    "bytes": np.array([b"a", b"\xff"]),
    "days": np.array(["2020-01-01", "2021-01-01"], "M8[D]"),
    "durations": np.array([1, 2], "m8[ns]"),
    "tuples": objects((1, "a"), (2, b"b")),
    "fractions": objects(Fraction(1, 3), Fraction(1, 2)),
    "decimals": objects(Decimal("1.0"), Decimal("2")),
    "uuids": objects(uuid.UUID(int=1), uuid.UUID(int=2)),
    "dates": objects(dt.date(2020, 1, 1), dt.date(2021, 1, 1)),
    "clocks": objects(dt.time(1), dt.time(2, 3, 4, 5)),
    "spans": objects(dt.timedelta(-1, 2, 3), pd.Timedelta(5)),
    "zoned": objects(dt.datetime(2020, 1, 1, tzinfo=dt.UTC), dt.datetime(2021, 1, 1, tzinfo=PARIS)),
    "timestamps": pd.Series(pd.to_datetime([1, 2]).tz_localize(PARIS)),
    "periods": pd.Series(pd.period_range("2020-01", periods=2, freq="M")),
    "intervals": pd.Series(pd.cut([1, 5], 2)),
}


@pytest.mark.parametrize("y", LABELS.values(), ids=list(LABELS))
def test_labels_keep_their_values_and_types(y, through_file):
    data = np.arange(len(y))[:, None]
    model = unfitted("DecisionTreeClassifier").fit(data, y)
    restored = through_file(model)
    assert_identical(restored.predict(data), model.predict(data))
    assert repr(restored.classes_) == repr(model.classes_)


@pytest.mark.parametrize(
    "parameters",
    [
        {"max_depth": np.int8(3), "max_features": np.float64(0.5), "bootstrap": np.True_},
        {"class_weight": {0: 2, np.int64(1): np.float64(0.5), (2, "a"): float("inf")}},
        {"categorical_features": np.array([False, True]), "voting": np.str_("hard")},
        {"categorical_features": (1,), "max_features": 1.0, "max_samples": 5},
        {"categorical_features": range(1, 2)},
        {"random_state": np.random.RandomState(1)},
        {"random_state": np.random.RandomState(np.random.PCG64(1))},
    ],
)
def test_parameters_keep_their_values_and_types(parameters, through_file):
    model = unfitted("RandomForestClassifier", **parameters).fit([[0, 1], [1, 0]], [0, 1])
    assert_restored(through_file(model), model)


@pytest.mark.parametrize("name", NAMES)
def test_a_fit_with_the_numpy_scalars_of_a_search_grid_comes_back(name, restore):
    model = unfitted(name)
    plain = {key: value for key, value in model.get_params().items() if np.isscalar(value)}
    model.set_params(**{key: np.array([value])[0] for key, value in plain.items()})
    restored = restore(model.fit(X, targets(model, X)))
    assert_identical(restored.get_params(), model.get_params())
    assert gputrees.same_model(restored, model)


def test_a_scoring_function_is_saved_as_true_with_a_warning_and_pickled_whole(through_file):
    model = clone(fitted("RandomForestRegressor")).set_params(oob_score=mean_absolute_error)
    model.fit(X, targets(model, X))
    with pytest.warns(UserWarning, match="oob_score will load as True"):
        restored = through_file(model)
    assert (restored.oob_score, restored.oob_score_) == (True, model.oob_score_)
    assert model.oob_score is pickle.loads(pickle.dumps(model)).oob_score is mean_absolute_error


class Labelled(gputrees.DecisionTreeRegressor):
    def __init__(self, label="mine"):
        super().__init__(engine="array")
        self.label = label


class Side(enum.Enum):
    LEFT, RIGHT = 1, 2

    def __lt__(self, other):
        return self.value < other.value


def test_a_subclass_pickles_whole_and_saves_as_its_base(through_file):
    model = Labelled("yours").fit([[0], [1]], [0, 1])
    model.note_ = 3
    restored = pickle.loads(pickle.dumps(model))
    assert (type(restored), restored.label, restored.note_) == (Labelled, "yours", 3)
    with pytest.warns(UserWarning, match="will load as a DecisionTreeRegressor"):
        assert gputrees.same_model(through_file(model), restored)


def test_labels_that_need_code_pickle_but_are_refused_by_a_file(path):
    model = unfitted("DecisionTreeClassifier").fit([[0], [1]], objects(*Side))
    assert pickle.loads(pickle.dumps(model)).predict([[1]])[0] is Side.RIGHT
    with pytest.raises(ValueError, match=r"type Side.*pickle"):
        model.save(path)
    assert not path.exists()


@pytest.mark.parametrize("name", NAMES)
def test_an_unfitted_estimator_pickles_but_does_not_save(name, path):
    assert vars(pickle.loads(pickle.dumps(unfitted(name)))) == vars(unfitted(name))
    with pytest.raises(NotFittedError):
        unfitted(name).save(path)


def test_a_booster_of_no_rounds_and_a_tree_of_a_forest_come_back(through_file):
    empty = unfitted("GradientBoostingClassifier", n_estimators=0)
    empty.fit(X, targets(empty, X))
    for model in (empty, fitted("RandomForestClassifier").estimators_[2]):
        assert_restored(through_file(model), model)


def test_the_device_of_the_fit_is_remembered(restore):
    model = unfitted("DecisionTreeRegressor")
    model._fit = replace(fitted("DecisionTreeRegressor")._fit, device="cuda:1")
    assert restore(model).device_ == "cuda:1"


@pytest.mark.parametrize("name", NAMES[2:])
def test_a_warm_start_after_loading_equals_one_longer_fit(name, restore):
    more = {"subsample": 0.7} if "Boosting" in name else {"bootstrap": True, "max_samples": 40}
    short, long = (
        unfitted(name, n_estimators=n, random_state=np.random.RandomState(5), **more)
        for n in (2, 4)
    )
    y = targets(short, X)
    resumed = restore(short.fit(X, y)).set_params(n_estimators=4, warm_start=True).fit(X, y)
    assert_restored(resumed.set_params(warm_start=False), long.fit(X, y))


def test_a_forest_of_100_classes_takes_at_most_24_bytes_a_node(path):
    random = np.random.default_rng(0)
    model = unfitted("RandomForestClassifier", max_depth=None)
    model.fit(random.normal(size=(2000, 5)), random.integers(100, size=2000)).save(path)
    sizes = len(pickle.dumps(model)), path.stat().st_size, model.trees_.nbytes
    assert max(sizes) <= 24 * len(model.trees_.nodes)


@pytest.fixture(scope="module")
def chain():
    rows = np.arange(1200)
    return gputrees.DecisionTreeClassifier(device="cpu").fit(rows[:, None], rows % 2)


def test_a_chain_of_1200_leaves_comes_back(chain, restore):
    restored, rows = restore(chain), np.arange(1200)
    assert restored.get_depth() == 1199
    assert_identical(restored.predict(rows[:, None]), rows % 2)


def test_a_file_is_plain_safetensors_and_the_same_on_every_save(path, through_file):
    restored = through_file(fitted("RandomForestClassifier"))
    data = path.read_bytes()
    assert safetensors.numpy.load_file(path)["sha256"].tobytes() == data[-32:]
    restored.save(path)
    assert path.read_bytes() == data
