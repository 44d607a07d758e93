"""A cluster finds the calendar parts that one machine finds, and reads them alike."""

import dask.dataframe
import numpy as np
import pytest
from sklearn.base import clone

import gputrees
from tests.estimators.test_calendar import MODELS, mixed, parts


@pytest.mark.parametrize("name", ["booster", "forest"])
def test_a_spread_frame_gives_the_model_of_a_single_machine(client, name):
    (X, y), model = mixed(), clone(MODELS[name]).set_params(n_estimators=3, device="cpu")
    expected, spread = clone(model).fit(X, y), dask.dataframe.from_pandas(X, npartitions=3)
    gputrees.dask.fit(model, spread, y)
    assert parts(model) == ["hour", "weekday", "month"]
    assert gputrees.same_model(model, expected)
    assert np.array_equal(gputrees.dask.predict(model, spread).compute(), expected.predict(X))
