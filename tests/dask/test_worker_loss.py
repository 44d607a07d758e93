import numpy as np
import pytest

from gputrees import RandomForestRegressor
from tests.dask import data
from tests.dask.spies import die_once, spying
from tests.dask.test_fitting import SETTINGS, X, check


@pytest.mark.parametrize(
    ("spread", "target", "is_due"),
    [
        (
            data.as_array,
            "gputrees.training.bagging.ForestGrower.grow",
            lambda _, start, stop: stop > 12,
        ),
        (np.asarray, "gputrees.model.prediction.out_of_bag", lambda *_: True),
    ],
    ids=["growing", "scoring a table from memory"],
)
def test_a_worker_killed_in_mid_fit_changes_nothing(client, tmp_path, spread, target, is_due):
    marker = tmp_path / "killed"
    with spying(client, target, lambda *arguments: is_due(*arguments) and die_once(marker)):
        check(RandomForestRegressor(**SETTINGS), spread(X), X)
    assert marker.exists()
