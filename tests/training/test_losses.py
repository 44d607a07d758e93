"""A new loss needs only its class: engines, exports and pictures follow what it declares."""

import numpy as np
import pytest

import gputrees as gt
from gputrees.core.arithmetic import exp
from gputrees.training import losses
from tests.engines.choice import fit_on
from tests.problems import numbers

X, SIGNAL = numbers()
Y = np.exp(SIGNAL)


class Gamma(losses.Poisson):
    title, kernel = "gamma deviance", 99

    def pointwise(self, raw_predictions, y):
        ratios = y * exp(-raw_predictions)
        return (ratios + raw_predictions)[0, :], ratios - 1.0, ratios


@pytest.fixture
def booster(monkeypatch):
    """Its loss has another name than "poisson", and a kernel number that no engine knows."""
    monkeypatch.setattr(losses, "SquaredError", Gamma)
    return gt.GradientBoostingRegressor(5, random_state=0)


def test_a_loss_that_no_kernel_knows_runs_as_array_code(engine, booster):
    assert gt.same_model(booster.fit(X, Y), fit_on("array", booster, X, Y))
    assert booster.loss_history_[-1] < booster.loss_history_[0]


def test_exports_and_text_follow_the_link_of_a_loss(booster):
    onnxruntime, treelite = map(pytest.importorskip, ("onnxruntime", "treelite"))
    expected = booster.fit(X, Y).predict(X)
    session = onnxruntime.InferenceSession(gt.to_onnx(booster).SerializeToString())
    np.testing.assert_allclose(session.run(None, {"X": X})[0], expected)
    np.testing.assert_allclose(treelite.gtil.predict(gt.to_treelite(booster), X).ravel(), expected)
    assert "adds to the log of the mean" in gt.export_text(booster)
    assert "gamma deviance" in booster.describe()
