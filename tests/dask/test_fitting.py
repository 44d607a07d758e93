import gc
import os
import re
import time

import dask.array
import numpy as np
import pytest
from distributed import Client, wait
from sklearn.base import clone

import gputrees
from gputrees import (
    DecisionTreeRegressor,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from tests.dask import data
from tests.dask.conftest import local_cluster
from tests.dask.spies import WorkersOnly, held_keys, meet, patching, spying
from tests.engines.choice import assert_same_trees

SETTINGS = {"n_estimators": 24, "oob_score": True, "random_state": 3, "device": "cpu"}
X, y = data.numbers()


def assert_same_forest(found, expected):
    assert_same_trees(found, expected)
    assert found._fit.schema == expected._fit.schema
    np.testing.assert_array_equal(found._fit.bagged.out_of_bag, expected._fit.bagged.out_of_bag)
    assert found._fit.bagged.out_of_bag_score == expected._fit.bagged.out_of_bag_score


def check(forest, spread, whole, targets=y):
    expected = clone(forest).fit(whole, targets)
    assert gputrees.dask.fit(forest, spread, targets) is forest
    assert_same_forest(forest, expected)


@pytest.mark.parametrize(
    "spread",
    [
        data.as_array,
        lambda X: data.as_array(X, columns=2),
        lambda X: data.with_unknown_sizes(data.as_array(X, columns=2)),
        lambda X: dask.array.ma.masked_equal(data.as_array(np.nan_to_num(X, nan=99)), 99),
        lambda X: X,
    ],
    ids=["uneven", "chunked columns", "unknown sizes", "masked", "in memory"],
)
def test_an_array_gives_the_forest_of_a_single_machine(client, spread):
    check(RandomForestRegressor(**SETTINGS, categorical_features=[4]), spread(X), X)


@pytest.mark.parametrize("categories", ["unknown", "known", "in memory"])
def test_a_mixed_frame_gives_the_forest_of_a_single_machine(client, categories):
    frame, values = data.mixed_frame()
    spread = data.as_frame(frame).astype({"kind": "category"})
    if categories == "known":
        spread["kind"] = spread["kind"].cat.set_categories(list("jihgfedcbaz"))
    forest = RandomForestClassifier(**SETTINGS, categorical_features=["count"])
    check(forest, frame if categories == "in memory" else spread, frame, data.labels(values))


def test_groups_of_columns_of_different_widths_give_the_same_forest(client):
    integers = np.random.default_rng(0).integers([9, 1000, 2**20, 2**40, 2**62], size=X.shape)
    forest = ExtraTreesRegressor(**SETTINGS, bootstrap=True)
    check(forest, data.as_array(integers), integers, np.stack([y, y**2], axis=1))


def test_a_single_tree_fits_too(client):
    check(DecisionTreeRegressor(random_state=0), data.as_array(X), X)


@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample"])
def test_targets_and_weights_may_have_partitions_of_their_own(client, class_weight):
    labels, weights = data.labels(y), np.arange(len(y)) % 4 / 3
    forest = RandomForestClassifier(**SETTINGS, class_weight=class_weight)
    expected = clone(forest).fit(X, labels, weights)
    spread = dask.array.from_array(labels, 111), dask.array.from_array(weights, 250)
    gputrees.dask.fit(forest, data.as_array(X), spread[0], client, sample_weight=spread[1])
    assert_same_forest(forest, expected)


def test_a_warm_start_on_reordered_columns_equals_one_longer_fit(client):
    frame, values = data.mixed_frame()
    expected = RandomForestRegressor(**SETTINGS).fit(frame, values)
    forest = clone(expected).set_params(n_estimators=5, oob_score=False, warm_start=True)
    forest.fit(frame, values).set_params(**SETTINGS)
    for _ in ("adds trees", "adds none"):
        gputrees.dask.fit(forest, data.as_frame(frame.iloc[:, ::-1]), values)
        assert_same_forest(forest, expected)


def test_the_progress_bar_counts_every_tree(client, capsys):
    gputrees.dask.fit(RandomForestRegressor(7, verbose=1), X, y)
    assert "7/7" in capsys.readouterr().err


@pytest.mark.parametrize("as_frame", [False, True])
def test_an_error_names_its_cell_and_leaves_estimator_and_workers_as_they_were(client, as_frame):
    forest = RandomForestRegressor(2).fit(X, y)
    before = forest._fit
    if as_frame:
        bad = data.mixed_frame()[0].assign(fare=1.0)
        bad.loc[300, "fare"] = np.inf
        spread, title = data.as_frame(bad), "'fare'"
    else:
        bad = X.copy()
        bad[300, 3] = np.inf
        spread, title = data.as_array(bad), "3"
    with pytest.raises(ValueError, match=f"Column {title} holds inf in row 300") as caught:
        gputrees.dask.fit(forest, spread, y)
    assert forest._fit is before
    assert caught.traceback and not held_keys(client)


@pytest.mark.parametrize(
    ("table", "targets", "message"),
    [
        (dask.array.zeros(5), y, "2D table"),
        (dask.array.zeros((0, 3)), y[:0], "X is empty"),
        (data.as_array(X), y[1:], "X has 600 rows, but y has 599"),
    ],
)
def test_a_table_of_the_wrong_shape_is_refused(client, table, targets, message):
    with pytest.raises(ValueError, match=message):
        gputrees.dask.fit(RandomForestRegressor(), table, targets)


def test_a_forest_refuses_the_arguments_of_boosting():
    with pytest.raises(TypeError, match="only for boosting"):
        gputrees.dask.fit(RandomForestRegressor(), X, y, offset=y)


def test_a_fit_without_a_cluster_says_how_to_get_one():
    with pytest.raises(ValueError, match=r"Start a distributed\.Client"):
        gputrees.dask.fit(RandomForestRegressor(), X, y)


def test_no_partition_reaches_the_client(client, monkeypatch):
    monkeypatch.setattr(WorkersOnly, "forbidden_process", os.getpid())
    spread = data.as_array(X).map_blocks(lambda block: block.view(WorkersOnly), meta=X[:0])
    check(RandomForestRegressor(**SETTINGS), spread, X)


def test_each_worker_joins_the_table_once_on_its_own_threads_and_keeps_nothing(client, tmp_path):
    def count_threads(engine, *_):
        meet(tmp_path, 2)
        return engine.n_threads

    def count_tables():
        gc.collect()
        return sum(
            type(each).__name__ in ("WorkerGrower", "ForestGrower") for each in gc.get_objects()
        )

    with spying(client, "gputrees.dask.workers.join_pieces", count_threads) as calls:
        gputrees.dask.fit(RandomForestRegressor(**SETTINGS), data.as_array(X), y)
        assert calls() == [[1], [1]]
    assert not held_keys(client)
    assert not any(client.run(count_tables).values())


def test_a_worker_keeps_its_table_when_dask_drops_idle_copies(client, monkeypatch):
    def wait_until_idle(futures, *_):
        wait(futures)
        client.amm.run_once()
        time.sleep(0.1)

    monkeypatch.setattr("gputrees.dask.batches.wait", wait_until_idle)
    with spying(client, "gputrees.dask.workers.join_pieces") as calls:
        gputrees.dask.fit(RandomForestRegressor(12), data.as_array(X), y)
        assert max(map(len, calls())) == 1


@pytest.mark.parametrize("spread", [data.as_array, np.asarray])
def test_small_workers_get_only_the_rows_in_their_bags(client, spread):
    forest = RandomForestRegressor(**SETTINGS, categorical_features=[4])
    with patching(client, "gputrees.dask.workers.free_host_bytes", lambda: 60_000):
        with pytest.raises(MemoryError, match=r"60,000 bytes free.*max_samples=(\d+) ") as caught:
            gputrees.dask.fit(forest, spread(X), y)
        forest.set_params(max_samples=int(re.search(r"samples=(\d+)", str(caught.value))[1]))
        target = "gputrees.training.loads.join_pieces"
        with spying(client, target, lambda _, pieces, __: pieces[0].bins.shape[1]) as calls:
            check(forest, spread(X), X)
            assert 0 < max(n_rows for each in calls() for n_rows in each) <= forest.max_samples


def test_persisted_input_outlives_the_fit(client):
    persisted = client.persist(data.as_array(X) + 0)
    gputrees.dask.fit(RandomForestRegressor(2), persisted, y)
    np.testing.assert_array_equal(client.compute(persisted).result(), X)


def test_workers_of_several_threads_in_one_process_give_the_same_forest():
    cluster = local_cluster(n_workers=3, threads_per_worker=2, processes=False)
    with cluster, Client(cluster):
        check(RandomForestRegressor(**SETTINGS), data.as_array(X), X)


def test_a_table_that_float32_would_blur_is_known_as_after_a_local_fit(client):
    close = 1e6 + np.random.default_rng(0).uniform(-0.05, 0.05, (data.N_ROWS, 2))
    tree = gputrees.dask.fit(
        gputrees.DecisionTreeClassifier(), data.as_array(close), close[:, 1] > 1e6
    )
    assert tree._fit.schema.finer_than_float32 == (0, 1)
    with pytest.raises(ValueError, match="float32"):
        gputrees.to_sklearn(tree)
