import itertools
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


def meant(model, output, X, y):
    """What the values of a `model_output` must add up to."""
    if output == "raw":
        return explained(model, X)
    if not hasattr(model, "classes_"):
        return (model.predict(X) - y) ** 2
    shares = model.predict_proba(X)
    if output == "log_loss":
        return -np.log(shares[np.arange(len(y)), model.classes_.searchsorted(y)])
    return shares[:, 1] if hasattr(model, "loss") else shares


OTHER_OUTPUTS = {
    "hard votes": {"probability"},
    "impure leaves": {"probability"},
    "binary": {"probability", "log_loss"},
    "squared_error": {"log_loss"},
    "regression tree": {"log_loss"},
    **{name: set() for name in ("targets", "softmax", "poisson", "quantile", "no rounds")},
}


@pytest.mark.parametrize("name", OTHER_OUTPUTS)
def test_every_mix_of_options_adds_up_or_is_refused(name):
    X, signal = (each[:100] for each in float_table(0))  # shap would sample a larger background.
    model, rows = fitted(name, X, signal), X[:6]
    y = model.classes_[np.arange(6) % 2] if hasattr(model, "classes_") else signal[:6]
    for data, output, method, interactions, approximate in itertools.product(
        [None, X],
        ["raw", "probability", "log_loss", "probability_doubled"],
        [{}, {"feature_perturbation": "tree_path_dependent"}],
        *[[False, True]] * 2,
    ):
        if data is not None and not method:
            is_known = output == "raw" or (output in OTHER_OUTPUTS[name] and not approximate)
            works = is_known and not interactions
        else:
            works = output == "raw" and not (interactions and approximate)
        try:
            explainer = gputrees.shap_explainer(model, data, model_output=output, **method)
            found = explainer(rows, y, interactions=interactions, approximate=approximate)
        except ValueError:
            assert not works
            continue
        assert works
        totals = found.values.sum(axis=(1, 2) if interactions else 1) + found.base_values
        expected = meant(model, output, rows, y)
        np.testing.assert_allclose(totals.reshape(expected.shape), expected, atol=1e-5)


@pytest.mark.parametrize("labels", [[1, 2], ["yes", "no"], [-1.0, 1.0], [False, True]], ids=str)
def test_values_add_up_to_the_log_loss_of_the_models_own_labels(labels):
    X, signal = float_table(0)
    y = pd.Series(np.where(signal > 0, *labels))
    model = gputrees.GradientBoostingClassifier(5).fit(X, y)
    explainer = gputrees.shap_explainer(model, X[:9], model_output="log_loss")
    explainer = pickle.loads(pickle.dumps(explainer))
    totals = explainer.shap_values(X, y).sum(axis=1) + [explainer.expected_value(v) for v in y]
    np.testing.assert_allclose(totals, meant(model, "log_loss", X, y), atol=1e-6)
    with pytest.raises(ValueError, match=r"y holds .*7.*, but the model's classes are"):
        explainer(X[:1], [7])
    with pytest.raises(ValueError, match="pass the labels"):
        explainer(X)


def test_options_that_shap_would_ignore_or_get_wrong_say_what_to_use():
    X, signal = float_table(0)
    model = fitted("binary", X, signal)
    with pytest.raises(ValueError, match="no interaction values against background data"):
        gputrees.shap_explainer(model, X).shap_interaction_values(X)
    with pytest.raises(ValueError, match="ignores link"):
        gputrees.shap_explainer(model, X, link=shap.links.logit)
    for data in (None, X):
        with pytest.raises(ValueError, match=r"model\.truncated"):
            gputrees.shap_explainer(model, data).shap_values(X, None, 0, check_additivity=False)


def test_a_large_constant_in_the_targets_changes_no_value_against_a_background():
    X, signal = float_table(0)
    plain, shifted = (
        gputrees.shap_explainer(gputrees.DecisionTreeRegressor(max_depth=3).fit(X, y), X[:9])
        for y in (signal, signal + 1e9)
    )
    np.testing.assert_allclose(shifted.shap_values(X), plain.shap_values(X), atol=1e-5)


@pytest.mark.parametrize("unit", [1e-50, 1e50])
def test_values_that_float32_cannot_hold_are_refused(unit):
    X, signal = float_table(0)
    model = gputrees.DecisionTreeRegressor().fit(X, unit * signal)
    with pytest.raises(ValueError, match="do not add up"):
        gputrees.shap_explainer(model, X[:9]).shap_values(X)


def test_interaction_values_that_a_deep_tree_ruins_are_refused():
    X = np.eye(120)
    model = gputrees.DecisionTreeRegressor().fit(X, 1.02 ** np.arange(120))
    with pytest.raises(ValueError, match="very deep trees"):
        gputrees.shap_explainer(model).shap_interaction_values(X[:1])


def test_a_maskers_columns_are_matched_by_name():
    X, signal = mixed_frame(0, 60, [2])
    model = fitted("squared_error", X, signal)
    explainer = gputrees.shap_explainer(model, shap.maskers.Independent(X.iloc[:, ::-1]))
    assert explainer.expected_value == pytest.approx(model.predict(X).mean())


@pytest.mark.parametrize("has_background", [False, True])
def test_a_single_row_gives_that_rows_explanation(has_background):
    X, signal = float_table(0)
    model = fitted("softmax", X, signal)
    explainer = gputrees.shap_explainer(model, X[:9] if has_background else None)
    found = explainer(X[3])
    totals = found.values.sum(axis=0) + found.base_values
    np.testing.assert_allclose(totals, model.decision_function(X)[3], atol=1e-6)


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
