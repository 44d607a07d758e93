"""A fit beside threads that predict."""

import numpy as np
import pytest
from sklearn.base import clone

import gputrees as gt
from gputrees.estimators.base import GputreesEstimator
from tests.problems import classes_of, numbers

X, SIGNAL = numbers(80, 3)
LABELS = np.array(["a", "b", "c"])[classes_of(SIGNAL, 3)], classes_of(-SIGNAL, 2)
VALUES = SIGNAL, 100 - SIGNAL
MODELS = {
    "tree": (gt.DecisionTreeClassifier(), LABELS),
    "forest": (gt.RandomForestClassifier(5), LABELS),
    "quantiles": (gt.RandomForestRegressor(5, keep_targets=True), VALUES),
    "boosted classes": (gt.GradientBoostingClassifier(3), LABELS),
    "boosted counts": (gt.GradientBoostingRegressor(3), VALUES),
}
METHODS = {
    **dict.fromkeys(["predict", "predict_proba", "predict_log_proba", "decision_function"], (X,)),
    **dict.fromkeys(["apply", "decision_path", "shap_values"], (X,)),
    **dict.fromkeys(["staged_predict", "staged_predict_proba"], (X,)),
    "predict_quantiles": (X, [0.1, 0.9]),
    "describe": (),
}


def answer(model, name):
    found = getattr(model, name)(*METHODS[name])
    if name == "decision_path":
        return (found[0] if isinstance(found, tuple) else found).toarray()
    return list(found) if name.startswith("staged") else found


@pytest.mark.parametrize("name", MODELS)
def test_a_fit_that_ends_during_a_prediction_does_not_reach_it(name, monkeypatch):
    """The worst moment is forced: the record is swapped as soon as a method has read it."""
    model, targets = MODELS[name]
    old, new = (clone(model).set_params(random_state=0).fit(X, y) for y in targets)
    expected = {method: answer(old, method) for method in METHODS if hasattr(old, method)}

    def read_and_swap(self):
        fit, self._fit = self._fit, new._fit
        return fit

    monkeypatch.setattr(GputreesEstimator, "_fitted", property(read_and_swap))
    for method, wanted in expected.items():
        model = clone(old)
        model._fit = old._fit
        np.testing.assert_equal(answer(model, method), wanted, err_msg=method)
    monkeypatch.undo()
    fresh = clone(new).fit(X, targets[1])
    for method in expected:  # Nothing of the old model was cached on the new one.
        np.testing.assert_equal(answer(new, method), answer(fresh, method), err_msg=method)


def test_a_fit_that_ends_during_an_export_does_not_reach_it(monkeypatch):
    forest = gt.RandomForestRegressor(30, oob_score=True, random_state=0)
    old, new = (clone(forest).fit(X.astype(np.float32), y) for y in VALUES)
    expected = old.oob_prediction_

    def read_and_swap(self):
        fit, old._fit = self._fit, new._fit
        return fit

    monkeypatch.setattr(GputreesEstimator, "_fitted", property(read_and_swap))
    np.testing.assert_array_equal(gt.to_sklearn(old).oob_prediction_, expected)
