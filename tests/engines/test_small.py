"""The engine for a few rows gives the array engine's bits."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import gputrees
from gputrees.core.arithmetic import exp
from gputrees.engines import small
from gputrees.training.links import Link
from tests.engines.choice import using

_random = np.random.default_rng(0)
_SHOPS, _NUMBERS = _random.integers(0, 60, 400), _random.normal(size=(400, 2))
FRAME = pd.DataFrame(
    {
        "a": _NUMBERS[:, 0],
        "size": pd.Categorical(_SHOPS % 4),
        "b": _NUMBERS[:, 1].astype(np.float32),
        "shop": pd.Categorical(_SHOPS),
        "colour": pd.Categorical(_SHOPS % 7),
        "day": pd.to_datetime(_SHOPS, unit="D"),
    }
).mask(_random.random((400, 6)) < 0.1)
TARGETS = _NUMBERS + (_SHOPS % 4 + _SHOPS % 7)[:, None] / 2
LABELS = TARGETS[:, 0].astype(int) % 3
MODELS = {
    "boosted classes": (gputrees.GradientBoostingClassifier(4), LABELS),
    "two targets": (gputrees.RandomForestRegressor(4), TARGETS),
    "shares": (gputrees.RandomForestClassifier(4, max_depth=4), LABELS),
    "votes": (gputrees.RandomForestClassifier(4, min_samples_leaf=2, voting="hard"), LABELS),
    "one leaf": (gputrees.DecisionTreeClassifier(min_samples_leaf=400), LABELS),
}


@pytest.mark.parametrize("columns", [["b"], ["a", "b"], list(FRAME)[:-1], list(FRAME)], ids=len)
@pytest.mark.parametrize("name", MODELS)
def test_a_small_batch_gets_the_array_engines_bits(name, columns, monkeypatch):
    model, y = MODELS[name]
    model.set_params(engine="array", random_state=0).fit(FRAME[columns], y)
    methods = getattr(model, "predict_proba", model.predict), model.apply
    expected = [method(FRAME[columns]) for method in methods]
    for n_rows, most_numbers in ((1, 2**20), (400, 2**20), (400, 0)):
        monkeypatch.setattr(small, "_MOST_NUMBERS", most_numbers)
        with using(small.SmallBatchEngine()):
            for method, whole in zip(methods, expected, strict=True):
                assert_array_equal(method(FRAME[columns][:n_rows]), whole[:n_rows], strict=True)


@settings(deadline=None, derandomize=True)
@given(st.floats(allow_nan=False) | st.floats(-750, 750))
def test_the_link_of_one_number_has_the_bits_of_the_link_of_many(number):
    assert Link.LOG.inverse(np.array([[number]])) == exp(np.array([number]))
