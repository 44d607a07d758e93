import matplotlib
import numpy as np
import pandas as pd
import pytest

import gputrees
from tests.display.models import AWKWARD_NAMES, ESTIMATORS, fit_trips


@pytest.fixture(autouse=True)
def off_screen():
    matplotlib.use("Agg")


@pytest.fixture(scope="session", params=ESTIMATORS, ids=lambda kind: kind.__name__)
def model(request):
    return fit_trips(request.param)


@pytest.fixture(scope="session")
def chain():
    rows = np.arange(1200)
    return gputrees.DecisionTreeClassifier().fit(rows[:, None], rows % 2)


@pytest.fixture(scope="session")
def crowded():
    """300 classes, 1,500 levels, and two long names that differ only in the middle."""
    rows, random = np.arange(3000), np.random.default_rng(0)
    X = pd.DataFrame({f"{'a' * 200}{at}{'z' * 200}": random.random(3000) for at in range(2)})
    X["shop"] = [f"shop {row % 1500}" for row in rows]
    return gputrees.DecisionTreeClassifier(max_depth=4).fit(X, rows % 300)


@pytest.fixture(scope="session", params=AWKWARD_NAMES.items(), ids=ascii)
def awkward(request):
    """A tree whose column, one level and one class all have an awkward name, and how it shows."""
    name, shown = request.param
    values = [name, "plain"]
    return gputrees.DecisionTreeClassifier().fit(pd.DataFrame({name: values}), values), shown
