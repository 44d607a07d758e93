import copy
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from gputrees import same_model
from tests.storage.models import NAMES, fitted, table, targets, unfitted


def tree(X, y, **more):
    return unfitted("DecisionTreeClassifier").fit(X, y, **more)


def test_models_of_different_kinds_differ():
    for first, second in combinations(NAMES, 2):
        assert same_model(fitted(first), fitted(second)) is False


def test_the_engine_and_parameters_that_changed_no_tree_do_not_count():
    model, X = unfitted("DecisionTreeClassifier", max_depth=None), table()
    other = clone(model).set_params(engine="fused", max_depth=99, n_jobs=1)
    assert same_model(model.fit(X, targets(model, X)), other.fit(X, targets(model, X))) is True


def test_column_names_and_the_scale_of_class_weights_do_not_count():
    named = tree(pd.DataFrame({"a": [0, 1, 1] * 2}), [0, 0, 1] * 2)
    assert same_model(named, tree([[0], [1], [1]], [0, 0, 1]))


@pytest.mark.parametrize(
    ("X", "y"),
    [
        ([[0], [2], [2]], [0, 0, 1]),
        ([[0], [1], [1]], [0, 0, 2]),
        ([[0], [1], [1], [1]], [0, 0, 1, 1]),
        ([[0, 0], [1, 0], [1, 0]], [0, 0, 1]),
    ],
    ids=["threshold", "classes", "distribution", "width"],
)
def test_one_difference_is_enough(X, y):
    assert not same_model(tree([[0], [1], [1]], [0, 0, 1]), tree(X, y))


def test_categories_count_by_their_names_and_sets_but_not_by_their_order():
    def on(levels, y):
        return tree(pd.DataFrame({"a": pd.Categorical(list(levels))}), y)

    model = on("abcd", [0, 0, 1, 1])
    assert not same_model(model, on("abce", [0, 0, 1, 1]))
    assert not same_model(model, on("abcd", [0, 1, 0, 1]))
    reordered = copy.deepcopy(model)
    reordered.trees_.places[0, :2] = model.trees_.places[0, 1::-1]
    assert not np.array_equal(reordered.trees_.places, model.trees_.places)
    assert same_model(model, reordered)


def test_a_booster_counts_its_baseline_and_link_but_not_its_loss():
    model = fitted("GradientBoostingRegressor")

    def changed(**fields):
        other = clone(model)
        other._fit = replace(model._fit, **fields)
        return other

    assert same_model(model, changed(criterion="absolute_error"))
    assert not same_model(model, changed(criterion="poisson"))
    assert not same_model(model, changed(boosted=model._fit.boosted._replace(baseline=np.ones(1))))


def test_only_fitted_estimators_compare():
    with pytest.raises(NotFittedError):
        same_model(fitted(NAMES[0]), unfitted(NAMES[0]))
    with pytest.raises(TypeError, match="not str"):
        same_model(fitted(NAMES[0]), "model.safetensors")
