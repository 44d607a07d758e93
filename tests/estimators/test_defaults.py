"""Inputs that default settings once got wrong."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_diabetes
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import cross_val_score
from threadpoolctl import threadpool_limits

import gputrees as gt
from tests.problems import numbers


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("loss", ["absolute_error", "quantile"])
@pytest.mark.parametrize(
    ("targets", "sizes"),
    [((0, 1, 100), (600, 300, 100)), ((-7, -3, 0, 1, 9), (30, 60, 500, 90, 30))],
)
def test_tied_targets_do_not_stall_a_quantile_loss(loss, targets, sizes):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    X, y = groups[:, None], np.array(targets, float)[groups]
    assert_allclose(gt.GradientBoostingRegressor(loss=loss).fit(X, y).predict(X), y, atol=0.01)


def test_tied_targets_do_not_stall_stumps_on_any_engine(engine):
    groups = np.repeat(np.arange(3), (60, 30, 10))
    X, y = groups[:, None], np.array([0, 1, 100.0])[groups]
    stumps = gt.GradientBoostingRegressor(40, loss="absolute_error", max_depth=1, learning_rate=0.5)
    assert_allclose(stumps.fit(X, y).predict(X), y, atol=0.01)


def test_wild_targets_cost_the_absolute_error_little():
    X, y = numbers(3000)
    wild = np.where(np.arange(2000) % 100, y[:2000], 1e9)
    model = gt.GradientBoostingRegressor(loss="absolute_error", random_state=0)
    clean, found = (model.fit(X[:2000], t).score(X[2000:], y[2000:]) for t in (y[:2000], wild))
    assert found > clean - 0.03


@pytest.mark.parametrize("unit", [1e-5, 1.0, 1e7])
def test_the_unit_of_y_does_not_decide_how_much_l2_bites(unit):
    X = np.repeat([[0.0], [1.0]], 500, axis=0)
    y = (1 + 3 * X[:, 0]) * unit
    assert_allclose(gt.GradientBoostingRegressor(loss="poisson").fit(X, y).predict(X), y, rtol=1e-3)


@pytest.mark.parametrize("kind", ["counts", "real", "one huge"])
def test_the_unit_of_the_weights_does_not_decide_how_much_l2_bites(engine, kind):
    (X, y), rng = numbers(), np.random.default_rng(0)
    weights = rng.integers(1, 5, len(y)) * 1.0 if kind == "counts" else rng.random(len(y)) + 0.5
    weights[0] *= 1e6 if kind == "one huge" else 1
    model = gt.GradientBoostingRegressor(5, learning_rate=0.5, random_state=0)
    small, large = (model.fit(X, y, weights * unit).predict(X) for unit in (1e-9, 1e9))
    assert_allclose(small, large, atol=1e-6)
    assert model.score(X, y) > 0.4


@pytest.mark.parametrize(
    "clusters", [[1e6], [-1e6, 1e3, 1e6, 1e9], [5e5]], ids=["far", "several", "between two modes"]
)
def test_a_few_outliers_share_no_bin_with_ordinary_values(clusters):
    x, y = np.random.default_rng(0).random(20_000), np.zeros(20_000)
    x[9000:] += 1e6 * (clusters == [5e5])
    for number, centre in enumerate(clusters):
        x[7 * number : 7 * number + 7] += centre
        y[7 * number : 7 * number + 7] = 1 + number % 2
    model = gt.GradientBoostingRegressor(min_samples_leaf=1).fit(x[:, None], y)
    assert_allclose(model.predict(x[:, None]), y, atol=0.1)


def test_twenty_rows_are_learnt():
    x = np.arange(20.0)
    assert gt.GradientBoostingRegressor().fit(x[:, None], x).score(x[:, None], x) > 0.9
    assert gt.GradientBoostingClassifier().fit(x[:, None], x > 6).score(x[:, None], x > 6) == 1


@threadpool_limits.wrap(1, "openmp")  # scikit-learn's threads crawl on a busy machine.
def test_a_small_noisy_table_is_not_overfitted():
    X, y = load_diabetes(return_X_y=True)
    ours, peer = (
        cross_val_score(model, X, y).mean()
        for model in (gt.GradientBoostingRegressor(), HistGradientBoostingRegressor())
    )
    assert ours > peer - 0.02


def test_a_warm_start_does_not_stop_on_the_losses_of_other_rows():
    X, y = numbers(1500)
    model = gt.GradientBoostingRegressor(400, n_iter_no_change=5, warm_start=True, random_state=0)
    assert model.fit(X[:1000], y[:1000], X_val=X[1000:], y_val=y[1000:]).n_estimators_ < 400
    y = y + 30 * X[:, 2]
    model.set_params(n_estimators=600).fit(X[:1000], y[:1000], X_val=X[1000:], y_val=y[1000:])
    assert model.score(X[1000:], y[1000:]) > 0.9


def test_rounds_that_early_stopping_never_reaches_cost_nothing():
    X, y = numbers()
    model = gt.GradientBoostingClassifier(20, n_iter_no_change=2, random_state=0).fit(X, y > 0)
    assert peak_bytes(lambda: model.set_params(n_estimators=10**9).fit(X, y > 0)) < 2**25


def test_importances_take_memory_in_proportion_to_the_model():
    X, _ = numbers(20_000)
    tree = gt.DecisionTreeClassifier().fit(X, np.arange(len(X)) % 1000)
    assert peak_bytes(lambda: tree.feature_importances_) < 30 * tree.trees_.nbytes
    assert tree.impurity_decrease_.sum() == pytest.approx(0.999)


def scattered(n_rows, n_used, n_columns):
    rng = np.random.default_rng(0)
    cells = rng.random((n_rows, n_used)) * (rng.random((n_rows, n_used)) < 0.2)
    rows, used = np.nonzero(cells)
    columns = np.sort(rng.choice(n_columns, n_used, replace=False))
    X = scipy.sparse.csr_array((cells[rows, used], (rows, columns[used])), (n_rows, n_columns))
    return X, cells[:, 0] + cells[:, -1] > 0, columns


@pytest.mark.parametrize(
    "model",
    [gt.ExtraTreesClassifier(5), gt.GradientBoostingClassifier(9, max_features=0.5)],
    ids=["forest", "boosting"],
)
def test_an_empty_column_of_a_sparse_table_takes_no_room(model):
    X, y, columns = scattered(2000, 40, 2**20)
    model = clone(model).set_params(random_state=0).fit(X[:50], y[:50])
    assert peak_bytes(lambda: model.fit(X, y).predict(X)) < 2**26
    assert model.score(X, y) > 0.9
    assert set(np.argsort(model.feature_importances_)[-2:]) == {columns[0], columns[-1]}
    assert len(pickle.dumps(model)) < 2**19
    for n_columns in (60, 2000):
        X, y, _ = scattered(300, 40, n_columns)
        dense = clone(model).fit(X.toarray(), y)
        assert gt.same_model(model.fit(X, y), dense)
        assert_array_equal(model.predict_proba(X), dense.predict_proba(X.toarray()))
