"""Parameters are checked against one table, and errors name the class that the user called."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

import gputrees as gt
from gputrees.estimators import allowed, parameter_table
from tests.problems import classes_of, numbers
from tests.reference import ESTIMATORS

X, SIGNAL = numbers(60, 3)
Y = classes_of(SIGNAL, 2)
each_estimator = pytest.mark.parametrize("kind", ESTIMATORS, ids=lambda kind: kind.__name__)


class Stumps(gt.RandomForestClassifier):
    def __init__(self, n_estimators=3, *, max_depth=1, colour="red"):
        super().__init__(n_estimators, max_depth=max_depth, random_state=0)
        self.colour = colour


@each_estimator
def test_every_parameter_is_checked_by_fit(kind):
    for name in kind().get_params():
        with pytest.raises(ValueError, match=f"'{name}' parameter of {kind.__name__} ") as caught:
            kind(**{name: 0.5 if name == "offset_column" else "no such value"}).fit(X, Y)
        assert isinstance(caught.value, TypeError)


def test_every_row_of_the_table_is_used():
    used = [row for kind in ESTIMATORS for row in kind._parameters.values()]
    assert [row.name for row in parameter_table.PARAMETERS if row not in used] == []


def test_an_error_names_the_subclass_the_parameter_what_it_may_be_and_what_it_was(tmp_path):
    model = Stumps().fit(X, Y).set_params(max_depth=1.5)
    for call in (lambda: model.fit(X, Y), lambda: model.save(tmp_path / "model")):
        with pytest.raises(ValueError) as caught:
            call()
        assert str(pickle.loads(pickle.dumps(caught.value))) == (
            "The 'max_depth' parameter of Stumps must be int in [0, inf) or None. Got 1.5."
        )


@pytest.mark.parametrize("options", [{"device": "cuda:"}, {"engine": "fast"}, {"n_jobs": 0}])
def test_a_prediction_checks_the_parameters_that_it_reads(options):
    model = gt.DecisionTreeClassifier().fit(X, Y).set_params(**options)
    with pytest.raises(ValueError, match=next(iter(options))):
        model.predict(X)


@each_estimator
def test_an_estimator_has_at_most_five_ancestors_in_the_package(kind):
    assert sum(base.__module__.startswith("gputrees") for base in kind.__mro__[1:]) <= 5


@given(st.floats() | st.integers() | st.sampled_from([0, 1, 0.0, 1.0, 10**400]))
def test_an_interval_holds_its_closed_ends_and_no_nan(value):
    assert allowed.numbers("(0, 1]").holds(value) == (0 < value <= 1)
    assert allowed.numbers("[0, inf)").holds(value) == (0 <= value < math.inf)
    assert allowed.shares("(0, 1]").holds(value) == (type(value) is float and 0 < value <= 1)
    assert allowed.ints("(-inf, -1]").holds(value) == (type(value) is int and value < 0)


def test_scikit_learns_default_for_categories_is_ours():
    forest = gt.RandomForestClassifier(3, random_state=0)
    theirs = clone(forest).set_params(categorical_features="from_dtype")
    assert gt.same_model(theirs.fit(X, Y), forest.fit(X, Y))


def test_numpys_scalars_serve_as_pythons():
    options = {"max_depth": 3, "max_features": 0.75, "bootstrap": False, "criterion": "entropy"}
    plain = gt.RandomForestClassifier(2, random_state=1, **options)
    scalars = {name: np.array(value)[()] for name, value in options.items()}
    assert gt.same_model(clone(plain).set_params(**scalars).fit(X, Y), plain.fit(X, Y))


def pickled_without(model, *names):
    for name in names:
        delattr(model, name)
    return pickle.loads(pickle.dumps(model))


@each_estimator
def test_a_pickle_gets_the_default_of_each_parameter_that_it_lacks(kind):
    groups = {"groups": [0] * len(Y)} if kind is gt.GradientBoostingRanker else {}
    model = kind(max_depth=2, random_state=0).fit(X, Y, **groups)
    parameters, expected = model.get_params(), model.predict(X)
    older = pickled_without(model, *parameters.keys() - {"max_depth", "random_state"})
    assert older.get_params() == parameters
    np.testing.assert_array_equal(older.predict(X), expected)
    assert gt.same_model(clone(older).fit(X, Y, **groups), older)


def test_a_pickle_of_a_subclass_gets_its_own_defaults_and_then_those_of_its_base():
    older = pickled_without(Stumps(5), "max_depth", "colour", "voting")
    assert older.get_params() == {"n_estimators": 5, "max_depth": 1, "colour": "red"}
    assert (older.voting, older.random_state) == ("soft", 0)
