"""Calendar parts are further columns of an export's input."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import treelite
from sklearn.base import clone

import gputrees
from tests.estimators.test_calendar import MODELS, mixed


@pytest.mark.parametrize("name", ["booster", "forest"])
def test_onnx_and_treelite_predict_as_the_model_does(name):
    X, y = mixed(5)
    model = clone(MODELS[name]).set_params(n_estimators=5).fit(X[:700], y[:700])
    matrix, exported = gputrees.export_input(model, X), gputrees.to_onnx(model)
    own = np.c_[X["start"].dt.hour, X["start"].dt.day_of_week, X["due"].dt.month]
    assert np.array_equal(matrix[:, 4:], own, equal_nan=True)
    columns = json.loads(exported.metadata_props[0].value)["columns"]
    assert columns[5] == {
        "name": "weekday of start",
        "kind": "weekday",
        "column": 1,
        "zone": "America/New_York",
    }
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    assert np.allclose(session.run(None, {"X": matrix})[0], model.predict(X))
    by_treelite = treelite.gtil.predict(gputrees.to_treelite(model), matrix)
    assert np.allclose(by_treelite.ravel(), model.predict(X))


def test_scikit_learn_takes_the_parts_as_named_columns_or_refuses_the_time():
    X, y = mixed(5)
    model = clone(MODELS["forest"]).fit(X := X.drop(columns="shop"), y)
    with pytest.raises(ValueError, match="'start' holds times"):
        gputrees.to_sklearn(model)
    exported = gputrees.to_sklearn(model, ranks=True)
    names = exported.feature_names_in_
    assert list(names[3:]) == ["hour of start", "weekday of start", "month of due"]
    ranked = pd.DataFrame(gputrees.export_input(model, X, ranks=True), columns=names)
    assert np.allclose(exported.predict(ranked), model.predict(X))
