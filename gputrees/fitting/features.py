"""Chooses the features of a fit, and what the statistics of its categories are means of."""

from collections.abc import Callable
from functools import cache

import numpy as np

from gputrees.core.arrays import to_host
from gputrees.engines.contract import Engine
from gputrees.tables.calendar import has_calendar
from gputrees.tables.column_groups import Source
from gputrees.tables.features import NO_FOLD, Features
from gputrees.training.boosted_rows import BoostedRows
from gputrees.training.copies import find_copies, first_rows
from gputrees.training.cycles import find_parts
from gputrees.training.feature_choice import FeatureChoice, needs_targets
from gputrees.training.function_loss import FunctionLoss
from gputrees.training.level_statistics import LevelStatistics, deal_folds, draw_folds
from gputrees.training.links import Link
from gputrees.training.losses import LambdaRank, Loss
from gputrees.training.queries import leads
from gputrees.training.samples import Sample

_LEAST_HESSIAN = 0.1  # of the mean one, so that no row's own Newton step is huge

Targets = tuple[np.ndarray, np.ndarray | None]  # values as in `ForestPlan`, and their weights


def choose_features(
    table: Source,
    rows: np.ndarray | None,
    y: np.ndarray,
    targets: Callable[[], Targets],
    seed: int,
    engine: Engine | None = None,
    groups: np.ndarray | None = None,
    signs: np.ndarray | None = None,
    offset_column: int | None = None,
    copies: Callable[[], np.ndarray | None] | None = None,
) -> tuple[Features, np.ndarray | None]:
    """Return the features, and if they need them the folds of the table's rows.

    `y` and `groups` belong to the `rows` that are trained on, or to all if that is None. `targets`
    gives what the levels' statistics are means of, and what calendar parts must explain. A column
    with a monotone constraint in `signs` gets no such parts, since they would break it. A caller
    that needs the result of `find_copies` too passes a cached call of it as `copies`.
    """
    targets, folds = cache(targets), None
    choice = FeatureChoice(None, rows, table.schema.n_columns, offset_column)
    if needs_targets(table.schema):
        numbers = copies() if copies else find_copies(table, rows, y, engine)
        drawn = _folds(seed, len(y), groups, numbers)
        folds = np.full(table.n_rows, NO_FOLD, np.uint8)
        folds[slice(None) if rows is None else rows] = drawn
        choice = _with_statistics(choice, y, targets(), drawn, numbers)
    features = choice.features(table, engine)
    times = [
        column
        for column, encoding in table.schema.encodings
        if has_calendar(encoding) and (signs is None or not signs[column])
    ]
    if times:
        values, weights = targets()
        each = LevelStatistics(y, values, weights, np.zeros(len(y), np.uint8)).targets()
        features = features.with_calendar(find_parts(table, times, rows, each, weights))
    return features, folds if features.statistics else None


def _folds(
    seed: int, n_rows: int, groups: np.ndarray | None, copies: np.ndarray | None
) -> np.ndarray:
    """Give each row a fold. A group's rows share one, or without groups, a row's copies do."""
    if groups is None:
        return draw_folds(seed, n_rows)[slice(None) if copies is None else copies]
    return deal_folds(seed, int(groups.max()) + 1)[groups]


def _with_statistics(
    choice: FeatureChoice,
    y: np.ndarray,
    targets: Targets,
    folds: np.ndarray,
    copies: np.ndarray | None,
) -> FeatureChoice:
    """Give the choice the targets of its rows. The first of a row's copies stands for them all."""
    values, weights = targets
    if copies is not None:
        firsts = first_rows(copies)
        choice = choice._replace(rows=firsts if choice.rows is None else choice.rows[firsts])
        y, values, folds = y[firsts], values[firsts], folds[firsts]
        weights = None if weights is None else weights[firsts]
    return choice._replace(statistics=LevelStatistics(y, values, weights, folds))


def _ranks(values: np.ndarray) -> np.ndarray:
    """Give each value its rank, and equal values the middle of theirs."""
    _, distinct, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[distinct]


def boosting_targets(engine: Engine, loss: Loss, sample: Sample, baseline: np.ndarray) -> Targets:
    """Return values whose mean over a level's rows tells how far the loss would move that level.

    They come from the first round's derivatives, which under most losses are just the targets on
    another scale. A robust loss has one gradient for all the levels that are far off, so the
    target's rank stands beside it.
    """
    if isinstance(loss, LambdaRank):
        return leads(sample)[:, None], sample.weights
    y, weights = loss.absorbing(sample.y, sample.weights, sample.offsets)
    has_classes = loss.link in (Link.LOGIT, Link.SOFTMAX)
    is_plain = not (isinstance(loss, FunctionLoss) or loss.refits_leaves)
    if is_plain and (sample.offsets is None or not has_classes):
        return y.astype(np.int64) if has_classes else y[:, None], weights
    raw = baseline if sample.offsets is None else baseline + sample.offsets
    sums = BoostedRows(engine, loss, sample.y, np.ones(len(y)), raw).derivatives().sums
    hessians, gradients = to_host(sums).astype(np.float64).T
    if loss.refits_leaves:
        return np.c_[_ranks(y), gradients], weights
    if loss.n_outputs > 1:  # Their statistics share one weight for each row.
        return gradients, weights
    hessians = np.maximum(hessians, _LEAST_HESSIAN * hessians.mean())
    return gradients / hessians, weights / weights.max() * hessians[:, 0]
