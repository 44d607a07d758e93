"""Interaction values and background data, against their definitions over all subsets of columns."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gputrees
from gputrees.explain import interactions, shap
from tests.engines.choice import OTHERS
from tests.explain.frames import MODELS, explained, fitted, matrix, raw_frame
from tests.explain.test_engines import assert_same_bits, on
from tests.explain.test_shap_values import worths


def by_definition(worth):
    """Return the Shapley values and the interaction matrix of (2**n_columns, ...) worths."""
    n = len(worth).bit_length() - 1
    values, pairs = np.zeros((n, *worth.shape[1:])), np.zeros((n, n, *worth.shape[1:]))
    for subset, i in itertools.product(range(2**n), range(n)):
        if subset >> i & 1:
            continue
        gain, size = worth[subset | 1 << i] - worth[subset], subset.bit_count()
        values[i] += gain / (n * math.comb(n - 1, size))
        for j in range(n):
            if j != i and not subset >> j & 1:
                later = worth[subset | 1 << i | 1 << j] - worth[subset | 1 << j]
                pairs[i, j] += (later - gain) / (2 * (n - 1) * math.comb(n - 2, size))
    pairs[range(n), range(n)] = values - pairs.sum(axis=1)
    return values, pairs


def mixed_worths(model, rows, background):
    """Predict with a subset's cells from a row, and the others from a background row.

    The result is (2**n_columns, n_rows, n_background_rows, n_outputs).
    """
    both, shape = pd.concat([rows, background]), (2 ** rows.shape[1], len(rows), len(background))
    subsets, own, other = np.indices(shape).reshape(3, -1)
    mixed = {
        name: both[name].array[np.where(subsets >> column & 1, own, len(rows) + other)]
        for column, name in enumerate(both)
    }
    return explained(model, pd.DataFrame(mixed)).reshape(*shape, -1)


def assert_gives(explainer, X, values, pairs, y=None):
    """The first axis of `values`, and the first two of `pairs`, are the columns."""
    for found, expected in (
        (explainer.shap_values(X, y), np.moveaxis(values, 0, 1)),
        (explainer.shap_interaction_values(X, y), np.moveaxis(pairs, 2, 0)),
    ):
        expected = expected[..., 0] if expected.shape[-1] == 1 else expected
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-11, strict=True)


def assert_shapleys_against(model, rows, background):
    explainer = gputrees.shap_explainer(model, background)
    worth = mixed_worths(model, rows, background).mean(axis=2)
    assert_gives(explainer, rows, *by_definition(worth))
    np.testing.assert_allclose(explainer.expected_value, worth[0, 0], atol=1e-12)


@pytest.mark.parametrize("name", MODELS)
def test_interaction_values_are_shapleys(name):
    model, rows = fitted(name, *matrix(0, 100)), matrix(1, 3)[0]
    rows[0, 0] = rows[1, 3] = np.nan
    worth = np.stack([worths(model, row) for row in rows], axis=1)
    assert_gives(gputrees.shap_explainer(model), rows, *by_definition(worth))


@pytest.mark.parametrize("name", MODELS)
def test_values_against_a_background_are_shapleys_on_a_raw_frame(name):
    X, signal = raw_frame(0)
    gaps = X[X.isna().any(axis=1)]
    rows, background = pd.concat([X[:2], gaps[:3]]), pd.concat([X[2:4], gaps[3:6]])
    assert_shapleys_against(fitted(name, X, signal), rows, background)


@settings(max_examples=10, deadline=None)
@given(st.integers(0, 2**16), st.integers(2, 60))
def test_any_small_tree_gets_shapleys_values_against_a_background(seed, n_rows):
    X, signal = raw_frame(seed, n_rows + 20)
    assert_shapleys_against(fitted("regression tree", X, signal), X[:3], X[-2:])


def test_a_column_of_several_features_is_one_player():
    random = np.random.default_rng(0)
    shops = random.integers(0, 400, 4000)
    X = pd.DataFrame({"shop": pd.Categorical(shops), "size": random.normal(size=4000)})
    y = np.where(X["size"] > 1, 3, shops % 3)
    model = gputrees.RandomForestClassifier(2, max_depth=5, random_state=0).fit(X, y)
    assert (model._fit.features.columns == 0).sum() > 1
    assert_shapleys_against(model, X[:6], X[6:10])


def test_several_label_columns_lie_side_by_side():
    X, signal = raw_frame(0)
    model = gputrees.RandomForestClassifier(2, min_samples_leaf=4, random_state=0)
    model.fit(X, np.c_[signal > 0, np.digitize(signal, [-1, 1])])
    found = gputrees.shap_explainer(model, X[:4])(X, interactions=True)
    totals = found.values.sum(axis=(1, 2)) + found.base_values
    np.testing.assert_allclose(totals, np.hstack(model.predict_proba(X)), atol=1e-12)


@pytest.mark.parametrize(
    ("kind", "output", "function"),
    [
        ("Classifier", "probability", lambda raw, y: 1 / (1 + np.exp(-raw))),
        ("Classifier", "log_loss", lambda raw, y: np.logaddexp(0, raw) - y * raw),
        ("Regressor", "log_loss", lambda raw, y: (raw - y) ** 2),
        ("Regressor", "raw", lambda raw, y: raw),
    ],
)
def test_outputs_scale_each_background_rows_values_and_the_offset_too(kind, output, function):
    X, signal = raw_frame(0)
    X, y = X.drop(columns="constant").assign(exposure=np.sin(np.arange(160.0))), 1 * (signal > 0)
    model = getattr(gputrees, f"GradientBoosting{kind}")(4, offset_column="exposure")
    rows, background = X[:6], X[6:10]
    worth = mixed_worths(model.set_params(min_samples_leaf=3).fit(X, y), rows, background)
    ends = function(worth[[0, -1]], y[:6, None, None])
    scaled = worth * (ends[1] - ends[0]) / (worth[-1] - worth[0])
    explainer = gputrees.shap_explainer(model, background, model_output=output)
    assert_gives(explainer, rows, *by_definition(scaled.mean(axis=2)), y[:6])
    np.testing.assert_allclose(explainer(rows, y[:6]).base_values, ends[0].mean(axis=(1, 2)))


def test_effects_that_cancel_are_scaled_by_the_derivative():
    X = np.array([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]]).repeat(40, axis=0)
    model = gputrees.GradientBoostingClassifier(3, max_depth=1, offset_column=1)
    model.fit(X, np.arange(160) % 40 < 10 + 20 * X[:, 0])
    gap = np.diff(model.decision_function([[0, 0], [1, 0]]))[0]
    explainer = gputrees.shap_explainer(model, np.zeros((1, 2)), model_output="probability")
    slope = model.predict_proba([[0, 0]]).prod()
    assert gap > 0.1
    np.testing.assert_allclose(explainer.shap_values([[1, -gap]]), [[slope * gap, -slope * gap]])


def test_an_offset_column_interacts_with_nothing():
    X, signal = matrix(0)
    model = gputrees.GradientBoostingRegressor(3, offset_column=4).fit(X, signal)
    pairs = gputrees.shap_explainer(model).shap_interaction_values(X)
    np.testing.assert_array_equal(pairs[:, 4], X[:, 4:] * np.eye(5)[4])


def test_interactions_keep_their_precision_in_a_very_deep_tree():
    X = np.eye(120)
    model = gputrees.DecisionTreeRegressor().fit(X, 1.02 ** np.arange(120))
    pairs = gputrees.shap_explainer(model, X[4:5]).shap_interaction_values(X[7])
    # The rows differ in two columns, so four predictions give their interaction.
    corners = model.predict(np.stack([X[4] + X[7], X[4], X[7], 0 * X[0]]))
    expected = np.zeros((120, 120))
    expected[4, 7] = expected[7, 4] = corners @ [1, -1, -1, 1] / -2
    np.testing.assert_allclose(pairs - np.diag(pairs.diagonal()), expected, atol=1e-12)
    assert model.get_depth() > 100 and expected.any()


@pytest.mark.parametrize(("scale", "shift"), [(1e-50, 0), (1e50, 0), (1, 1e9)])
def test_values_follow_the_units_of_the_targets(scale, shift):
    X, signal = matrix(0)
    plain, changed = (
        gputrees.shap_explainer(
            gputrees.DecisionTreeRegressor(max_depth=3, random_state=0).fit(X, y), X[:9]
        ).shap_interaction_values(X[:9])
        for y in (signal, signal * scale + shift)
    )
    np.testing.assert_allclose(changed / scale, plain, atol=1e-5)


def everything(model, X):
    """The interactions of each method, whose diagonals come from the SHAP values."""
    labels, output = np.arange(len(X)) % 2, "log_loss" if hasattr(model, "loss") else "raw"
    against = gputrees.shap_explainer(model, X[:2], model_output=output)
    found = against.shap_interaction_values(X, labels)
    return np.concatenate([found, gputrees.shap_explainer(model).shap_interaction_values(X)])


@pytest.mark.parametrize("engine", OTHERS)
@pytest.mark.parametrize("name", ["binary", "hard votes"])
def test_every_engine_gives_the_same_bits(name, engine):
    model, X = on("array", fitted, name, *matrix(0, 100)), matrix(1, 9)[0]
    assert_same_bits(on(engine, everything, model, X), on("array", everything, model, X))


@pytest.mark.gpu
@pytest.mark.parametrize("engine", ["fused", "array"])
def test_rows_and_a_background_on_a_gpu_get_the_same_bits(cupy, engine):
    model, X = on("array", fitted, "binary", *matrix(0, 100)), matrix(1, 9)[0]
    expected = on("array", everything, model, X)
    assert_same_bits(everything(model.set_params(engine=engine), cupy.asarray(X)), expected)


def test_values_do_not_depend_on_how_the_work_is_divided(monkeypatch):
    X, signal = matrix(0)
    expected = everything(fitted("binary", X, signal), X[:12])
    monkeypatch.setattr(shap, "_PART_NODES", 20)
    monkeypatch.setattr(interactions, "_CHUNK_SIZE", 40)
    monkeypatch.setattr("gputrees.model.prediction.SMALL_BYTES", 0)
    monkeypatch.setattr("gputrees.model.prediction._BLOCK_BYTES", 10_000)
    assert_same_bits(everything(fitted("binary", X, signal), X[:12]), expected)


def test_the_bar_counts_each_row_once_whatever_the_background(capsys):
    X, signal = matrix(0)
    explainer = gputrees.shap_explainer(fitted("forest", X, signal).set_params(verbose=1), X[:3])
    explainer(X, interactions=True)
    assert "160/160" in capsys.readouterr().err.split("\r")[-1]


def test_interaction_values_that_the_host_cannot_hold_are_refused(monkeypatch):
    X, signal = matrix(0, 2000)
    explainer = gputrees.shap_explainer(fitted("many classes", X[:200], signal[:200]))
    monkeypatch.setattr("gputrees.core.memory.free_host_bytes", lambda: 2**20)
    with pytest.raises(MemoryError, match=r"2,000 × 5 × 5 × 35 SHAP values .* fewer rows"):
        explainer.shap_interaction_values(X)


def test_a_booster_of_several_outputs_explains_each_as_its_own_fit_does():
    X, signal = raw_frame(0)
    y = np.c_[signal > 0, signal > 1]
    for model, output, ys, alone in [
        (gputrees.GradientBoostingClassifier(3), "probability", (y, y[:, 1]), {}),
        (gputrees.GradientBoostingRegressor(3), "raw", (1.0 * y, 1.0 * y[:, 1]), {}),
        (
            gputrees.GradientBoostingRegressor(3, loss="quantile", alpha=[0.2, 0.8]),
            "raw",
            (signal, signal),
            {"alpha": 0.8},
        ),
    ]:
        both, second = (
            gputrees.shap_explainer(
                model.set_params(random_state=0, **more).fit(X, each), X[:3], model_output=output
            ).shap_interaction_values(X[3:9])
            for each, more in zip(ys, ({}, alone), strict=True)
        )
        assert second.any()
        np.testing.assert_allclose(both[..., 1], second, atol=1e-12)
