import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

from gputrees import GradientBoostingRegressor, RandomForestClassifier, RandomForestRegressor
from gputrees.display import statistics
from tests.display.models import fit_trips


def test_every_estimator_reports_its_data_device_size_and_top_feature(model):
    report = model.describe()
    assert repr(report) == report
    assert report.startswith(type(model).__name__)
    assert "200 rows, 2 columns (1 categorical)" in report
    assert f"fitted on     {model.device_}" in report
    assert f"{np.count_nonzero(model.trees_.nodes[:, 1] < 0):,} leaves" in report
    assert f"{model.feature_importances_[0]:.0%} city" in report


def test_depths_are_those_of_the_single_trees(chain):
    forest = fit_trips(RandomForestRegressor)
    assert list(statistics.depths(forest.trees_)) == [
        tree.get_depth() for tree in forest.estimators_
    ]
    assert "depth         1,199" in chain.describe()


def test_the_out_of_bag_score_is_reported_if_there_is_one():
    forest = fit_trips(RandomForestClassifier, n_estimators=30, oob_score=True)
    assert f"out of bag    score {forest.oob_score_:.4g}" in forest.describe()
    assert "out of bag" not in fit_trips(RandomForestClassifier).describe()


def test_the_validation_loss_is_that_of_the_round_kept():
    model = fit_trips(GradientBoostingRegressor, n_estimators=200, n_iter_no_change=3)
    best, n_run = model.validation_history_.min(), model.n_estimators_ + 3
    assert f"squared error {best:.4g}, the best of {n_run} rounds" in model.describe()


def test_validation_may_begin_in_a_warm_start():
    X, y = np.arange(20)[:, None], np.arange(20)
    model = GradientBoostingRegressor(5, warm_start=True).fit(X, y)
    model.set_params(n_estimators=7).fit(X, y, X_val=X, y_val=y)
    assert f"validation    squared error {model.loss_history_[-1]:.4g}" in model.describe()


def test_a_large_forest_is_sampled_and_says_so(monkeypatch):
    forest = fit_trips(RandomForestRegressor)
    monkeypatch.setattr(statistics, "_GLANCE_SIZE", forest.trees_.tree_starts[2] + 1)
    assert "estimated from 2 of the trees" in forest.describe()
    exact = fit_trips(RandomForestRegressor).feature_importances_
    np.testing.assert_array_equal(forest.feature_importances_, exact)


def test_a_model_without_splits_has_no_top_features():
    assert fit_trips(GradientBoostingRegressor, n_estimators=0).describe().endswith("none")
    assert fit_trips(RandomForestClassifier, max_depth=0).describe().endswith("none")


def test_the_report_stays_short(crowded):
    lines = crowded.describe().splitlines()
    assert len(lines) < 12
    assert max(map(len, lines)) < 90


def test_a_name_cannot_forge_a_line_of_the_report(awkward):
    model, shown = awkward
    assert model.describe().splitlines()[-1] == f"  top features  100% {shown}"


def test_an_unfitted_model_has_no_report():
    with pytest.raises(NotFittedError):
        RandomForestClassifier().describe()
