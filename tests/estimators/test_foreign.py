"""A parameter of cuML, XGBoost or LightGBM gets an error that names ours."""

import inspect
import pickle
import re

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_validate

import gputrees
from gputrees.estimators.foreign import rows_by_name
from gputrees.estimators.foreign_table import LIBRARIES
from tests.reference import ESTIMATORS, MIGRATING, migrating_page

Booster = gputrees.GradientBoostingRegressor
X, y = np.arange(12.0)[:, None], np.arange(12) % 2
each_estimator = pytest.mark.parametrize("kind", ESTIMATORS, ids=lambda kind: kind.__name__)


def message(error, call, *arguments, **keywords):
    with pytest.raises(error) as caught:
        call(*arguments, **keywords)
    return str(caught.value)


@each_estimator
def test_the_constructor_set_params_and_fit_name_our_parameter(kind):
    for error, call in [(TypeError, kind), (ValueError, kind().set_params)]:
        found = message(error, call, num_leaves=31)
        assert kind.__name__ in found and "num_leaves (LightGBM): `max_leaf_nodes`" in found
    assert "`X_val` and `y_val`" in message(TypeError, kind().fit, X, y, eval_set=[(X, y)])
    assert "`shap_values(X)`" in message(TypeError, kind().predict, X, pred_contrib=True)


def test_every_foreign_parameter_of_a_call_is_answered_at_once():
    assert message(TypeError, Booster, reg_lambda=1, max_depth=3, n_bins=9).splitlines() == [
        "GradientBoostingRegressor.__init__() got an unexpected keyword argument 'reg_lambda'. "
        "In gputrees:",
        "- reg_lambda (XGBoost, LightGBM): `l2_regularization`, 5 by default",
        "- n_bins (cuML): `max_bins=255`, which is also the most. None is the exact search.",
    ]


def test_a_value_picks_its_own_row():
    _, line = message(TypeError, Booster, objective="reg:tweedie").splitlines()
    assert line == '- objective (XGBoost): `loss="tweedie"`, with `power`'


def test_an_estimator_that_lacks_our_parameter_says_so():
    found = message(TypeError, gputrees.RandomForestRegressor, reg_lambda=1)
    assert "RandomForestRegressor has no l2_regularization" in found


def test_continued_training_is_told_that_n_estimators_is_the_total():
    for name in ("xgb_model", "init_model"):
        assert "is then the total" in message(TypeError, Booster().fit, X, y, **{name: None})


def test_a_refused_set_params_changes_nothing():
    model = Booster(max_depth=2)
    message(ValueError, model.set_params, max_depth=5, gamma=1)
    assert model.max_depth == 2


def test_a_search_over_a_foreign_parameter_names_ours():
    search = GridSearchCV(Booster(), {"reg_alpha": [0, 1]}, cv=2)
    assert "`l1_regularization`" in message(ValueError, search.fit, X, y)


def test_other_wrong_names_keep_the_usual_errors():
    assert "gputrees:" not in message(TypeError, Booster, depth=3)
    assert "Valid parameters are" in message(ValueError, Booster().set_params, depth=3)


def test_a_subclass_may_take_a_foreign_name_as_its_own():
    class Ported(Booster):
        def __init__(self, reg_lambda=1.0):
            super().__init__(2, l2_regularization=reg_lambda)
            self.reg_lambda = reg_lambda

    assert clone(Ported().set_params(reg_lambda=3.0)).fit(X, y).l2_regularization == 3.0


def test_methods_keep_their_signatures_and_take_routed_metadata():
    assert inspect.getfullargspec(Booster.fit).args == ["self", "X", "y", "sample_weight"]
    assert pickle.loads(pickle.dumps(Booster.fit)) is Booster.fit
    with sklearn.config_context(enable_metadata_routing=True):
        model = Booster(0).set_fit_request(offset=True).set_score_request(offset=True)
        found = cross_validate(model, X, y, params={"offset": y + 5.0}, cv=2, return_estimator=True)
    assert found["estimator"][0].predict(X[:1]) == pytest.approx(-5)


def test_the_tables_name_only_what_gputrees_has_and_errors_link_to_no_page():
    known = set(gputrees.__all__)
    for kind in ESTIMATORS:
        known |= {*kind._parameters, *inspect.signature(kind.fit).parameters, *dir(kind)}
    cells = " ".join(ours for table in LIBRARIES.values() for _, ours in table)
    assert set(re.findall(r"`(?:gputrees\.)?(\w+)[^`]*`", cells)) <= known
    assert ".md" not in str(rows_by_name())


def test_the_manuals_tables_are_current():
    current = MIGRATING.read_text(encoding="utf-8")
    assert current == migrating_page(), "Run `python -m tests.reference`."
