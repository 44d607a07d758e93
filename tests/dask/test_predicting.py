import dask.array
import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError

import gputrees
from gputrees import DecisionTreeRegressor, RandomForestClassifier, RandomForestRegressor
from tests.dask import data
from tests.dask.spies import spying

X, y = data.numbers()
ESTIMATORS = [name for name in gputrees.__all__ if name.endswith(("Classifier", "Regressor"))]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_estimator_predicts_as_it_does_in_memory(client, name):
    estimator = getattr(gputrees, name)(max_depth=3)
    if "n_estimators" in estimator.get_params():
        estimator.set_params(n_estimators=3)
    estimator.fit(X, data.labels(y) if is_classifier(estimator) else y)
    for method in ["predict"] + ["predict_proba"] * is_classifier(estimator):
        lazy = getattr(gputrees.dask, method)(estimator, data.as_array(X, columns=2))
        expected = getattr(estimator, method)(X)
        assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
        assert lazy.chunks[0] == data.SIZES
        np.testing.assert_array_equal(client.compute(lazy).result(), expected, strict=True)


def test_a_frame_gives_predictions_with_its_index(client):
    frame, values = data.mixed_frame()
    frame.index += 1000
    forest = RandomForestClassifier(3).fit(frame, data.labels(values))
    spread = data.as_frame(frame).astype({"kind": "category"})
    found = client.compute(gputrees.dask.predict(forest, spread)).result()
    assert found.to_dict() == dict(zip(frame.index, forest.predict(frame), strict=True))
    pd.testing.assert_frame_equal(
        client.compute(gputrees.dask.predict_proba(forest, spread)).result(),
        pd.DataFrame(forest.predict_proba(frame), frame.index, forest.classes_),
        check_exact=True,
    )


def test_several_targets_and_unknown_sizes_need_no_cluster():
    forest = RandomForestRegressor(3).fit(X, np.stack([y, -y], axis=1))
    lazy = gputrees.dask.predict(forest, data.with_unknown_sizes(data.as_array(X, columns=2)))
    np.testing.assert_array_equal(lazy.compute(), forest.predict(X))
    lazy = gputrees.dask.predict(forest, data.as_frame(pd.DataFrame(X)))
    np.testing.assert_array_equal(lazy.compute(), forest.predict(X))


def test_a_later_fit_does_not_change_a_lazy_prediction():
    tree = DecisionTreeRegressor().fit(X, y)
    lazy, expected = gputrees.dask.predict(tree, data.as_array(X)), tree.predict(X)
    tree.fit(X, -y)
    np.testing.assert_array_equal(lazy.compute(), expected)


@pytest.mark.parametrize("spread", [data.as_array, lambda X: data.as_frame(pd.DataFrame(X))])
def test_each_worker_gets_the_model_once(client, spread):
    forest = RandomForestRegressor(3).fit(X, y)
    with spying(client, "gputrees.model.prediction.Model.__init__") as calls:
        client.compute(gputrees.dask.predict(forest, spread(X))).result()
        assert max(map(len, calls())) == 1


def test_a_bad_value_is_found_only_on_computing_and_names_its_partition():
    bad = X.copy()
    bad[10, 3] = np.inf
    lazy = gputrees.dask.predict(DecisionTreeRegressor().fit(X, y), data.as_array(bad))
    with pytest.raises(ValueError, match=r"(?s)Column 3 holds inf in row 3\b.*partition 2"):
        lazy.compute()


def test_misuse_is_refused_before_any_computing():
    tree, spread = DecisionTreeRegressor(), data.as_array(X)
    with pytest.raises(NotFittedError):
        gputrees.dask.predict(tree, spread)
    tree.fit(X, y)
    with pytest.raises(ValueError, match="X has 2 features"):
        gputrees.dask.predict(tree, dask.array.zeros((4, 2)))
    with pytest.raises(TypeError, match="no probabilities"):
        gputrees.dask.predict_proba(tree, spread)
    with pytest.raises(TypeError, match="must be a Dask array or frame"):
        gputrees.dask.predict(tree, X)
