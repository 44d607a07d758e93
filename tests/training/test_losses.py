"""The gamma, Tweedie and Huber losses, and losses given as functions."""

import pickle

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import ensemble, metrics

import gputrees as gt
from tests.engines.choice import OTHERS, assert_same_trees, fit_on
from tests.problems import classes_of, numbers

X, SIGNAL = numbers()
WEIGHTS = np.linspace(0.5, 3, len(X))
SIZES = np.exp(SIGNAL)
TARGETS = {"gamma": SIZES, "tweedie": SIZES * (np.arange(len(X)) % 3 > 0), "huber": SIGNAL**3}
each_loss = pytest.mark.parametrize("loss", TARGETS)


def regressor(n_rounds=5, **options):
    return gt.GradientBoostingRegressor(n_rounds, random_state=0, **options)


def squares(y, raw):
    return raw - y, 1


def log_loss(y, raw):
    if raw.ndim == 1:
        shares = expit(raw)
    else:
        shares, y = softmax(raw, axis=1), y[:, None] == np.arange(raw.shape[1])
    return shares - y, shares * (1 - shares)


@pytest.mark.parametrize(("loss", "power"), [("gamma", 2), ("tweedie", 1.5), ("tweedie", 1.1)])
def test_the_history_is_half_the_deviance(loss, power):
    y, model = TARGETS[loss], regressor(20, loss=loss, power=min(power, 1.5))
    expected = [
        metrics.mean_tweedie_deviance(y, stage, power=power, sample_weight=WEIGHTS) / 2
        for stage in model.fit(X, y, WEIGHTS).staged_predict(X)
    ]
    np.testing.assert_allclose(model.loss_history_[1:], expected, rtol=1e-9)
    assert model.loss_history_[-1] < 0.8 * model.loss_history_[0]


@pytest.mark.parametrize("loss", ["gamma", "tweedie"])
def test_full_steps_reach_means_that_lie_far_apart_without_overshooting(loss):
    group = np.arange(90)[:, None] % 3
    y = 1e4 ** group[:, 0]
    model = regressor(40, loss=loss, learning_rate=1, l2_regularization=0).fit(group, y)
    np.testing.assert_allclose(model.predict(group), y, rtol=1e-4)
    assert (np.diff(model.loss_history_[:15]) <= 0).all()


@pytest.mark.parametrize("alpha", [0.5, 0.9])
def test_huber_takes_the_steps_of_scikit_learns(alpha):
    # With weights that have no ties, the ways of taking a quantile agree.
    single, y, weights = X.astype(np.float32), TARGETS["huber"], np.sqrt(WEIGHTS)
    options = {"loss": "huber", "alpha": alpha, "max_depth": 2, "min_samples_leaf": 20}
    ours = regressor(l2_regularization=0, max_bins=None, **options).fit(single, y, weights)
    theirs = ensemble.GradientBoostingRegressor(n_estimators=5, **options).fit(single, y, weights)
    np.testing.assert_allclose(ours.predict(single), theirs.predict(single), atol=1e-6)


def test_hubers_history_bends_at_the_quantile_of_its_own_residuals():
    model = regressor(loss="huber", alpha=0.755).fit(X, TARGETS["huber"])
    sizes = np.abs(model.predict(X) - TARGETS["huber"])
    bend = np.quantile(sizes, 0.755, method="inverted_cdf")
    losses = np.where(sizes <= bend, sizes**2 / 2, bend * (sizes - bend / 2))
    assert model.loss_history_[-1] == pytest.approx(losses.mean())


def test_huber_learns_rare_targets_among_many_ties():
    group = np.repeat([0, 1, 2], [950, 25, 25])[:, None]
    model = regressor(100, loss="huber").fit(group, np.array([0, 1, 100.0])[group[:, 0]])
    np.testing.assert_allclose(model.predict([[0], [1], [2]]), [0, 1, 100], rtol=0.01, atol=0.01)


@each_loss
@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_the_unit_of_y_changes_nothing(loss, unit):
    plain, scaled = (regressor(loss=loss).fit(X, TARGETS[loss] * each) for each in (1, unit))
    np.testing.assert_allclose(scaled.predict(X) / unit, plain.predict(X), rtol=1e-9)


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        ("gamma", [1, 0, 2], r'y holds 0.0 in row 1, .* only positive .* "tweedie"'),
        ("tweedie", [1, 0, -2], "y holds -2.0 in row 2, .* no negative"),
        ("tweedie", [0, 0, 0], "all zeros"),
    ],
)
def test_targets_that_a_loss_cannot_take_are_refused(loss, y, message):
    with pytest.raises(ValueError, match=message):
        regressor(loss=loss).fit(X[:3], y)


def test_targets_are_checked_in_validation_too_but_not_in_rows_of_no_weight():
    model = regressor(loss="gamma").fit(X[:3], [1, 0, 2], [1, 0, 1])
    with pytest.raises(ValueError, match=r"y_val holds 0\.0 in row 1"):
        model.fit(X, SIZES, X_val=X[:2], y_val=[1, 0])


@pytest.mark.parametrize(("loss", "name"), [("tweedie", "power"), ("huber", "alpha")])
def test_a_warm_start_from_a_file_keeps_the_parameter_of_its_loss(loss, name, tmp_path):
    options = {"loss": loss, "power": 1.2, "alpha": 0.6}
    regressor(2, **options).fit(X, TARGETS[loss]).save(tmp_path / "model")
    model = gt.load(tmp_path / "model").set_params(warm_start=True, n_estimators=5)
    assert_same_trees(model.fit(X, TARGETS[loss]), regressor(**options).fit(X, TARGETS[loss]))
    with pytest.raises(ValueError, match=f"keep the model's {name}={options[name]}"):
        model.set_params(power=1.3, alpha=0.7).fit(X, TARGETS[loss])


@pytest.mark.parametrize("other", OTHERS)
@pytest.mark.parametrize("loss", [*TARGETS, squares])
def test_every_engine_gives_the_same_bits(loss, other):
    data = X[:120], TARGETS.get(loss, SIGNAL)[:120], WEIGHTS[:120]
    model = regressor(2, loss=loss, max_depth=3, subsample=0.8)
    found, expected = (fit_on(engine, model, *data) for engine in (other, "array"))
    assert gt.same_model(found, expected)
    np.testing.assert_array_equal(found.loss_history_, expected.loss_history_)


@pytest.mark.parametrize("loss", [*TARGETS, squares])
def test_exports_follow_the_link_of_a_loss(loss):
    onnxruntime, treelite = map(pytest.importorskip, ("onnxruntime", "treelite"))
    model = regressor(loss=loss).fit(X, SIZES)
    session = onnxruntime.InferenceSession(gt.to_onnx(model).SerializeToString())
    for found in (session.run(None, {"X": X})[0], treelite.gtil.predict(gt.to_treelite(model), X)):
        np.testing.assert_allclose(found.ravel(), model.predict(X))
    assert ("log of the mean" in gt.export_text(model)) == (loss in ("gamma", "tweedie"))


def test_a_function_for_squared_error_gives_that_model_however_far_y_is_from_zero():
    found, expected = (
        regressor(loss=loss).fit(X, SIGNAL + 1e6, WEIGHTS) for loss in (squares, "squared_error")
    )
    np.testing.assert_allclose(found.predict(X) - 1e6, expected.predict(X) - 1e6, atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_function_for_log_loss_gives_that_classifier(n_classes):
    y = np.array(list("aabc"))[classes_of(SIGNAL, n_classes + 1)]
    found, expected = (
        gt.GradientBoostingClassifier(5, loss=loss, max_depth=2, random_state=0).fit(X, y)
        for loss in (log_loss, "log_loss")
    )
    np.testing.assert_allclose(found.predict_proba(X), expected.predict_proba(X), atol=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("loss", "best"),
    [
        (lambda y, raw: (np.exp(raw) - y, np.exp(raw)), lambda y: np.log(y.mean())),
        (lambda y, raw: (np.sign(raw - y), 1), np.median),
    ],
    ids=["overflows on the way", "has no curve"],
)
def test_a_function_starts_from_its_best_constant(loss, best):
    y = SIZES * 1e5
    assert regressor(0, loss=loss).fit(X, y).predict(X[:1]) == pytest.approx(best(y), rel=0.01)


def test_a_function_may_overwrite_its_arguments():
    def in_place(y, raw):
        raw -= y
        y[:] = 1
        return raw, y

    assert gt.same_model(*(regressor(loss=loss).fit(X, SIGNAL) for loss in (in_place, squares)))


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda y, raw: raw - y, r"the pair \(gradient, hessian\), but returned a ndarray"),
        (lambda y, raw: ((raw - y)[:, None], 1), r"gradient of shape \(300, 1\)"),
        (lambda y, raw: ((raw - y).mean(), 1), r"gradient of shape \(\)"),
        (lambda y, raw: (raw - y, None), "hessian of object"),
        (lambda y, raw: (raw * np.nan, 1), "gradient that is NaN or infinite"),
        (lambda y, raw: (raw - y, y), "none may be negative"),
        (lambda y, raw: (raw - y, 0), "hessian of 0 in every row"),
        (lambda y, raw: (y - raw, 1), "Check the gradient's sign"),
    ],
)
def test_a_wrong_result_of_a_function_is_explained(loss, message):
    with pytest.raises(ValueError, match=message):
        regressor(loss=loss).fit(X, SIGNAL)


def test_a_function_records_no_loss_and_stops_only_by_a_scorer():
    sizes = set()
    model = regressor(200, loss=lambda y, raw: sizes.add(len(y)) or squares(y, raw))
    with pytest.raises(ValueError, match="Set scoring"):
        model.set_params(n_iter_no_change=2, learning_rate=0.5).fit(X, SIGNAL)
    model.set_params(scoring="r2").fit(X, SIGNAL)
    assert 0 < model.n_estimators_ == model.validation_score_.argmax() < 100
    assert np.isnan([*model.loss_history_, *model.validation_history_]).all()
    assert "nan" not in model.describe()
    assert sizes == {270}  # It never sees the validation rows.


def test_a_file_keeps_a_functions_model_and_a_pickle_the_function_too(tmp_path):
    y = classes_of(SIGNAL, 3)
    model = gt.GradientBoostingClassifier(2, loss=log_loss, warm_start=True).fit(X, y)
    with pytest.warns(UserWarning, match="loss will load as 'log_loss'"):
        model.save(tmp_path / "model")
    loaded = gt.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    with pytest.raises(ValueError, match=r"must keep .* 'class_function'"):
        loaded.set_params(n_estimators=3).fit(X, y)
    unpickled = pickle.loads(pickle.dumps(model)).set_params(n_estimators=3)
    assert gt.same_model(loaded.set_params(loss=log_loss).fit(X, y), unpickled.fit(X, y))


@pytest.mark.gpu
def test_a_function_gets_arrays_on_the_fits_device(cupy):
    kinds = set()
    loss = lambda y, raw: kinds.update(map(type, (y, raw))) or squares(y, raw)  # noqa: E731
    regressor(3, loss=loss, max_depth=2, device="cuda").fit(X, SIGNAL)
    assert kinds == {cupy.ndarray}
