"""Scores a forest on the rows that each tree left out of its bag."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import r2_score

from gputrees.core.arrays import spread, starts_of
from gputrees.core.callers import users_stack_level
from gputrees.core.memory import require
from gputrees.core.trees import Trees
from gputrees.fitting.executors import ForestExecutor
from gputrees.fitting.forest_job import ForestJob
from gputrees.fitting.warm_start import grew_on
from gputrees.model.fitted import Bagged, Fit
from gputrees.model.metrics import accuracy
from gputrees.tables.column_groups import Source
from gputrees.training.bagging import ForestPlan
from gputrees.training.sampling import Sampling
from gputrees.training.strata import classes_of

_MOST_BLOCK_BYTES = 2**27  # a block of predictions, and its copy
_UNKNOWN_BAGS = (
    "The bags of the earlier trees are unknown once a warm start changes the rows or their order, "
    "the weights, bootstrap, max_samples or random_state. oob_score and estimators_samples_ need "
    "them: keep all those as they were, set oob_score=False, or fit with warm_start=False."
)
_FEW_COPIES = 0.9  # the share of distinct rows above which copies barely change a score


def bags(trees: Trees, sampling: Sampling) -> Iterator[np.ndarray]:
    """Yield each tree's draws, checked against the number of rows that reached its leaves."""
    for tree in range(trees.n_trees):
        rows = sampling.samples(tree)
        if np.count_nonzero(np.bincount(rows)) != trees.between(tree, tree + 1).leaf_rows.sum():
            raise ValueError(_UNKNOWN_BAGS)
        yield rows.astype(np.int32)


def check(job: ForestJob, table: Source, executor: ForestExecutor) -> None:
    """Refuse, before any tree is grown, a score that cannot be worked out."""
    n_rows, trees, sampling = table.n_rows, job.foundation.trees, job.plan.sampling
    kept = 8 * n_rows * job.n_outputs
    what = f"Keeping {n_rows:,} × {job.n_outputs:,} out-of-bag predictions"
    advice = "Set oob_score=False, or use fewer rows."
    require(what, kept + min(kept // 4, _MOST_BLOCK_BYTES), advice)
    if not grew_on(trees, n_rows, sampling.samples, partial(executor.leaves, job, table)):
        raise ValueError(_UNKNOWN_BAGS)


def _in_proportion(labels: np.ndarray, is_scored: np.ndarray) -> np.ndarray:
    """List the scored rows, and repeat some until each class has as many as it has in all."""
    classes, rows = classes_of(labels), np.flatnonzero(is_scored)
    rows = rows[classes[rows].argsort(kind="stable")]
    n_scored = np.bincount(classes[rows], minlength=classes.max() + 1)
    owners, at = spread(0 * n_scored, np.bincount(classes) * (n_scored > 0))
    return np.sort(rows[starts_of(n_scored)[owners] + at % n_scored[owners]])


def scored(fit: Fit, plan: ForestPlan, means: np.ndarray, oob_score: Any) -> Bagged:
    """Record these (n_rows, n_outputs) out-of-bag predictions, with their score."""
    if fit.label_columns:
        means = fit.label_columns.as_shares(means)
    is_scored = ~np.isnan(means[plan.sampling.kept, 0])
    if (copies := plan.sampling.copies) is not None and copies.max() < _FEW_COPIES * len(copies):
        warnings.warn(
            f"{len(copies) - copies.max() - 1:,} rows are copies of others. Only the few trees "
            "that drew no copy of a row can score it, so oob_score_ understates the forest. Pass "
            "each row once, and use sample_weight or class_weight in place of the copies.",
            stacklevel=users_stack_level(),
        )
    if n_unscored := np.count_nonzero(~is_scored):
        count = "1 row is" if n_unscored == 1 else f"{n_unscored:,} rows are"
        warnings.warn(
            f"{count} in every tree's bag. Such a row's out-of-bag prediction is NaN, and "
            "oob_score_ leaves it out. More trees would cover it.",
            stacklevel=users_stack_level(),
        )
    predicted = means if fit.classes is None else fit.likeliest(means)
    rows = is_scored
    if fit.classes is not None and (plan.sampling.strata or copies is not None):
        # Classes that are heavy or oversampled have lost the most rows.
        rows = _in_proportion(plan.y, is_scored)
    truth, predicted = plan.y[rows], predicted[plan.sampling.kept][rows]
    if predicted.shape[1] == 1:
        truth, predicted = truth.ravel(), predicted.ravel()
    if not callable(oob_score):
        oob_score = r2_score if fit.classes is None else accuracy
    elif fit.classes is not None:
        truth, predicted = fit.classes[truth], fit.classes[predicted]
    score = float(oob_score(truth, predicted)) if len(truth) else np.nan
    return Bagged(plan.sampling, means, score)
