"""Fits a forest, or a single tree, which is a forest of one with no bootstrap."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from gputrees.binning.bins import Binning
from gputrees.core.memory import require
from gputrees.display.progress import progress
from gputrees.engines.contract import (
    BINNED,
    ENTROPY,
    ERRORS,
    EXACT,
    MISSING_BIN,
    POISSON,
    RANDOM,
    SQUARES,
    Engine,
)
from gputrees.fitting import out_of_bag, warm_start
from gputrees.fitting.bags import plan_bags
from gputrees.fitting.calibration import calibrate
from gputrees.fitting.executors import ForestExecutor
from gputrees.fitting.features import choose_features
from gputrees.fitting.forest_job import ForestJob
from gputrees.fitting.settings import ForestSettings, count_features
from gputrees.fitting.targets import read_constraints, read_forest_outputs
from gputrees.model.fitted import Bagged, Fit
from gputrees.model.kept_targets import KeptTargets
from gputrees.model.summaries import Summary
from gputrees.model.used_levels import without_unused_levels
from gputrees.model.weakest_links import pruning_path
from gputrees.tables import InputTable
from gputrees.tables.column_groups import Source
from gputrees.tables.features import unhidden
from gputrees.training.bagging import ForestPlan
from gputrees.training.copies import find_copies
from gputrees.training.loads import whole_grower

_CRITERIA = {
    "entropy": ENTROPY,
    "log_loss": ENTROPY,
    "classification_error": ERRORS,
    "poisson": POISSON,
}


def fit_forest(
    settings: ForestSettings, table: Source, executor: ForestExecutor, y: Any, sample_weight: Any
) -> Fit:
    """Grow the trees, and then score their bags and keep their targets if the settings say so."""
    settings = warm_start.for_table(settings, table.schema)
    job, fit = plan_forest(settings, table, y, sample_weight, executor.engine)
    if settings.oob_score:
        out_of_bag.check(job, table, executor)
    kept = _kept_so_far(settings, table.n_rows)
    keeps_more = settings.keep_targets and job.new_trees
    calibration = calibrate(settings, job, table, executor) if keeps_more else None
    if job.new_trees:
        with progress(settings.verbose, len(job.new_trees), "tree") as report:
            trees, device = executor.grow(job, table, report)
        fit = replace(fit, model=job.foundation.with_trees(trees), device=device)
    trees, bagged = fit.model.on_host(), Bagged(job.plan.sampling)
    if settings.oob_score:
        means = executor.out_of_bag(
            job._replace(folds=unhidden(job.folds)), table, trees, settings.mode
        )
        bagged = out_of_bag.scored(fit, job.plan, means, settings.oob_score)
    if keeps_more:
        leaves = executor.leaves(job, table, trees.between(job.new_trees.start, trees.n_trees))
        new = KeptTargets.of(job.plan.y, job.weights, leaves[job.plan.sampling.kept])
        kept = (new if kept is None else kept.extended(new))._replace(calibration=calibration)
    warm_start.warn_if_idle(settings.earlier, fit, settings.n_estimators)
    return without_unused_levels(replace(fit, bagged=bagged._replace(kept_targets=kept)))


def plan_forest(
    settings: ForestSettings, table: Source, y: Any, sample_weight: Any, engine: Engine
) -> tuple[ForestJob, Fit]:
    """Check the data, and decide all but the trees. The record has only a warm start's so far."""
    schema, n_rows, earlier, seed = table.schema, table.n_rows, settings.earlier, settings.seed
    classes, y, weights, label_columns = read_forest_outputs(settings, y, sample_weight, n_rows)
    n_outputs = y.shape[1] if classes is None else len(classes)
    has_one_output = n_outputs <= 1 + (classes is not None) and not label_columns
    signs = read_constraints(settings, schema, has_one_output)
    # Friedman's improvement is the fall in squared error.
    criterion = "squared_error" if settings.criterion == "friedman_mse" else settings.criterion
    if earlier:
        warm_start.check(earlier, settings.n_estimators, n_outputs, criterion, signs)

    kept_rows = None
    if weights is not None and not weights.all():
        kept_rows = np.flatnonzero(weights)
        y, weights = y[kept_rows], weights[kept_rows]
    copies = cache(partial(find_copies, table, kept_rows, y, engine))
    features, folds = choose_features(
        table, kept_rows, y, lambda: (y, weights), seed, engine, signs=signs, copies=copies
    )
    search = RANDOM if settings.splitter == "random" else BINNED if settings.max_bins else EXACT
    drawing = settings.for_calendar(len(features), len(features.calendar))
    rule = drawing.rule(search, len(y), len(features))
    sampling, draw_weights = plan_bags(settings, y, weights, kept_rows)
    if settings.oob_score or settings.keep_targets:
        sampling = sampling._replace(copies=copies())
    plan = ForestPlan(
        rule._replace(criterion=_CRITERIA.get(criterion, SQUARES), signs=features.signs(signs)),
        sampling,
        y,
        draw_weights,
        features.n_levels(schema),
        min_leaf_share=settings.min_weight_fraction_leaf,
        min_decrease=settings.min_impurity_decrease,
        balance_each_bag=settings.class_weight == "balanced_subsample",
        max_leaves=settings.max_leaves(len(y)),
        ccp_alpha=settings.ccp_alpha,
    )
    foundation = warm_start.Foundation(earlier, schema, features)
    binning = Binning(settings.max_bins or MISSING_BIN, False)
    new_trees = range(foundation.trees.n_trees, settings.n_estimators)
    job = ForestJob(plan, binning, features, folds, foundation, new_trees, n_outputs, weights)
    return job, Fit(
        foundation.with_trees(None),
        schema,
        foundation.features.for_prediction(),
        classes,
        n_outputs,
        criterion,
        count_features(settings.max_features, schema.n_columns),
        n_rows,
        seed,
        earlier.device if earlier else "cpu",
        label_columns=label_columns,
        signs=earlier.signs if earlier and not new_trees else signs,
    )


def _kept_so_far(settings: ForestSettings, n_rows: int) -> KeptTargets | None:
    """The targets that a warm start's trees kept. Refuses a fit that could not keep them all."""
    if not settings.keep_targets:
        return None
    what = f"Keeping the leaves of {n_rows:,} rows in {settings.n_estimators:,} trees"
    needed = 8 * n_rows * settings.n_estimators  # twice the leaves, as they are copied once
    require(what, needed, "Use fewer trees or rows, or set keep_targets=False.")
    if not (settings.earlier and settings.earlier.bagged):
        return None
    if settings.earlier.bagged.kept_targets is None:
        raise ValueError(
            "The trees so far have kept no targets, so a warm start cannot set "
            "keep_targets=True. Fit with warm_start=False."
        )
    return settings.earlier.bagged.kept_targets


def find_pruning_path(
    settings: ForestSettings,
    table: InputTable,
    executor: ForestExecutor,
    y: Any,
    sample_weight: Any,
) -> tuple[np.ndarray, np.ndarray]:
    """Find each alpha at which a single tree loses a branch, and its leaves' impurity then."""
    job, fit = plan_forest(
        replace(settings, ccp_alpha=0.0), table, y, sample_weight, executor.engine
    )
    engine, decreases = executor.engine, list[np.ndarray]()
    grower = whole_grower(engine, job.features.table(table, job.folds), job.binning, job.plan)
    # These are the very numbers that a fit compares with `ccp_alpha`, so that each alpha cuts.
    tree = grower.grow_batch(engine, 0, 1, lambda: None, decreases.append)
    return pruning_path(Summary(fit, job.foundation.with_trees(tree).on_host()), decreases[-1])
