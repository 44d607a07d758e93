import numpy as np
import pytest
from sklearn.base import clone

import gputrees
from gputrees.storage import state
from tests.dask import data

X, y = data.numbers()
frame = data.mixed_frame()[0].drop(columns="name")
each_kind = pytest.mark.parametrize("target", [y, data.labels(y)], ids=["one", "several"])


def forest_for(target):
    kind = gputrees.RandomForestRegressor if target is y else gputrees.RandomForestClassifier
    return kind(2, max_depth=4, random_state=0)


@each_kind
def test_an_array_is_explained_lazily_in_its_partitions(client, target):
    forest = forest_for(target).fit(X, target)
    lazy = gputrees.dask.shap_values(forest, data.as_array(X, columns=2))
    expected = forest.shap_values(X)
    assert (lazy.shape, lazy.chunks[0]) == (expected.shape, data.SIZES)
    np.testing.assert_array_equal(client.compute(lazy).result(), expected, strict=True)


@each_kind
def test_a_frame_is_explained_with_its_index_and_the_models_columns(client, target):
    forest = forest_for(target).fit(frame, target)
    lazy = gputrees.dask.shap_values(forest, data.as_frame(frame.iloc[:, ::-1]))
    found, expected = client.compute(lazy).result(), forest.shap_values(frame)
    assert found.index.equals(frame.index) and lazy.columns.equals(found.columns)
    np.testing.assert_array_equal(found["shop"], expected[:, 5])
    assert target is y or list(found["shop"]) == list(forest.classes_)


def test_a_fit_on_a_cluster_keeps_the_same_targets_through_a_warm_start(client):
    forest = forest_for(y).set_params(keep_targets=True, warm_start=True)
    weights = np.arange(len(y)) % 4
    expected = clone(forest).set_params(n_estimators=3).fit(frame, y, weights)
    for n_trees in (2, 3, 3):
        forest.set_params(n_estimators=n_trees)
        gputrees.dask.fit(forest, data.as_frame(frame), y, sample_weight=weights)
    np.testing.assert_equal(state.pack(forest._fit)[1], state.pack(expected._fit)[1])
    assert "kept_leaves" in state.pack(forest._fit)[1]
