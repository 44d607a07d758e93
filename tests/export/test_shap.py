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
from gputrees.model.tree_view import TreeView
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
    assert_adds_up(gputrees.shap_explainer(model, other[:5]), other, explained(model, other))


@pytest.mark.parametrize("has_background", [False, True])
def test_values_add_up_beside_every_threshold(has_background):
    X, signal = float_table(0)
    model = fitted("regression tree", X, signal)
    explainer = gputrees.shap_explainer(model, data=X[:5] if has_background else None)
    near = beside_thresholds(model, X)
    assert_adds_up(explainer, near, model.predict(near))


@pytest.mark.parametrize("name", ["impure leaves", "targets", "regression tree"])
def test_values_equal_those_of_shaps_own_reading_of_the_forest(name):
    X, signal = float_table(0)
    X = X.astype(np.float32)
    model = fitted(name, X, signal)
    ours, theirs = gputrees.shap_explainer(model), shap.TreeExplainer(gputrees.to_sklearn(model))
    for method in ("shap_values", "shap_interaction_values"):
        np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-12)


@pytest.mark.parametrize("output", ["raw", "probability", "log_loss"])
def test_values_against_a_background_equal_those_of_shap(output):
    X, signal = float_table(0)
    X, y = np.nan_to_num(X).round(2), 1 * (signal > 0)
    # Between equal raw predictions shap takes a slope of 1. With weights, no two leaves are equal.
    weights = np.random.default_rng(0).uniform(1, 2, len(y))
    model = gputrees.GradientBoostingClassifier(4, min_samples_leaf=3, random_state=0)
    model.fit(X, y, sample_weight=weights)
    views = [TreeView(model._fit, index) for index in range(4)]
    trees = [
        {
            "children_left": view.children_left,
            "children_right": view.children_right,
            "children_default": view.children_left,
            "features": view.feature,
            "thresholds": view.threshold + 0.001,  # shap rounds them, and some equal a value.
            "values": view.value[:, 0],
            "node_sample_weight": view.weighted_n_node_samples,
        }
        for view in views
    ]
    copy = {"trees": trees, "base_offset": model._fit.baseline[0], "tree_output": "log_odds"}
    # Both draw the same 100 of the 120 rows.
    theirs = shap.TreeExplainer(copy | {"objective": "binary_crossentropy"}, X, output)
    ours = gputrees.shap_explainer(model, X, model_output=output)
    np.testing.assert_allclose(ours.shap_values(X, y), theirs.shap_values(X, y), atol=1e-6)


def test_a_masker_gives_a_background_of_over_100_rows():
    X, signal = float_table(0)
    model, masker = fitted("binary", X, signal), shap.maskers.Independent(X, max_samples=120)
    explainer = gputrees.shap_explainer(model, data=masker, model_output="probability")
    assert explainer.expected_value == pytest.approx(model.predict_proba(X)[:, 1].mean(), 1e-12)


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
    X, signal = float_table(0)
    model, rows = fitted(name, X, signal), X[:6]
    y = model.classes_[np.arange(6) % 2] if hasattr(model, "classes_") else signal[:6]
    for data, output, method, interactions, approximate in itertools.product(
        [None, X[:9]],
        ["raw", "probability", "log_loss", "probability_doubled"],
        [{}, {"feature_perturbation": "tree_path_dependent"}],
        *[[False, True]] * 2,
    ):
        known = {"raw"} if data is None else {"raw", *OTHER_OUTPUTS[name]}
        works = output in known and (data is None or not method)
        try:
            explainer = gputrees.shap_explainer(model, data, model_output=output, **method)
            found = explainer(rows, y, interactions=interactions, approximate=approximate)
        except ValueError:
            assert not works
            continue
        assert works
        totals = found.values.sum(axis=(1, 2) if interactions else 1) + found.base_values
        expected = meant(model, output, rows, y)
        np.testing.assert_allclose(totals.reshape(expected.shape), expected, atol=1e-10)


@pytest.mark.parametrize("labels", [[1, 2], ["yes", "no"], [-1.0, 1.0], [False, True]], ids=str)
def test_values_add_up_to_the_log_loss_of_the_models_own_labels(labels):
    X, signal = float_table(0)
    y = pd.Series(np.where(signal > 0, *labels))
    model = gputrees.GradientBoostingClassifier(5).fit(X, y)
    explainer = gputrees.shap_explainer(model, X[:9], model_output="log_loss")
    explainer = pickle.loads(pickle.dumps(explainer))
    totals = explainer.shap_values(X, y).sum(axis=1) + [explainer.expected_value(v) for v in y]
    np.testing.assert_allclose(totals, meant(model, "log_loss", X, y), atol=1e-10)
    with pytest.raises(ValueError, match=r"y holds .*7.*, but the model's classes are"):
        explainer(X[:1], [7])
    with pytest.raises(ValueError, match="pass the labels"):
        explainer(X)


def test_options_that_cannot_be_served_say_what_to_use():
    X, signal = float_table(0)
    model = fitted("squared_error", X, signal)
    for data, options, message in [
        (X, {"model_output": "probability"}, "Use 'raw' or 'log_loss'"),
        (None, {"model_output": "log_loss"}, "Pass them as data"),
        (None, {"feature_perturbation": "interventional"}, "Without data, feature_perturbation"),
        (X, {"feature_names": ["a", "b"]}, "feature_names has 2 names, but the model has 3"),
    ]:
        with pytest.raises(ValueError, match=message):
            gputrees.shap_explainer(model, data, **options)
    explainer = gputrees.shap_explainer(model, X[:3], model_output="log_loss")
    for y, limit, message in [
        (signal, 2, r"model\.truncated"),
        (signal[:1], None, "120 rows, but y has 1"),
        (signal * np.nan, None, "y holds NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            explainer.shap_values(X, y, limit)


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
    np.testing.assert_allclose(totals, model.decision_function(X)[3], atol=1e-10)


def test_names_data_and_values_line_up_whatever_the_frame():
    X, signal = mixed_frame(0, 60, [2])
    explainer = pickle.loads(pickle.dumps(gputrees.shap_explainer(fitted("quantile", X, signal))))
    expected = explainer.shap_values(X)
    turned = X.iloc[:, ::-1]
    for frame in (turned, pl.from_pandas(turned), turned.to_dict("records")):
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


def test_shaps_plots_draw_interactions_and_values_against_a_background():
    X, signal = mixed_frame(0, 60, [2, 5])
    X = X[["number", "kind 2", "kind 5"]].fillna({"kind 2": "none", "kind 5": "none"})
    model = gputrees.RandomForestRegressor(3, random_state=0).fit(X, signal)
    pairs = gputrees.shap_explainer(model).shap_interaction_values(X)
    explanation = gputrees.shap_explainer(model, X[:9])(X)
    plt.switch_backend("Agg")
    for draw, label in [
        (lambda: shap.summary_plot(pairs, X, show=False), "kind 5"),
        (lambda: shap.dependence_plot(("number", "kind 5"), pairs, X, show=False), "level 4"),
        (lambda: shap.dependence_plot("kind 5", explanation.values, X, show=False), "level 4"),
        (lambda: shap.plots.scatter(explanation[:, "number"], show=False), "number"),
        (lambda: shap.plots.waterfall(explanation[0], show=False), f"{X.iloc[0, 2]} = kind 5"),
    ]:
        draw()
        assert label in [text.get_text() for text in plt.gcf().findobj(plt.Text)]
        plt.close("all")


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


def test_interactions_survive_a_round_that_drew_no_rows():
    X, signal = float_table(0)
    model = gputrees.GradientBoostingRegressor(30, subsample=0.15, random_state=0)
    explainer = gputrees.shap_explainer(model.fit(X[:12], signal[:12]))
    assert not model.trees_.leaf_weights.all()
    totals = explainer.shap_interaction_values(X).sum(axis=(1, 2)) + explainer.expected_value
    np.testing.assert_allclose(totals, model.predict(X))
