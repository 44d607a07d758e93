"""Boosting on a cluster gives the model of one machine, or refuses by name."""

import gc
import inspect
import os

import dask.array
import numpy as np
import pytest
import scipy.sparse
from distributed import Client
from sklearn.base import clone

import gputrees
from gputrees import GradientBoostingClassifier as Classifier
from gputrees import GradientBoostingRegressor as Regressor
from tests.dask import data
from tests.dask.conftest import local_cluster
from tests.dask.spies import WorkersOnly, held_keys, spying
from tests.engines.test_shards import assert_same_booster
from tests.truth.test_levels import stores

X, y = data.numbers()
WEIGHTS = np.arange(len(y)) % 4 / 3 * np.linspace(0.01, 1, len(y))
RARE = np.where(np.arange(len(y)) > 590, "rare", data.labels(y))  # Only one worker sees it.
SETTINGS = {"n_estimators": 4, "random_state": 3, "device": "cpu", "categorical_features": [4]}

# Parameters, targets, and further arguments of `fit`.
CASES = {
    "rare class": ({"class_weight": "balanced", "min_samples_leaf": 2}, RARE, {}),
    "two classes": ({"n_iter_no_change": 2, "tol": 0.01}, y > 1, {"offset": X[:, 0] > 0}),
    "quantiles": ({"loss": "quantile", "alpha": [0.2, 0.8]}, y, {}),
    "interactions": ({"interaction_cst": [[0, 3], [3, 4]]}, y, {}),
    "label columns": ({}, np.c_[y > 0, y > 1], {}),
    "sampled": (
        {"subsample": 0.6, "max_features": 2, "max_features_per_tree": 4, "learning_rate": 0.3},
        y,
        {"sample_weight": WEIGHTS},
    ),
    "limits": (
        {
            "max_depth": None,
            "min_samples_leaf": 1,
            "min_samples_split": 40,
            "min_weight_fraction_leaf": 0.01,
            "min_child_weight": 3.0,
            "min_impurity_decrease": 0.002,
            "l2_regularization": 1.0,
            "max_bins": 20,
        },
        y,
        {"sample_weight": WEIGHTS},
    ),
    "best first": ({"max_leaf_nodes": 6, "n_jobs": 2}, y, {}),
    "monotone": ({"monotonic_cst": [1, -1, 0, 1, 0], "min_samples_leaf": 3}, y, {}),
    "shrunk": ({"l1_regularization": 2.0, "max_leaf_nodes": 9}, y, {"sample_weight": WEIGHTS}),
    "no depth": ({"max_depth": 0}, y, {}),
    "absolute": ({"loss": "absolute_error", "subsample": 0.7}, np.round(y), {}),
    "quantile": ({"loss": "quantile", "alpha": 0.2}, y, {"sample_weight": WEIGHTS}),
    "huber": ({"loss": "huber", "n_iter_no_change": 2, "validation_fraction": 0.3}, y, {}),
    "poisson": ({"loss": "poisson"}, np.round(np.exp(y / 3)), {"offset": WEIGHTS}),
    "gamma": ({"loss": "gamma", "engine": "array"}, np.exp(y / 3), {}),
    "tweedie": ({"loss": "tweedie", "power": 1.3}, np.maximum(y, 0), {"sample_weight": WEIGHTS}),
    "automatic": ({"n_estimators": "auto", "n_iter_no_change": 2, "learning_rate": 0.8}, y, {}),
    "validated": (
        {"n_estimators": 30, "n_iter_no_change": 1, "learning_rate": 0.9},
        y,
        {
            "offset": WEIGHTS,
            "X_val": X[::-1] * [1.1, 1, 1, 1, 1],
            "y_val": y[::-1],
            "sample_weight_val": WEIGHTS,
            "offset_val": WEIGHTS[::-1],
        },
    ),
    "groups": ({"n_iter_no_change": 2}, y, {"groups": np.arange(len(y)) % 37}),
    "last rows": ({"n_iter_no_change": 2, "validation_rows": "last"}, y, {}),
    "one row to validate on": ({}, y, {"X_val": X[:1], "y_val": y[:1]}),
}
REFUSED = {
    "max_bins": ({"max_bins": None}, {}),
    "loss": ({"loss": lambda y, raw: (raw - y, 1.0 + 0 * y)}, {}),
    "scoring": ({"scoring": "r2", "n_iter_no_change": 2}, {}),
    "callbacks": ({}, {"callbacks": [print]}),
}
TESTED_APART = {"warm_start", "verbose", "offset_column"}


def check(model, spread, whole, targets=y, **more):
    expected = clone(model).fit(whole, targets, **more)
    more = {name: data.as_array(a) if len(a) == data.N_ROWS else a for name, a in more.items()}
    assert gputrees.dask.fit(model, spread, targets, **more) is model
    assert_same_booster(model, expected)
    assert model._fit.schema == expected._fit.schema


@pytest.mark.parametrize("name", CASES)
def test_every_option_gives_the_model_of_a_single_machine(client, name):
    settings, targets, more = CASES[name]
    booster = Regressor if targets.dtype == float else Classifier
    check(booster(**SETTINGS | settings), data.as_array(X), X, targets, **more)


@pytest.mark.parametrize("name", REFUSED)
def test_an_option_that_cannot_be_spread_is_refused_by_name_before_a_cluster_is_sought(name):
    settings, more = REFUSED[name]
    with pytest.raises(ValueError, match=f"{name}.* cannot be spread over workers"):
        gputrees.dask.fit(Regressor(**settings), X, y, **more)


def test_a_ranker_is_refused_by_name_but_predicts_on_a_cluster(client):
    model, data = gputrees.GradientBoostingRanker(2), {"groups": np.arange(len(y)) % 9}
    with pytest.raises(ValueError, match="GradientBoostingRanker cannot be spread"):
        gputrees.dask.fit(model, X, y > y.mean(), **data)
    model.fit(X, y > y.mean(), **data)
    predicted = gputrees.dask.predict(model, dask.array.from_array(X, chunks=(len(y) // 2, -1)))
    np.testing.assert_array_equal(predicted.compute(), model.predict(X))


@pytest.mark.parametrize("booster", [Classifier, Regressor])
def test_every_parameter_and_argument_is_either_compared_or_refused(booster):
    """A new one may need a sum over workers. Add it to CASES, or refuse it by name."""
    known = {*SETTINGS, *TESTED_APART, "self", "X", "y"}
    for settings, *_, more in [*CASES.values(), *REFUSED.values()]:
        known |= {*settings, *more}
    assert {*booster().get_params(), *inspect.signature(booster.fit).parameters} <= known


@pytest.mark.parametrize("spread", [data.as_frame, lambda frame: frame], ids=["Dask", "in memory"])
def test_a_warm_start_on_a_mixed_frame_gives_the_model_of_a_single_machine(client, spread):
    frame, values = data.mixed_frame()
    settings = SETTINGS | {"categorical_features": ["count"]}
    found, expected = (Classifier(**settings, warm_start=True) for _ in range(2))
    for n_rounds, weights, table in ((2, None, frame), (4, WEIGHTS, frame.iloc[:, ::-1])):
        expected.set_params(n_estimators=n_rounds).fit(table, data.labels(values), weights)
        found.set_params(n_estimators=n_rounds)
        gputrees.dask.fit(found, spread(table), data.labels(values), sample_weight=weights)
        assert_same_booster(found, expected)


def test_copies_and_partners_are_found_across_the_groups_of_columns(client):
    table, targets = stores(1200, 20)
    table, targets = np.tile(table.to_numpy(float), (3, 1)), np.tile(targets, 3)
    model = Regressor(3, n_iter_no_change=3, categorical_features=[0], random_state=0)
    expected = clone(model).fit(table, targets)
    gputrees.dask.fit(model, dask.array.from_array(table, chunks=(700, -1)), targets)
    assert_same_booster(model, expected)
    assert np.count_nonzero(model.feature_columns_ == 0) > 3


def test_an_offset_column_is_read_from_the_partitions(client):
    table = np.c_[X, np.linspace(-2, 2, len(X))]
    check(
        Regressor(**SETTINGS, offset_column=-1), data.as_array(table), table, X_val=table, y_val=y
    )


def test_a_warm_start_sets_aside_no_rows_that_the_model_trained_on(client):
    model = Regressor(**SETTINGS, warm_start=True).fit(X, y)
    model.set_params(n_estimators=6, n_iter_no_change=2)
    with pytest.raises(ValueError, match="Pass X_val"):
        gputrees.dask.fit(model, data.as_array(X), y)


def test_sparse_partitions_stay_sparse(client):
    table = scipy.sparse.random_array((data.N_ROWS, 6), density=0.2, format="csr", rng=0)
    spread = data.as_array(table.toarray(), 4).map_blocks(scipy.sparse.csr_array, meta=X[:0])
    with spying(client, "gputrees.dask.workers.stack", lambda parts: type(parts[0])) as calls:
        check(Regressor(3, random_state=0), spread, table)
        assert {kind for each in calls() for kind in each} == {scipy.sparse.csr_array}


def test_an_error_in_the_validation_rows_says_where(client):
    bad = X.copy()
    bad[310, 1] = np.inf
    with pytest.raises(ValueError, match=r"validation data, counting from its row 300.*row 10\b"):
        gputrees.dask.fit(Regressor(), X, y, X_val=data.as_array(bad), y_val=y)
    assert not held_keys(client)


def test_the_progress_bar_counts_every_round(client, capsys):
    gputrees.dask.fit(Regressor(7, verbose=1), X, y)
    assert "7/7" in capsys.readouterr().err


def test_each_worker_gets_half_the_rows_and_keeps_nothing(client, monkeypatch):
    def count_leftovers():
        gc.collect()
        kinds = "Booster", "DaskCommunicator", "EncodedTable"
        return sum(type(each).__name__ in kinds for each in gc.get_objects())

    monkeypatch.setattr(WorkersOnly, "forbidden_process", os.getpid())
    spread = data.as_array(X).map_blocks(lambda block: block.view(WorkersOnly), meta=X[:0])
    target = "gputrees.dask.shards.join_pieces"
    with spying(client, target, lambda _, pieces, __: pieces[0].bins.shape[1]) as calls:
        check(Regressor(**SETTINGS), spread, X)
        assert calls() == [[300], [300]]
    assert not held_keys(client)
    assert not any(client.run(count_leftovers).values())


@pytest.mark.parametrize("protocol", ["tcp://", "inproc://"])
def test_three_workers_of_two_threads_in_one_process_give_the_same_model(protocol, monkeypatch):
    monkeypatch.setattr("distributed.comm.inproc.get_ip", lambda: "127.0.0.1")
    cluster = local_cluster(protocol, n_workers=3, threads_per_worker=2, processes=False)
    with cluster, Client(cluster):
        model = Classifier(**SETTINGS, min_samples_leaf=2)
        check(model, dask.array.from_array(X, 250), X, RARE)
