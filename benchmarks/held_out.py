"""Measures the held-out loss of a library's default model on a raw frame."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np

from benchmarks import frames
from benchmarks.cases import Case, Result
from benchmarks.datasets import Dataset, Table, ordinal_codes
from benchmarks.frames import N_FOLDS
from benchmarks.libraries import with_defaults
from benchmarks.meters import seconds

ENOUGH_ROWS = 10_000  # held out in all, after which no further fold is run


def _as_taken(case: Case, frame: Table) -> tuple[Table, dict[str, Any]]:
    """Convert the frame no more than the library needs, and give the keywords of its `fit`."""
    if case.variant == "codes":
        return ordinal_codes(frame), {}
    if case.library == "gputrees":
        return frame, {}
    kinds = {"M": "int64", "O": "category"}  # times as numbers, and strings as categories
    frame = frame.astype({name: kinds.get(each.kind, each) for name, each in frame.dtypes.items()})
    if case.library != "catboost":
        return frame, {}
    categories = frame.select_dtypes("category").columns.tolist()
    codes = {name: frame[name].cat.codes for name in categories}  # CatBoost refuses missing levels.
    return frame.assign(**codes), {"cat_features": categories}


def _measure(
    case: Case, frame: Table, y: np.ndarray, splits: Iterable[tuple[np.ndarray, np.ndarray]]
) -> Result:
    """Measure RMSE, or for classes a booster's log loss and a forest's root Brier score."""
    (X, keywords), has_classes = _as_taken(case, frame), y.dtype.kind == "i"
    errors, times = [], []
    if case.library == "gputrees":
        warm_up = with_defaults(case, has_classes)
        if case.variant == "auto":
            warm_up.set_params(n_iter_no_change=1)
        warm_up.fit(X[:500], y[:500])  # loads the kernels
    for kept, held in splits:
        model = with_defaults(case, has_classes)
        times.append(seconds(lambda m=model, k=kept: m.fit(X[k], y[k], **keywords)))
        if not has_classes:
            errors.append((model.predict(X[held]) - y[held]) ** 2)
            continue
        likelihoods = model.predict_proba(X[held])[np.arange(held.sum()), y[held]]
        is_forest = case.model == "forest"
        errors.append((1 - likelihoods) ** 2 if is_forest else -np.log(likelihoods.clip(1e-15)))
    mean = np.concatenate(errors).mean()
    is_squared = case.model == "forest" or not has_classes
    return {
        "loss": float(mean) ** (0.5 if is_squared else 1),
        "fit_seconds": np.mean(times),
        "rows": len(y),
    }


def loss(case: Case, data: Dataset) -> Result:
    """Hold out fifths of the shuffled rows in turn."""
    import pandas as pd

    frame = pd.concat([data.X_test, data.X_train], ignore_index=True)
    y = np.concatenate([data.y_test, data.y_train])
    folds = np.arange(len(y)) * N_FOLDS // len(y)
    n_splits = min(-(-ENOUGH_ROWS * N_FOLDS // len(y)), N_FOLDS, case.repeats)
    return _measure(case, frame, y, ((folds != at, folds == at) for at in range(n_splits)))


def loss_on_split(case: Case, _: None) -> Result:
    """Hold out new groups or later times of one of `frames.SPLIT`, at least twice."""
    frame, y = frames.read(case.dataset.partition(" by ")[0])
    splits = islice(frames.splits(case.dataset, frame), max(case.repeats, 2))
    return _measure(case, frame, y, splits)
