import hashlib
import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone

import gputrees
from gputrees.core.split_sums import Rounders
from gputrees.explain import quadrature
from gputrees.model.tree_view import TreeView
from tests.explain.frames import MODELS, explained, fitted, matrix, raw_frame, targets
from tests.storage.models import table
from tests.storage.test_released import VERSION_1, released


def assert_adds_up(model, X, tolerance=1e-12):
    totals = model.shap_values(X).sum(axis=1) + model.expected_value_
    expected = explained(model, X)
    np.testing.assert_allclose(totals.reshape(expected.shape), expected, rtol=0, atol=tolerance)


def worths(model, row):
    """(2**n_columns, n_outputs): the expected output if just a subset's columns are known."""
    fit, subsets = model._fit, np.arange(2 ** len(row))
    found = np.tile(fit.baseline, (len(subsets), 1))
    for index in range(fit.model.n_trees):
        tree = TreeView(fit, index)
        weights, reach = tree.weighted_n_node_samples, {0: np.ones(len(subsets))}
        for node, left in enumerate(tree.children_left):
            if left < 0:
                value = tree.value[node].ravel()
                if getattr(model, "voting", "") == "hard":
                    value = np.eye(len(value))[value.argmax()]
                elif fit.boosted:
                    value = np.eye(fit.n_outputs)[index % fit.n_outputs] * value
                found += reach[node][:, None] * value / fit.n_averaged
                continue
            column = tree.feature[node]
            if np.isnan(row[column]):
                is_left = bool(tree.missing_go_to_left[node])
            elif column in (2, 3):
                is_left = row[column] in tree.left_levels(node)
            else:
                is_left = row[column] <= tree.threshold[node]
            for child, is_own in ((left, is_left), (left + 1, not is_left)):
                chance = np.where(subsets >> column & 1, is_own, weights[child] / weights[node])
                reach[child] = reach[node] * chance
    return found


def by_all_subsets(model, row):
    worth, n = worths(model, row), len(row)
    return [
        sum(
            (worth[subset | 1 << column] - worth[subset]) / math.comb(n - 1, subset.bit_count())
            for subset in range(2**n)
            if not subset >> column & 1
        )
        / n
        for column in range(n)
    ]


def assert_shapleys(model, rows):
    expected = np.array([by_all_subsets(model, row) for row in rows])
    np.testing.assert_allclose(model.shap_values(rows), np.squeeze(expected), rtol=0, atol=1e-13)
    np.testing.assert_allclose(model.expected_value_, worths(model, rows[0])[0], rtol=0, atol=1e-13)


@pytest.mark.parametrize("name", MODELS)
def test_values_are_shapleys_over_all_subsets_of_the_columns(name):
    X, signal = matrix(0)
    assert_shapleys(fitted(name, X, signal), X[np.isnan(X).any(axis=1).argsort()[[0, 1, -1]]])


def test_the_features_of_one_column_are_one_player():
    X, signal = matrix(0)
    model = fitted("tree", X, signal)
    used = np.unique(model.trees_.nodes[:, 1] >> 33)[1:]
    assert np.count_nonzero(model.feature_columns_[used] == 3) > 1
    assert_shapleys(model, X[:2])


@settings(max_examples=15)
@given(st.integers(0, 2**16), st.sampled_from(sorted(MODELS)))
def test_values_are_shapleys_under_any_weights(seed, name):
    X, signal = matrix(seed, 70)
    weights = 10 ** np.random.default_rng(seed).uniform(-3, 3, len(X))
    assert_shapleys(fitted(name, X, signal, sample_weight=weights), X[:2])


@pytest.mark.filterwarnings("ignore::gputrees.TableWarning")
@pytest.mark.parametrize("name", MODELS)
def test_values_add_up_on_a_raw_frame_with_unseen_levels(name):
    other = raw_frame(1, 70)[0].iloc[:, ::-1].replace("level 1", "new")
    assert_adds_up(fitted(name, *raw_frame(0)), other)


@pytest.mark.parametrize(
    ("name", "outputs"),
    [("quantile", ()), ("binary", ()), ("forest", (2,)), ("softmax", (4,)), ("targets", (3,))],
)
def test_shapes_are_shaps(name, outputs):
    X, signal = matrix(0)
    model = fitted(name, X, signal)
    assert model.shap_values(X[:7]).shape == (7, 5, *outputs)
    assert np.shape(model.expected_value_) == outputs
    assert not model.shap_values(X)[:, 4].any()


@pytest.mark.parametrize("name", ["forest", "many classes", "targets"])
def test_values_equal_those_of_shap_on_the_exported_forest(name):
    import shap

    X, signal = matrix(0)
    X, (model, count) = X.astype(np.float32), MODELS[name]
    model = clone(model).fit(X, targets(model, signal, count))
    explainer = shap.TreeExplainer(gputrees.to_sklearn(model))
    np.testing.assert_allclose(model.shap_values(X), explainer.shap_values(X), atol=1e-12)
    np.testing.assert_allclose(model.expected_value_, explainer.expected_value, atol=1e-12)


def test_a_chain_of_1200_splits_on_one_column_adds_up():
    X, y = np.arange(1200.0)[:, None], np.arange(1200) % 2
    model = gputrees.DecisionTreeRegressor().fit(X, y)
    assert model.get_depth() > 1000
    assert_adds_up(model, X[::97])


def test_a_path_of_400_different_columns_adds_up():
    X, y = sparse.eye(401, 400, format="csr"), np.arange(401) * 0.01
    model = gputrees.DecisionTreeRegressor(random_state=0).fit(X, y)
    assert model.get_depth() == 400
    assert_adds_up(model, X[::50], 1e-10)


@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1e140, 0), (1, 1e9)])
def test_values_follow_the_targets_units_and_ignore_an_offset(scale, offset):
    X, signal = matrix(0)
    model = gputrees.DecisionTreeRegressor(max_depth=4, random_state=0)
    expected = model.fit(X, signal).shap_values(X)
    found = model.fit(X, signal * scale + offset).shap_values(X)
    np.testing.assert_allclose(found / scale, expected, rtol=0, atol=1e-12 + offset * 2e-15)


def test_a_round_that_drew_no_rows_adds_nothing():
    X, signal = matrix(0, 12)
    model = gputrees.GradientBoostingRegressor(30, subsample=0.15, random_state=0).fit(X, signal)
    assert not model.trees_.leaf_weights.all()
    assert model.shap_values(X).any()
    assert_adds_up(model, X)


def test_values_follow_a_change_of_voting_and_a_warm_start_on_other_rows():
    X, signal = matrix(0)
    model = fitted("hard votes", X, signal)
    assert_adds_up(model, X)
    assert_adds_up(model.set_params(voting="soft"), X)
    model.set_params(warm_start=True, n_estimators=5).fit(X[:120], model.predict(X[:120]))
    assert_shapleys(model, X[:2])


@pytest.mark.parametrize("file", VERSION_1)
def test_a_released_model_is_explained(file):
    X = table(120, n_shops=310 * ("many-levels" in file))[80:]
    assert_adds_up(released(file, "safetensors"), X, 1e-11)


def test_explaining_does_not_enlarge_a_pickle():
    X, signal = matrix(0)
    model = fitted("forest", X, signal)
    before = pickle.dumps(model)
    model.shap_values(X)
    assert pickle.dumps(model) == before


def test_the_bar_counts_every_row(capsys):
    X, signal = matrix(0)
    fitted("forest", X, signal).set_params(verbose=True).shap_values(X)
    assert "Explaining: 100%" in (shown := capsys.readouterr().err) and "160/160" in shown


def test_values_that_the_host_cannot_hold_are_refused(monkeypatch):
    X, signal = matrix(0, 2000)
    model = fitted("many classes", X[:200], signal[:200])
    monkeypatch.setattr("gputrees.core.memory.free_host_bytes", lambda: 2**20)
    with pytest.raises(MemoryError, match=r"2,000 × 5 × 35 SHAP values .* fewer rows"):
        model.shap_values(X)


@pytest.mark.parametrize("count", [1, 2, 7, 40, 600])
def test_the_points_average_every_power_that_they_should(count):
    t, not_t, weights = quadrature.points(count)
    powers = np.arange(2 * count)[:, None]
    for chances in (t, not_t):
        np.testing.assert_allclose(chances**powers @ weights, 1 / (powers[:, 0] + 1), rtol=1e-11)


@given(st.lists(st.floats(-1, 1), min_size=1, max_size=50), st.randoms())
def test_a_split_sum_ignores_order_and_is_nearly_exact(terms, random):
    rounders, groups = Rounders.of(len(terms), len(terms)), np.zeros(len(terms), int)
    sums = rounders.sum_by(groups, np.array(terms), 1)
    random.shuffle(terms)
    np.testing.assert_array_equal(rounders.sum_by(groups, np.array(terms), 1), sums)
    assert sums.sum() == pytest.approx(math.fsum(terms), rel=1e-15, abs=1e-25)


def test_each_label_column_has_values_for_its_own_classes():
    X, signal = matrix(0)
    labels = np.column_stack([signal > 0, np.digitize(signal, [-1, 2]), np.zeros(160)]).astype(int)
    model = gputrees.RandomForestClassifier(3, min_samples_leaf=4, random_state=0).fit(X, labels)
    totals = model.shap_values(X).sum(axis=1) + model.expected_value_
    np.testing.assert_allclose(totals, np.hstack(model.predict_proba(X)), atol=1e-13)
    np.testing.assert_allclose(model.shap_values(X)[:, :, -1], 0, atol=1e-15)


def test_a_boosters_values_leave_out_the_offset_and_take_any_loss():
    X, signal = matrix(0)
    model = gputrees.GradientBoostingRegressor(3, loss="poisson", engine="array")
    model.fit(X, np.abs(signal), offset=(offset := np.linspace(-1, 1, len(X))))
    totals = model.shap_values(X).sum(axis=1) + model.expected_value_
    np.testing.assert_allclose(np.exp(totals + offset), model.predict(X, offset=offset))
    model.set_params(loss=lambda y, raw: (raw - y, np.ones_like(y))).fit(X, signal)
    assert_adds_up(model, X)


def test_a_wide_sparse_table_has_values_only_where_trees_split():
    X = sparse.random(60, 2**16, 0.0001, "csr", random_state=0)
    model = gputrees.RandomForestRegressor(2, random_state=0).fit(X, np.arange(60))
    values = model.shap_values(X[:3])
    assert values.shape == (3, 2**16)
    np.testing.assert_array_equal(values.any(axis=0), model.feature_importances_ > 0)
    assert_adds_up(model, X[:3])


def test_the_points_have_the_same_bits_on_every_machine():
    assert (
        hashlib.sha256(quadrature.points(25).astype("<f8").tobytes()).hexdigest()[:16]
        == "2fa5120517e2833f"
    )
