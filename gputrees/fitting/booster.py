"""Fits a boosted model: one job of rounds, or two under `n_estimators="auto"`."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gputrees.binning.bins import Binning
from gputrees.core.arithmetic import exact_sum
from gputrees.core.memory import explaining
from gputrees.display.progress import progress
from gputrees.display.wording import stopping_measure
from gputrees.engines.contract import MISSING_BIN, Engine
from gputrees.fitting import automatic, several, warm_start
from gputrees.fitting.booster_data import Problem, read_problem
from gputrees.fitting.boosting_job import BoostingJob, plan_rounds
from gputrees.fitting.executors import BoostingExecutor
from gputrees.fitting.features import boosting_targets, choose_features
from gputrees.fitting.interactions import constrained
from gputrees.fitting.settings import BoosterSettings, count_features
from gputrees.fitting.targets import read_constraints
from gputrees.fitting.validation import setting_aside
from gputrees.model.fitted import Boosted, Fit
from gputrees.model.used_levels import without_unused_levels
from gputrees.tables.column_groups import Source
from gputrees.training.baselines import best_constant, hessian_scale
from gputrees.training.memory import least_bytes, smaller_job
from gputrees.training.stopping import Stopping


def fit_booster(
    settings: BoosterSettings, table: Source, executor: BoostingExecutor, **data: Any
) -> Fit:
    """Boost on a table. `data` holds the other arguments of the estimator's `fit`."""
    settings = warm_start.for_table(settings, table.schema)
    boost = _boost_rounds if settings.n_estimators is not None else _boost_automatically
    parts = [
        boost(own, read_problem(own, table, executor, **arguments), executor)
        for own, arguments in several.parts_of(settings, table.n_rows, data)
    ]
    fit = several.joined(parts, settings.quantiles)
    warm_start.warn_if_idle(settings.earlier, fit, settings.n_estimators)
    return without_unused_levels(fit)


def _boost_rounds(settings: BoosterSettings, problem: Problem, executor: BoostingExecutor) -> Fit:
    """Boost up to `n_estimators`, and stop early if the settings say so."""
    assert settings.n_estimators is not None
    if settings.n_iter_no_change and problem.held is None:
        problem = setting_aside(settings, problem, executor.engine)
        if problem.held is None:
            what = "rows" if problem.training.groups is None else "groups"
            raise ValueError(f"There are too few {what} to set any aside. Pass X_val and y_val.")
    n_rounds, patience = settings.n_estimators, settings.n_iter_no_change
    return _boost(settings.for_rows(len(problem.training.y)), problem, executor, n_rounds, patience)


def _boost_automatically(
    settings: BoosterSettings, problem: Problem, executor: BoostingExecutor
) -> Fit:
    """Find the number of rounds on validation rows. If those were set aside, refit on all."""
    settings = settings.for_rows(len(problem.training.y))
    first = settings.earlier.n_rounds if settings.earlier else 0
    trial = problem if problem.held else setting_aside(settings, problem, executor.engine)
    if trial.held is None:
        return _boost(settings, problem, executor, first + automatic.ROUNDS_UNMEASURED)
    if settings.is_classifier and settings.scoring is None and not settings.tol:
        settings = replace(settings, tol=automatic.LEAST_LOG_LOSS_FALL / len(trial.held.y))
    patience = settings.n_iter_no_change or automatic.PATIENCE
    found = _boost(settings, trial, executor, first + automatic.MOST_ROUNDS, patience)
    if problem.held:
        return found
    n_trained, n_rows = len(trial.training.y), len(problem.training.y)
    n_new = automatic.rounds_for_all(found.n_rounds - first, n_trained, n_rows)
    return _boost(settings, problem._replace(callbacks=()), executor, first + n_new)


def _first_record(settings: BoosterSettings, problem: Problem, engine: Engine) -> Boosted:
    """What the model records of boosting before any new round. It has a warm start's histories."""
    training, loss = problem.training.in_shares(), problem.loss
    if not (boosted := settings.earlier and settings.earlier.boosted):
        needed = least_bytes(len(training.y), 0, loss.n_outputs)
        with explaining(engine, "The baseline", needed, smaller_job(engine, loss.n_outputs)):
            boosted = Boosted(best_constant(engine, loss, training), 0, 0, 0, np.empty(0), None)
    scoring = settings.scoring.name if problem.held and settings.scoring else None
    if boosted.scoring not in (None, scoring):  # The scores so far are of another kind.
        boosted = boosted._replace(validation_scores=None)
    return boosted._replace(
        scoring=scoring,
        needs_offset=False,  # A scorer's predictions have their offsets already.
        offset_column=problem.offset_column,
        alpha=settings.alpha,
        power=settings.power,
        learning_rate=float(settings.learning_rate),
        total_weight=float(exact_sum(training.weights)[0]),
        is_automatic=boosted.is_automatic or settings.n_estimators is None,
    )


def _boost(
    settings: BoosterSettings,
    problem: Problem,
    executor: BoostingExecutor,
    n_rounds: int,
    patience: int | None = None,
) -> Fit:
    """Plan and run one job, which ends with `n_rounds` at most."""
    table, classes, criterion, loss, training, held, held_table, *_ = problem
    schema, n_outputs, earlier = table.schema, loss.n_outputs, settings.earlier
    signs = read_constraints(settings, schema, n_outputs == 1)
    boosted = _first_record(settings, problem, executor.engine)
    if earlier:
        warm_start.check(earlier, n_rounds * n_outputs, n_outputs, criterion, signs)
        earlier = warm_start.restated(earlier, boosted)

    features, folds = choose_features(
        table,
        training.rows if len(training.y) < table.n_rows else None,
        training.y if classes is None else training.y.astype(np.int64),
        partial(boosting_targets, executor.engine, loss, training, boosted.baseline),
        settings.seed,
        executor.engine,
        problem.training_groups,
        signs,
        problem.offset_column,
    )
    foundation = warm_start.Foundation(earlier, schema, features)
    n_columns = count_features(settings.max_features_per_tree, schema.n_columns)
    so_far = Fit(
        foundation.with_trees(None),
        schema,
        foundation.features.for_prediction(),
        classes,
        n_outputs,
        criterion,
        count_features(settings.max_features, n_columns),
        table.n_rows,
        settings.seed,
        executor.engine.name,
        boosted=boosted,
        signs=signs,
    )
    score = None
    if held and settings.scoring:
        score = partial(settings.scoring, so_far, held, problem.held_weights)
    n_levels, shares = features.n_levels(schema), training.in_shares()
    scale = hessian_scale(executor.engine, loss, shares, boosted.baseline)
    n_drawn = count_features(settings.max_features_per_tree, len(features))
    settings = settings.for_calendar(n_drawn, len(features.calendar))
    plan = plan_rounds(settings, loss, training, n_levels, features.signs(signs), boosted, scale)
    job = BoostingJob(
        constrained(plan, settings, schema, features.columns),
        Binning(settings.max_bins or MISSING_BIN, bins_only=bool(settings.max_bins)),
        features,
        folds,
        foundation,
        boosted,
        range(so_far.n_rounds, n_rounds),
        shares,
        held and held.in_shares(),
        Stopping(patience, settings.tol, score, problem.callbacks),
        is_last=settings.is_last_part and settings.n_estimators is not None,
    )
    # Under "auto", only callbacks hear of the figures of rows that were set aside.
    if held and held_table is table and (settings.n_estimators is not None or problem.callbacks):
        _check_unseen(job, table, executor)
    measure = f"validation {stopping_measure(so_far)[0]}"
    with progress(settings.verbose, len(job.new_rounds), "round", measure=measure) as report:
        outcome, device = executor.boost(job, table, held_table, report)
    losses = np.concatenate([boosted.loss_history[: so_far.n_rounds], outcome.losses])
    boosted = boosted._replace(
        loss_history=_without_rounding_rises(losses),
        validation_history=outcome.validation_losses,
        validation_scores=outcome.validation_scores,
        needs_offset=training.offsets is not None and problem.offset_column is None,
    )
    model = foundation.with_trees(outcome.trees)
    return replace(so_far, model=model, device=device, boosted=boosted)


def _check_unseen(job: BoostingJob, table: Source, executor: BoostingExecutor) -> None:
    """Refuse rows that were set aside, unless a warm start's trees were kept from them too."""
    trees, find_leaves = job.foundation.trees, partial(executor.leaves, job, table)
    if not trees.entry_values.any():  # One of several targets may have only empty rounds so far.
        return
    if not warm_start.grew_on(trees, table.n_rows, lambda _: job.training.rows, find_leaves):
        raise ValueError(
            "The model's earlier rounds may have trained on the rows that this warm start would "
            "set aside, so their loss would flatter it. Pass X_val and y_val, with rows that the "
            "model has not seen. Only a fit that set rows aside can go on without them, given the "
            "same X, y, weights and random_state, in the same order."
        )


def _without_rounding_rises(losses: np.ndarray) -> np.ndarray:
    """A loss that has converged wobbles in its last bits. That is not a rise."""
    losses, noise = losses.copy(), 2.0**-96 * losses[0]
    for at in range(1, len(losses)):
        if 0 < losses[at] - losses[at - 1] <= 2.0**-36 * losses[at - 1] + noise:
            losses[at] = losses[at - 1]
    return losses
