import pickle

import numpy as np
import polars as pl
import pytest
import shap

import gputrees
from tests.export.runtimes import beside_thresholds, mixed_frame, outputs
from tests.export.test_predictions import MODELS, fitted, float_table


def assert_adds_up(explainer, X, expected, tolerance=1e-10):
    explanation = explainer(X)
    totals = explanation.values.sum(axis=1) + explanation.base_values
    np.testing.assert_allclose(totals.reshape(expected.shape), expected, atol=tolerance)


def explained(model, X):
    if hasattr(model, "decision_function"):
        return model.decision_function(X)
    return (
        np.log(model.predict(X)) if getattr(model, "loss", "") == "poisson" else outputs(model, X)
    )


@pytest.mark.parametrize("name", MODELS)
def test_values_add_up_on_a_frame_with_times_and_two_levels(name):
    X, signal = mixed_frame(0, 120, [2])
    model, other = fitted(name, X, signal), mixed_frame(1, 30, [2])[0]
    explainer = gputrees.shap_explainer(model)
    assert isinstance(explainer, shap.TreeExplainer)
    assert_adds_up(explainer, other, explained(model, other))
    assert_adds_up(gputrees.shap_explainer(model, X[:5]), other, explained(model, other), 1e-5)


@pytest.mark.parametrize("has_background", [False, True])
def test_values_add_up_beside_every_threshold(has_background):
    X, signal = float_table(0)
    model = fitted("regression tree", X, signal)
    explainer = gputrees.shap_explainer(model, data=X[:5] if has_background else None)
    near = beside_thresholds(model, X)
    assert_adds_up(explainer, near, model.predict(near), 1e-5)


def test_values_equal_those_of_shaps_own_reading_of_the_forest():
    X, signal = float_table(0)
    X = X.astype(np.float32)
    model = fitted("impure leaves", X, signal)
    expected = shap.TreeExplainer(gputrees.to_sklearn(model)).shap_values(X)
    np.testing.assert_allclose(gputrees.shap_explainer(model).shap_values(X), expected, atol=1e-12)


def test_options_reach_shap():
    X, signal = float_table(0)
    model, masker = fitted("binary", X, signal), shap.maskers.Independent(X[:9])
    explainer = gputrees.shap_explainer(model, data=masker, model_output="probability")
    assert_adds_up(explainer, X, model.predict_proba(X)[:, 1], 1e-6)


def test_names_data_and_values_line_up_whatever_the_frame():
    X, signal = mixed_frame(0, 60, [2])
    explainer = pickle.loads(pickle.dumps(gputrees.shap_explainer(fitted("quantile", X, signal))))
    expected = explainer.shap_values(X)
    for frame in (X.iloc[:, ::-1], pl.from_pandas(X.iloc[:, ::-1])):
        explanation = explainer(frame)
        assert explanation.feature_names == list(X)
        np.testing.assert_array_equal(explanation.values, expected)
        np.testing.assert_array_equal(explanation.data[:, 0].astype(float), X["number"])
    np.testing.assert_array_equal(explainer.shap_values(X.iloc[3]), expected[3])
    np.testing.assert_allclose(explainer.shap_interaction_values(X).sum(2), expected, atol=1e-12)


def test_a_chain_of_1200_splits_is_explained():
    X, y = np.arange(1200.0)[:, None], np.arange(1200) % 2
    explainer = gputrees.shap_explainer(gputrees.DecisionTreeRegressor().fit(X, y))
    assert_adds_up(explainer, X[::97], y[::97])


def test_splits_on_sets_of_levels_are_refused():
    with pytest.raises(ValueError, match=r"category splits .* shap's tree format"):
        gputrees.shap_explainer(fitted("forest", *mixed_frame(0)))


def test_trees_that_overflow_shaps_node_numbers_are_refused_a_background():
    X = np.arange(17_000.0)[:, None]
    with pytest.raises(ValueError, match="32,767 nodes"):
        gputrees.shap_explainer(gputrees.DecisionTreeRegressor().fit(X, X[:, 0]), X[:3])
