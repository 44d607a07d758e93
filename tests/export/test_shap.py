import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import shap
from scipy import sparse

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
def test_values_add_up_on_a_frame_with_times_and_categories(name):
    model, other = fitted(name, *mixed_frame(0, 120)), mixed_frame(1, 30)[0]
    explainer = gputrees.shap_explainer(model, model_output="raw")
    assert isinstance(explainer, shap.TreeExplainer)
    assert_adds_up(explainer, other, explained(model, other))


@pytest.mark.parametrize("name", MODELS)
def test_values_add_up_against_a_background_with_times_and_two_levels(name):
    X, signal = mixed_frame(0, 120, [2])
    model, other = fitted(name, X, signal), mixed_frame(1, 30, [2])[0]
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


def test_shaps_plots_draw_an_explanation_with_the_levels_own_names():
    X, signal = mixed_frame(0)
    X = X.astype({"number": "Float64"})
    explanation = gputrees.shap_explainer(fitted("squared_error", X, signal))(X)
    row = X["kind 5"].first_valid_index()
    plt.switch_backend("Agg")
    labels = shap.plots.waterfall(explanation[row], show=False).get_figure().axes[0]
    assert f"{X['kind 5'][row]} = kind 5" in [each.get_text() for each in labels.get_yticklabels()]
    plt.close("all")
    swarm = shap.plots.beeswarm(explanation, show=False)
    assert {each.get_text() for each in swarm.get_yticklabels()} == set(X)
    plt.close("all")
    np.testing.assert_array_equal(explanation.data[:, 0].astype(float), X["number"].astype(float))


@pytest.mark.parametrize("container", [sparse.csr_matrix, np.ndarray.tolist, pd.DataFrame])
def test_an_explanation_holds_the_cells_of_any_container(container):
    X, signal = float_table(0)
    explanation = gputrees.shap_explainer(fitted("forest", X, signal))(container(X))
    np.testing.assert_array_equal(explanation[3].data.astype(float), X[3])


def test_an_explainer_outlives_a_later_fit():
    X, signal = float_table(0)
    model = fitted("squared_error", X, signal)
    explainer, expected = gputrees.shap_explainer(model), model.predict(X)
    model.fit(X, -signal)
    assert_adds_up(explainer, X, expected)


def test_shaps_own_methods_survive_a_round_that_drew_no_rows():
    X, signal = float_table(0)
    model = gputrees.GradientBoostingRegressor(30, subsample=0.15, random_state=0)
    explainer = gputrees.shap_explainer(model.fit(X[:12], signal[:12]))
    assert not model.trees_.leaf_weights.all()
    rough = explainer.shap_values(X, approximate=True)
    np.testing.assert_allclose(rough.sum(axis=1) + explainer.expected_value, model.predict(X))


def test_splits_on_sets_of_levels_are_refused_a_background():
    X, signal = mixed_frame(0)
    with pytest.raises(ValueError, match=r"(?s)category splits .* shap's tree .* every model"):
        gputrees.shap_explainer(fitted("forest", X, signal), X[:3])


def test_trees_that_overflow_shaps_node_numbers_are_refused_a_background():
    X = np.arange(17_000.0)[:, None]
    with pytest.raises(ValueError, match="32,767 nodes"):
        gputrees.shap_explainer(gputrees.DecisionTreeRegressor().fit(X, X[:, 0]), X[:3])
