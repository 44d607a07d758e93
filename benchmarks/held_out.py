"""The held-out loss of a library's default model on a raw frame."""

from typing import Any

import numpy as np

from benchmarks.cases import Case, Result
from benchmarks.datasets import Dataset, Table, ordinal_codes
from benchmarks.libraries import with_defaults
from benchmarks.meters import seconds

N_FOLDS = 5
ENOUGH_ROWS = 10_000  # held out in all, after which no further fold is run


def _as_taken(case: Case, frame: Table) -> tuple[Table, dict[str, Any]]:
    """The frame with the least work that the library needs, and the keywords of its `fit`."""
    if case.variant == "codes":
        return ordinal_codes(frame), {}
    if case.library == "gputrees":
        return frame, {}
    kinds = {"M": "int64", "O": "category"}  # times as numbers, and strings as categories
    frame = frame.astype({name: kinds.get(each.kind, each) for name, each in frame.dtypes.items()})
    if case.library == "lightgbm":
        return frame, {}
    categories = frame.select_dtypes("category").columns.tolist()
    codes = {name: frame[name].cat.codes for name in categories}  # CatBoost refuses missing levels.
    return frame.assign(**codes), {"cat_features": categories}


def loss(case: Case, data: Dataset) -> Result:
    """RMSE, or log loss for boosting and the root Brier score for forests, over some folds."""
    import pandas as pd

    X, keywords = _as_taken(case, pd.concat([data.X_test, data.X_train], ignore_index=True))
    y = np.concatenate([data.y_test, data.y_train])
    folds, errors, times = np.arange(len(y)) * N_FOLDS // len(y), [], []
    if case.library == "gputrees":
        warm_up = with_defaults(case, data.is_classification)
        if case.variant == "auto":
            warm_up.set_params(n_iter_no_change=1)
        warm_up.fit(X[:500], y[:500])  # loads the kernels
    for fold in range(min(-(-ENOUGH_ROWS * N_FOLDS // len(y)), N_FOLDS, case.repeats)):
        model, held = with_defaults(case, data.is_classification), folds == fold
        times.append(seconds(lambda m=model, h=held: m.fit(X[~h], y[~h], **keywords)))
        if not data.is_classification:
            errors.append((model.predict(X[held]) - y[held]) ** 2)
            continue
        likelihoods = model.predict_proba(X[held])[np.arange(held.sum()), y[held]]
        is_forest = case.model == "forest"
        errors.append((1 - likelihoods) ** 2 if is_forest else -np.log(likelihoods.clip(1e-15)))
    mean = np.concatenate(errors).mean()
    is_squared = case.model == "forest" or not data.is_classification
    return {
        "loss": mean ** (0.5 if is_squared else 1),
        "fit_seconds": np.mean(times),
        "rows": len(y),
    }
