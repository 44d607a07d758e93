"""The estimators work wherever scikit-learn's own do."""

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
import sklearn.tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import gputrees as gt
from tests.problems import classes_of, numbers

ESTIMATORS = [
    gt.DecisionTreeClassifier(),
    gt.DecisionTreeRegressor(),
    gt.RandomForestClassifier(10),
    gt.RandomForestRegressor(10),
    gt.ExtraTreesClassifier(10),
    gt.ExtraTreesRegressor(10),
    gt.GradientBoostingClassifier(20),
    gt.GradientBoostingRegressor(20),
]


def excuses(estimator):
    if getattr(estimator, "bootstrap", False):
        reason = "The bootstrap draws rows uniformly, so a weight of 2 is not two rows."
        return {
            f"check_sample_weight_equivalence_on_{kind}_data": reason
            for kind in ("dense", "sparse")
        }
    return {}


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=excuses)
def test_scikit_learns_check_passes(estimator, check):
    check(estimator)


X, SIGNAL = numbers(300, 4)
Y = classes_of(SIGNAL, 2)


@pytest.mark.parametrize("ours", ESTIMATORS[:6], ids=lambda model: type(model).__name__)
def test_a_tree_or_forest_takes_all_the_parameters_of_its_namesake(ours):
    name = type(ours).__name__
    theirs = getattr(sklearn.tree if "Decision" in name else sklearn.ensemble, name)(max_depth=3)
    model = type(ours)(**theirs.get_params()).fit(X, Y)
    assert model.score(X, Y) == pytest.approx(theirs.fit(X, Y).score(X, Y), abs=0.1)


def test_a_pipeline_is_tuned_by_a_parallel_grid_search():
    pipeline = make_pipeline(StandardScaler(), gt.RandomForestClassifier(20, random_state=0))
    grid = {"randomforestclassifier__max_depth": [0, None]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2).fit(X, Y)
    assert search.best_params_ == {"randomforestclassifier__max_depth": None}


@pytest.mark.parametrize("model", [gt.ExtraTreesClassifier(20), gt.GradientBoostingClassifier(20)])
def test_a_classifier_can_be_calibrated(model):
    assert (
        CalibratedClassifierCV(model, cv=3)
        .fit(X, Y)
        .score(*numbers(300, 4, 1)[:1], classes_of(numbers(300, 4, 1)[1], 2))
        > 0.7
    )


@pytest.mark.parametrize("model", [gt.RandomForestRegressor(20), gt.GradientBoostingRegressor(40)])
def test_inspection_tools_see_the_columns_that_matter(model):
    frame = pd.DataFrame(
        {"size": X[:, 0], "noise": X[:, 1], "kind": np.where(X[:, 2] > 0, "a", "b")}
    )
    y = X[:, 0] + 3 * (X[:, 2] > 0)
    model.fit(frame, y)
    importances = permutation_importance(model, frame, y, n_repeats=2, random_state=0)
    assert importances.importances_mean.argsort().tolist() == [1, 0, 2]
    by_kind = partial_dependence(model, frame, ["kind"], categorical_features=["kind"])["average"][
        0
    ]
    assert by_kind[0] - by_kind[1] == pytest.approx(3, abs=0.3)
