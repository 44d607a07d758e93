import numpy as np
import pandas as pd
from sklearn.base import is_classifier

import gputrees

ESTIMATORS = [
    getattr(gputrees, family + task)
    for family in ("DecisionTree", "RandomForest", "ExtraTrees", "GradientBoosting")
    for task in ("Classifier", "Regressor")
]
AWKWARD_NAMES = {
    "$x^2$": "$x^2$",
    r"$\nosuch{$": r"$\nosuch{$",
    "_hidden": "_hidden",
    "a\n|- b\r\u2028": r"a\n|- b\r\u2028",
    "\x1b[31mred\u202e": r"\x1b[31mred\u202e",
}


def fit_trips(kind, **parameters):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"city": random.choice(["Oslo", "Lima"], 200), "fare": random.random(200)})
    y = (X.city == "Oslo") * 2 + X.fare + random.normal(0, 0.2, 200)
    model = kind(random_state=0)
    if "n_estimators" in model.get_params():
        model.set_params(n_estimators=5)
    model.set_params(**parameters)
    return model.fit(X, np.where(y > 2.2, "tip", "no tip") if is_classifier(model) else y)
