"""Every engine gives the array engine's model and predictions, bit for bit."""

import os

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import gputrees as gt
from gputrees.engines.array import ArrayEngine
from gputrees.engines.cpu import CpuEngine
from tests.engines.choice import IS_PRETEND, OTHERS, assert_same_trees, fit_on, using
from tests.problems import COLUMN_KINDS, classes_of, frame_of, weights_of

# The emulated GPU and array-api-strict are slow, so they see fewer and smaller problems.
EXAMPLES = {"cpu": 150, "emulated": 12, "strict": 10, "cuda": 100, "cupy": 25}
MOST_ROWS = {"emulated": 300, "strict": 300}
if IS_PRETEND:
    EXAMPLES |= {"cuda": 12, "cupy": 5}
    MOST_ROWS |= {"cuda": 300, "cupy": 120}
MORE = int(os.environ.get("GPUTREES_MORE_EXAMPLES", "1"))

choose = st.sampled_from


@st.composite
def tables(draw, most_rows):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n_rows = min(draw(choose([300, 2, 9, 40, 120, 900, 2000])), most_rows)
    kinds = draw(st.lists(choose(COLUMN_KINDS), min_size=1, max_size=9))
    kinds += draw(choose([0, 0, 14])) * ["rare"]
    missing = draw(choose([0.0, 0.2, 0.9]))
    X, signal = frame_of(rng, n_rows, kinds, missing)
    weights = weights_of(rng, n_rows, draw(choose([None, "counts", "real"])))
    return X, signal, weights, frame_of(rng, 60, kinds, 0.2)[0]


def _settings(draw, **choices):
    common = {
        "max_features": [None, 1, "sqrt"],
        "max_bins": [255, None, 2, 17],
        "min_samples_leaf": [1, 1, 3, 20],
        "random_state": range(5),
    }
    return {name: draw(choose(list(values))) for name, values in (common | choices).items()}


@st.composite
def forests(draw, signal):
    options = _settings(
        draw,
        n_estimators=[2, 1, 3],
        max_depth=[None, None, 0, 3],
        bootstrap=[True, False],
        min_samples_split=[2, 2, 7],
        min_weight_fraction_leaf=[0.0, 0.0, 0.05],
        min_impurity_decrease=[0.0, 0.0, 0.002],
        max_leaf_nodes=[None, None, None, 9],
        ccp_alpha=[0.0, 0.0, 0.0, 0.005],
    )
    is_extra = draw(choose([False, False, True]))
    if n_classes := draw(choose([0, 2, 3, 11])):
        options["criterion"] = draw(choose(["gini", "entropy", "classification_error"]))
        options["class_weight"] = draw(choose([None, "balanced", "balanced_subsample"]))
        options["voting"] = draw(choose(["soft", "hard"]))
        kind = gt.ExtraTreesClassifier if is_extra else gt.RandomForestClassifier
        return kind(**options), classes_of(signal, n_classes)
    y = draw(choose([signal, np.round(signal), np.stack([signal, signal**2, -signal], axis=1)]))
    return (gt.ExtraTreesRegressor if is_extra else gt.RandomForestRegressor)(**options), y


@st.composite
def boosters(draw, signal):
    options = _settings(
        draw,
        n_estimators=[3],
        max_depth=[3, 6, 0, 1, None],
        l1_regularization=[0.0, 0.0, 0.7],
        l2_regularization=[1.0, 0.0],
        subsample=[1.0, 0.6],
        learning_rate=[0.3, 1.0],
        max_leaf_nodes=[None, None, None, 5],
    )
    if n_classes := draw(choose([0, 0, 2, 4])):
        return gt.GradientBoostingClassifier(**options), classes_of(signal, n_classes)
    loss = draw(choose(["squared_error", "poisson", "absolute_error", "quantile"]))
    y = np.ceil(np.exp(np.minimum(signal, 4))) if loss == "poisson" else signal
    return gt.GradientBoostingRegressor(loss=loss, **options), y


def _outputs(engine, model, X):
    with using(engine):
        found = [getattr(model, "predict_proba", model.predict)(X)]
        return found + ([model.apply(X)] if hasattr(model, "apply") else [model.loss_history_])


def assert_engines_agree(other, estimator, X, y, weights, X_new, **more):
    expected = fit_on("array", estimator, X, y, weights, **more)
    model = fit_on(other, estimator, X, y, weights, **more)
    assert_same_trees(model, expected)
    for found, wanted in zip(
        _outputs(other, model, X_new), _outputs("array", expected, X_new), strict=True
    ):
        np.testing.assert_array_equal(found, wanted, strict=True)
    return model, expected


@pytest.mark.parametrize("models", [forests, boosters], ids=["forests", "boosting"])
@pytest.mark.parametrize("other", OTHERS)
def test_any_problem_gives_the_same_model_and_predictions(other, models):
    @settings(max_examples=EXAMPLES[other] * MORE, phases=[Phase.generate])
    @given(st.data())
    def check(data):
        X, signal, weights, X_new = data.draw(tables(MOST_ROWS.get(other, 2000)))
        estimator, y = data.draw(models(signal))
        assert_engines_agree(other, estimator, X, y, weights, X_new)

    check()


@pytest.mark.parametrize("other", OTHERS)
def test_out_of_bag_results_and_validation_losses_are_the_same(other):
    rng = np.random.default_rng(0)
    X, signal = frame_of(rng, 150, ["float32", "levels", "wide"], 0.1)
    forest = gt.RandomForestClassifier(25, max_depth=3, oob_score=True, random_state=0)
    weights = weights_of(rng, 150, "counts")
    model, expected = assert_engines_agree(other, forest, X, classes_of(signal, 3), weights, X)
    np.testing.assert_array_equal(model.oob_decision_function_, expected.oob_decision_function_)
    booster = gt.GradientBoostingClassifier(4, max_depth=3, n_iter_no_change=2, random_state=0)
    model, expected = assert_engines_agree(other, booster, X, classes_of(signal, 3), None, X)
    np.testing.assert_array_equal(model.validation_history_, expected.validation_history_)


LARGE = [
    gt.RandomForestClassifier(5),
    gt.DecisionTreeRegressor(max_depth=7),
    gt.ExtraTreesRegressor(2, max_depth=9),
    gt.GradientBoostingClassifier(3),
    gt.GradientBoostingRegressor(4, max_depth=11, min_samples_leaf=4, subsample=0.8),
]


@pytest.mark.parametrize("estimator", LARGE, ids=lambda estimator: type(estimator).__name__)
def test_threads_and_chunk_sizes_do_not_change_a_large_model(estimator):
    kinds = ["float32", "float64", "few", "levels", "many levels", *12 * ["rare"]]
    X, y = frame_of(np.random.default_rng(1), 30_000, kinds, 0.1)
    y = classes_of(y, 3) if hasattr(estimator, "predict_proba") else y
    estimator.set_params(random_state=0)
    expected = fit_on(ArrayEngine(n_threads=2, chunk_size=2**17), estimator, X, y)
    for n_threads in (1, 2, 5):
        assert_same_trees(fit_on(CpuEngine(n_threads), estimator, X, y), expected)


def test_tiny_chunks_do_not_change_the_array_engines_model():
    X, y = frame_of(np.random.default_rng(2), 200, COLUMN_KINDS, 0.2)
    forest = gt.RandomForestRegressor(3, max_features=3, random_state=0)
    assert_same_trees(
        fit_on(ArrayEngine(chunk_size=50), forest, X, y), fit_on("array", forest, X, y)
    )
