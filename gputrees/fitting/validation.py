"""Sets rows aside for a booster to stop by. A group, or a row and its copies, goes as a whole."""

import math

import numpy as np

from gputrees.core import hashing
from gputrees.core.arrays import arange, lookup, spread, to_host
from gputrees.engines.contract import Engine
from gputrees.fitting.booster_data import Problem
from gputrees.fitting.settings import BoosterSettings
from gputrees.fitting.targets import check_for_loss
from gputrees.training.copies import find_copies
from gputrees.training.queries import can_be_ranked


def hold_out(engine: Engine, seed: int, strata: np.ndarray, share: float) -> np.ndarray:
    """Draw this share of the items of each stratum, but never the last one of a stratum."""
    xp, sizes = engine.xp, np.bincount(strata)
    n_held = np.minimum(np.ceil(sizes * share), sizes - 1).clip(0).astype(np.int64)
    narrow = engine.asarray(strata.astype(np.uint16))  # NumPy sorts these by radix.
    order = xp.argsort(hashing.row_lots(seed, arange(narrow, len(strata))), stable=True)
    order = lookup(order, xp.argsort(lookup(narrow, order), stable=True))
    _, firsts = spread(engine.asarray(np.cumsum(sizes) - sizes), engine.asarray(n_held))
    is_held = np.zeros(len(strata), bool)
    is_held[to_host(lookup(order, firsts))] = True
    return is_held


def _at_random(
    settings: BoosterSettings, classes: np.ndarray, groups: np.ndarray | None, engine: Engine
) -> np.ndarray:
    """Draw a share of the rows or groups of each class. A group counts for its rarest class."""
    strata, share = classes.astype(np.int64), settings.validation_fraction
    if groups is None:
        return hold_out(engine, settings.seed, strata, share)
    by_size = np.argsort(np.bincount(strata), kind="stable")
    rarest = np.full(groups.max() + 1, len(by_size))
    np.minimum.at(rarest, groups, np.argsort(by_size)[strata])
    return hold_out(engine, settings.seed, by_size[rarest], share)[groups]


def _last(n_rows: int, groups: np.ndarray | None, share: float) -> np.ndarray:
    """Mark the final rows, or else the groups that begin last, until they make up this share."""
    groups = np.arange(n_rows) if groups is None else groups
    n_kept = np.cumsum(np.bincount(groups)).searchsorted(
        n_rows - math.ceil(n_rows * share), "right"
    )
    return groups >= max(int(n_kept), 1)


def setting_aside(settings: BoosterSettings, problem: Problem, engine: Engine) -> Problem:
    """Move a share of the training rows to `held`, unless there are too few."""
    table, (rows, y, *_), groups = problem.table, problem.training, problem.training_groups
    if groups is None:
        groups = find_copies(table, rows if len(rows) < table.n_rows else None, y, engine)
    # A query of equally relevant rows measures nothing, so such queries are drawn separately.
    classes = can_be_ranked(problem.training) if settings.is_ranker else y * settings.is_classifier
    if settings.validation_rows == "last":
        is_held = _last(len(y), groups, settings.validation_fraction)
    else:
        is_held = _at_random(settings, classes, groups, engine)
    if not (is_held & classes if settings.is_ranker else is_held).any():
        return problem
    training, held = problem.training.where(~is_held), problem.training.where(is_held)
    try:
        check_for_loss(settings, training)
    except ValueError as error:
        message = f"Once rows are set aside to stop by: {error} Pass X_val and y_val."
        raise ValueError(message) from error
    return problem._replace(training=training, held=held)
