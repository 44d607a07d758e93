"""Inputs that tree libraries get wrong. Each runs on every engine."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import gputrees as gt
from tests.engines.choice import IS_PRETEND, assert_same_trees
from tests.problems import classes_of, numbers

pytestmark = pytest.mark.usefixtures("engine")


@pytest.fixture(params=["tree", "forest"])
def make(request):
    """Makes an unlimited tree, or a forest without a bootstrap."""

    def build(task, **options):
        if request.param == "tree":
            return getattr(gt, f"DecisionTree{task}")(random_state=0, **options)
        return getattr(gt, f"RandomForest{task}")(2, bootstrap=False, random_state=0, **options)

    return build


def column(*values, dtype=None):
    return np.array(values, dtype).reshape(-1, 1)


@pytest.mark.parametrize(
    "pair",
    [
        column(1, np.nextafter(np.float32(1), np.float32(2)), dtype=np.float32),
        column(1.0, np.nextafter(1.0, 2.0)),
        column(np.nextafter(1.0, 0.0), 1.0),
        column(3.0e38, 3.3e38, dtype=np.float32),
        column(-1.7e308, 1.7e308),
        column(1.6e308, 1.7e308),
        column(1e-9, 5e-9, dtype=np.float32),
        column(0, 1e-45, dtype=np.float32),
        column(0.0, 5e-324),
        column(1_700_000_000, 1_700_000_030),
        column(2**62, 2**62 + 1),
        column(-(2**63), 2**63 - 1),
    ],
    ids=lambda pair: f"{pair.dtype}-{pair[1, 0]}",
)
def test_two_different_values_are_separated(make, pair):
    assert make("Classifier").fit(pair, [0, 1]).predict(pair).tolist() == [0, 1]
    for model in (gt.ExtraTreesClassifier(2), gt.GradientBoostingClassifier(1, max_depth=1)):
        assert model.fit(pair, [0, 1]).predict(pair).tolist() == [0, 1]


def test_a_threshold_lies_between_the_values_of_its_own_node(make):
    others = np.arange(1, 100)
    X = np.r_[[[0, 0]] * 40, [[0, 100]] * 40, np.c_[np.ones(99), others]]
    y = np.r_[[0] * 40, [1] * 40, [50] * 99]
    for model in (
        make("Regressor"),
        gt.GradientBoostingRegressor(1, learning_rate=1, l2_regularization=0),
    ):
        assert model.fit(X, y).predict([[0, 30], [0, 70]]) == pytest.approx([0, 1], abs=1e-9)


def test_two_far_values_among_two_thousand_are_found(make):
    X = column(*np.linspace(0, 1, 1998), 1e6, 1e6 + 1)
    y = X[:, 0] > 2
    assert (make("Classifier", max_depth=1).fit(X, y).predict(X) == y).all()


@pytest.mark.parametrize(("low", "high"), [(1e9, 1e9 + 1), (0, 1e-9), (0, 1e-200), (1e140, 2e140)])
def test_a_step_is_found_at_any_offset_and_scale(make, low, high):
    X = column(*range(100))
    y = np.where(X[:, 0] < 37, low, high)
    assert (make("Regressor", max_depth=1).fit(X, y).predict(X) == y).all()


def test_one_outlier_does_not_hide_a_unit_step(make):
    X = column(*range(201))
    y = np.r_[np.zeros(130), np.ones(70), 1e12]
    assert (make("Regressor", max_depth=2).fit(X, y).predict(X) == y).all()


def test_a_constant_target_gives_one_leaf(make):
    X, _ = numbers(100)
    model = make("Regressor").fit(X, np.full(100, 19.99), np.linspace(0.1, 3, 100))
    assert len(model.trees_.nodes) == model.trees_.n_trees
    assert (model.predict(X) == 19.99).all()


@pytest.mark.parametrize("criterion", ["gini", "entropy", "classification_error"])
def test_xor_is_learnt(make, criterion):
    X, y = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (3, 1)), np.tile([0, 1, 1, 0], 3)
    assert make("Classifier", criterion=criterion).fit(X, y).score(X, y) == 1


def test_constant_columns_do_not_use_up_max_features(make):
    X, y = np.ones((80, 30)), np.arange(80) % 2
    X[:, 17] = y
    assert make("Classifier", max_features=1).fit(X, y).score(X, y) == 1


def test_a_chain_of_1200_nodes_fits_and_pickles(engine):
    n_rows = 120 if engine == "emulated" or IS_PRETEND else 1200
    X, y = column(*range(n_rows)), np.arange(n_rows) % 2
    tree = pickle.loads(pickle.dumps(gt.DecisionTreeClassifier().fit(X, y)))
    assert tree.get_depth() == n_rows - 1
    assert tree.score(X, y) == 1


def test_300_classes_fit_perfectly(make):
    X, y = numbers(300, 2)[0], np.arange(300)
    assert make("Classifier").fit(X, y).score(X, y) == 1


def test_the_last_of_66000_columns_is_found():
    X, y = np.zeros((4, 66_000), np.float32), np.array([0, 1, 1, 0])
    X[:, -1] = y
    tree = gt.DecisionTreeClassifier().fit(X, y)
    assert tree.tree_.feature[0] == 65_999
    assert tree.score(X, y) == 1


@pytest.mark.parametrize("labels", [[-7, 3, 2**40], ["b", "a", "ç"], [True, False, True]])
def test_the_same_labels_come_back(make, labels):
    X = column(0, 1, 2)
    predicted = make("Classifier").fit(X, labels).predict(X)
    assert repr(predicted.tolist()) == repr(labels)


def test_a_class_missing_from_some_bags_keeps_its_column():
    X, y = column(*range(31)), np.r_[[0] * 15, 1, [2] * 15]
    forest = gt.RandomForestClassifier(12, random_state=0).fit(X, y)
    assert any(15 not in samples for samples in forest.estimators_samples_)
    assert all(tree.predict_proba(X).shape == (31, 3) for tree in forest.estimators_)
    assert forest.predict_proba(X)[[0, 30]].tolist() == [[1, 0, 0], [0, 0, 1]]


def test_rows_never_left_out_are_nan_and_not_scored():
    X, signal = numbers(100)
    y = classes_of(signal, 2)
    with pytest.warns(UserWarning, match="every tree's bag"):
        forest = gt.RandomForestClassifier(2, oob_score=True, random_state=0).fit(X, y)
    in_both = np.isin(np.arange(100), np.intersect1d(*forest.estimators_samples_))
    probabilities = forest.oob_decision_function_
    assert (np.isnan(probabilities).all(axis=1) == in_both).all()
    assert forest.oob_score_ == (probabilities[~in_both].argmax(axis=1) == y[~in_both]).mean()


def test_predict_follows_a_difference_too_small_for_float32(make):
    model = make("Classifier").fit(column(0, 0), [0, 1], [1, 1 + 1e-10])
    assert model.predict_proba([[0]]).argmax() == model.predict([[0]]) == 1


@pytest.mark.parametrize(
    "model",
    [
        gt.DecisionTreeRegressor(),
        gt.RandomForestRegressor(2, max_bins=9),
        gt.ExtraTreesRegressor(2),
        gt.GradientBoostingRegressor(2, subsample=0.7),
    ],
    ids=lambda model: type(model).__name__,
)
def test_rows_of_weight_zero_change_nothing(model):
    X, y = numbers(120)
    weights = np.arange(120) % 3 * 0.7
    kept, other = weights > 0, clone(model.set_params(random_state=0))
    assert_same_trees(model.fit(X, y, weights), other.fit(X[kept], y[kept], weights[kept]))


@pytest.mark.parametrize(
    "weights", [np.ones(150), np.arange(150) % 3 + 3, np.linspace(1, 2, 150) ** 0.5]
)
def test_the_scale_of_the_weights_changes_no_prediction(make, weights):
    (X, signal), X_new = numbers(150), numbers(200, seed=1)[0]
    plain, scaled = (
        make("Classifier").fit(X, classes_of(signal, 3), weights * scale).predict_proba(X_new)
        for scale in (1, 1e-12)
    )
    np.testing.assert_array_equal(plain, scaled)


def test_one_heavy_row_neither_hides_a_split_nor_fills_a_leaf(make):
    X, y, weights = column(*range(60)), np.arange(60) >= 30, np.r_[1e6, np.ones(59)]
    model = make("Classifier", min_samples_leaf=5).fit(X, y, weights)
    assert model.score(X, y) == 1
    assert model.trees_.leaf_rows.min() >= 5


@pytest.mark.parametrize("cut", [20, 80])
def test_a_first_missing_value_goes_to_the_larger_child(make, cut):
    X = column(*range(100), dtype=float)
    for model in (
        make("Classifier"),
        gt.GradientBoostingClassifier(1, learning_rate=1, max_depth=1),
    ):
        assert model.fit(X, X[:, 0] >= cut).predict([[np.nan]]) == (cut < 50)


def test_missing_is_split_from_every_present_value(make):
    X, y = column(*[3, np.nan] * 20), [0, 1] * 20
    for model in (make("Classifier"), gt.ExtraTreesClassifier(2), gt.GradientBoostingClassifier(2)):
        assert model.fit(X, y).predict(column(3, 1e6, -1e6, np.nan)).tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("x", "y", "weight", "message"),
    [
        (0, np.nan, 1, "row 2"),
        (0, np.inf, 1, "row 2"),
        (np.inf, 0, 1, "'fare'.*row 2"),
        (0, 0, -1, "row 2"),
    ],
)
def test_a_bad_value_is_named(x, y, weight, message):
    with pytest.raises(ValueError, match=message):
        gt.DecisionTreeRegressor().fit(
            pd.DataFrame({"fare": [1.0, 2, x]}), [1, 2, y], [1, 1, weight]
        )


def test_read_only_strided_and_reversed_arrays_give_the_same_model(make):
    X, y = numbers(160, 6)
    X, y, weights = X[::-2, ::2], y[::-2], np.linspace(1, 2, 160)[::-2]
    for array in (X, y, weights):
        array.flags.writeable = False
    model = make("Regressor").fit(X, y, weights)
    assert_same_trees(model, make("Regressor").fit(X.copy(), y.copy(), weights.copy()))
    np.testing.assert_array_equal(model.predict(X), y)


def test_levels_match_by_name_and_an_unseen_one_is_missing(make):
    X = pd.DataFrame({"colour": pd.Categorical(["red", "green", "blue", None] * 10)})
    model = make("Regressor").fit(X, [1, 2, 3, 4] * 10)
    names = ["blue", "red", "pink", "green"]
    X_new = pd.DataFrame({"colour": pd.Categorical(names, categories=names)})
    assert model.predict(X_new).tolist() == [3, 1, 4, 2]


def test_the_parity_of_300_levels_is_learnt(make):
    codes = np.arange(600) % 300
    X = pd.DataFrame({"code": pd.Categorical(codes)})
    for model in (make("Classifier"), gt.GradientBoostingClassifier(6, max_depth=2)):
        assert model.fit(X, codes % 2).score(X, codes % 2) == 1


def test_columns_in_another_order_give_the_same_answers(make):
    X, y = numbers(80, 3)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    np.testing.assert_array_equal(
        make("Regressor").fit(frame, y).predict(frame[["c", "a", "b"]]), y
    )
