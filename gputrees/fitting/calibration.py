"""Calibrates a forest's quantiles on rows that the trees have not seen.

Full-grown leaves hold a row or two. With few columns, all trees find the same few rows, and
intervals are far too narrow. With many columns and little noise, they are too wide. So a few trial
trees are grown without some of the rows. Those rows then choose the size of the pools, and show
which of the picked targets to read for each quantile.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gputrees.core import hashing
from gputrees.core.arithmetic import exact_sum
from gputrees.core.trees import Trees
from gputrees.explain.pools import pools_of, read_off
from gputrees.fitting.bags import plan_bags
from gputrees.fitting.executors import ForestExecutor
from gputrees.fitting.forest_job import ForestJob
from gputrees.fitting.settings import ForestSettings
from gputrees.fitting.warm_start import Foundation
from gputrees.model.kept_targets import N_PICKS, Calibration, KeptTargets
from gputrees.tables.features import unhidden

_POOL_ROWS = 1, 3, 8, 20, 50, 120, 300
_FEWEST_TREES, _MOST_TREES = 12, 24  # of a trial, which has about a quarter of the forest's
_HELD_ROWS, _MOST_FOLDS, _FEWEST_ROWS = 2500, 5, 20
_JUDGED = np.array([0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99])


class _Trial(NamedTuple):
    """Trees that were grown without some rows."""

    trees: Trees
    kept: KeptTargets  # of the other rows
    held: np.ndarray  # the rows left out, counted among those of positive weight
    nodes: np.ndarray  # (n_held, n_trees): where they end


def _folds(job: ForestJob) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each trial's held-out rows and its training rows. Copies stay on one side."""
    sampling = job.plan.sampling
    numbers = np.arange(sampling.n_rows) if sampling.copies is None else sampling.copies
    if (count := int(numbers.max()) + 1) >= _FEWEST_ROWS:
        chosen = hashing.row_lots(sampling.seed, np.arange(count)).argsort()[:_HELD_ROWS]
        for fold in np.array_split(chosen, min(-(-_HELD_ROWS * _MOST_FOLDS // count), _MOST_FOLDS)):
            is_held = np.isin(numbers, fold)
            yield np.flatnonzero(is_held), np.flatnonzero(~is_held)


def _trials(
    settings: ForestSettings, job: ForestJob, table: Any, executor: ForestExecutor
) -> Iterator[_Trial]:
    plan, in_table = job.plan, np.arange(table.n_rows)[job.plan.sampling.kept]
    foundation = Foundation(None, table.schema, job.features)
    afresh = replace(settings, earlier=None)
    quarter = max(settings.n_estimators // 8 * 2, _FEWEST_TREES)  # even, so that it has halves
    numbers = range(min(settings.n_estimators, quarter, _MOST_TREES))
    for held, rest in _folds(job):
        y, weights = plan.y[rest], None if job.weights is None else job.weights[rest]
        sampling, draw_weights = plan_bags(afresh, y, weights, in_table[rest])
        smaller = plan._replace(sampling=sampling, y=y, weights=draw_weights)
        trial = job._replace(plan=smaller, foundation=foundation, new_trees=numbers, is_trial=True)
        trees = foundation.with_trees(executor.grow(trial, table, lambda _: None)[0]).on_host()
        leaves = executor.leaves(trial, table, trees)
        kept = KeptTargets.of(y, weights, leaves[in_table[rest]])
        if job.folds is not None:  # Training hides some rows' levels, which a new row would show.
            leaves = executor.leaves(trial._replace(folds=unhidden(job.folds)), table, trees)
        yield _Trial(trees, kept, held, leaves[in_table[held]] + trees.tree_starts[:-1])


class _Judge(NamedTuple):
    """Scores quantiles against one target of the rows that were held out."""

    truth: np.ndarray
    weights: np.ndarray  # whole numbers

    @property
    def n_rows(self) -> float:
        """The number of rows of equal weight that would tell as much."""
        return float(self.weights.sum() ** 2 / (self.weights**2).sum())

    def measure(self, picks: np.ndarray, sizes: np.ndarray, n_trees: int) -> np.ndarray:
        """Return the coverage of the rows' picks, and last the pinball loss once that is used."""
        # Fewer trees than the forest's `n_trees` give coarser places, which a random part smooths.
        coarseness = (1 / picks.shape[2] - 1 / n_trees) / sizes
        picks, truth = np.sort(picks.reshape(len(picks), -1), axis=1), self.truth[:, None]
        below, equal = (picks < truth).sum(axis=1), (picks == truth).sum(axis=1)
        # A target that equals some of its picks takes a random place among them.
        lots = hashing.fraction(hashing.permutation_lots(0, len(picks)))
        places = ((below + lots * equal) / picks.shape[1] + lots * coarseness) / (1 + coarseness)
        counts = np.bincount((places * N_PICKS).astype(int), self.weights, N_PICKS + 1)
        # A new row is one more, which may lie beyond all of these.
        coverage = (counts.cumsum()[:-1] / counts.sum() * self.n_rows + 0.5) / (self.n_rows + 1)
        errors = truth - picks[:, read_off(coverage, _JUDGED, picks.shape[1])]
        losses = np.maximum(errors * _JUDGED, errors * (_JUDGED - 1))
        # The loss of an outer quantile is small, but it matters as much.
        losses *= self.weights[:, None] / np.sqrt(_JUDGED * (1 - _JUDGED))
        return np.append(coverage, exact_sum(losses.ravel()))

    def extrapolate(
        self, picks: np.ndarray, sizes: np.ndarray, n_trees: int
    ) -> tuple[np.ndarray, float]:
        """Measure (n_rows, n_picks, n_trial_trees) picks as if `n_trees` had made them.

        What few trees add to an error falls as 1 / their number, so each half of them shows it.
        `sizes` has the typical number of rows in each row's pools.
        """
        found, n_tried = self.measure(picks, sizes, n_trees), picks.shape[2]
        if n_tried < n_trees:
            first, second = (self.measure(half, sizes, n_trees) for half in np.split(picks, 2, 2))
            found += (found - (first + second) / 2) * (1 - n_tried / n_trees)
        return np.sort(found[:-1]).clip(2.0**-30, 1 - 2.0**-30), found[-1]

    def is_true(self, coverage: np.ndarray) -> bool:
        """Whether the picks cover their own share, within two standard errors."""
        errors = coverage[(_JUDGED * N_PICKS).astype(int)] - _JUDGED
        return bool((errors**2 * self.n_rows <= 4 * _JUDGED * (1 - _JUDGED)).all())


def _choose(
    trials: list[_Trial], judge: _Judge, output: int, n_trees: int, n_threads: int
) -> tuple[int, np.ndarray]:
    """Find the size of pool with the least pinball loss, and its coverage."""
    make = partial(pools_of, output=output, pool_rows=_POOL_ROWS, n_threads=n_threads)
    ladders, tried = [make(trial.kept, trial.trees) for trial in trials], []
    for size, *all_pools in zip(_POOL_ROWS, *ladders, strict=True):
        pairs = list(zip(all_pools, trials, strict=True))
        picks = np.concatenate([pools.targets[pools.picks(trial.nodes)] for pools, trial in pairs])
        sizes = np.concatenate([pools.sizes[trial.nodes] for pools, trial in pairs])
        coverage, loss = judge.extrapolate(picks, np.median(sizes, axis=1), n_trees)
        tried.append((loss, size, coverage))
        if loss > 1.02 * min(tried)[0]:  # Larger pools would only blur more.
            break
    _, size, coverage = min(tried)
    return 0 if size == 1 and judge.is_true(coverage) else size, coverage


def calibrate(
    settings: ForestSettings, job: ForestJob, table: Any, executor: ForestExecutor
) -> Calibration | None:
    """Calibrate each target of the job's forest. None if the table has too few rows for that."""
    if not (trials := list(_trials(settings, job, table, executor))):
        return None
    held = np.concatenate([trial.held for trial in trials])
    weights = np.ones(len(held)) if job.weights is None else job.weights[held]
    most = np.quantile(weights, 0.98, method="lower")  # A few heavy rows must not decide alone.
    weights = np.ceil(np.minimum(weights, most) / most * 2**12).clip(1)
    n_threads = executor.engine.n_threads
    chosen = [
        _choose(trials, _Judge(truth, weights), output, settings.n_estimators, n_threads)
        for output, truth in enumerate(job.plan.y[held].T)
    ]
    return Calibration(*map(np.array, zip(*chosen, strict=True)))
