"""Fits a boosted model: reads its data, sets rows aside, and runs one job, or two under "auto"."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gputrees.binning.bins import Binning
from gputrees.core.arithmetic import exact_sum
from gputrees.core.memory import explaining
from gputrees.core.table import MAX_ROWS
from gputrees.display.progress import progress
from gputrees.engines.contract import MISSING_BIN, Engine
from gputrees.fitting import automatic, warm_start
from gputrees.fitting.boosting_job import BoostingJob, plan_rounds
from gputrees.fitting.executors import BoostingExecutor
from gputrees.fitting.settings import BoosterSettings, count_features
from gputrees.fitting.targets import check_for_loss, read_booster_outputs, read_constraints
from gputrees.model.fitted import Boosted, Fit
from gputrees.tables import read_offsets
from gputrees.training.baselines import best_constant
from gputrees.training.feature_choice import FeatureChoice, Source
from gputrees.training.function_loss import FunctionLoss
from gputrees.training.level_statistics import LevelStatistics
from gputrees.training.losses import CLASS_FUNCTION, FUNCTION, Loss, make_loss
from gputrees.training.memory import least_bytes, refuse_shape, smaller_job
from gputrees.training.samples import Sample
from gputrees.training.stopping import RoundReport, Stopping, hold_out

# For each row and output, beyond `least_bytes`: the offsets and their copies, and the arrays that a
# loss function is given and returns.
_OFFSET_BYTES, _FUNCTION_BYTES = 32, 64


class _Problem(NamedTuple):
    """The arguments of `fit`, read and checked."""

    table: Source
    classes: np.ndarray | None
    criterion: str
    loss: Loss
    training: Sample
    held: Sample | None  # the rows to validate on
    held_table: Any  # the table that has those, which is `table` if they were set aside
    callbacks: Sequence[Callable[[RoundReport], object]]


def fit_booster(
    settings: BoosterSettings, table: Source, executor: BoostingExecutor, **data: Any
) -> Fit:
    """Boost on a table. `data` holds the other arguments of the estimator's `fit`."""
    problem = _read_problem(settings, table, executor, **data)
    if settings.n_estimators is None:
        return _boost_automatically(settings.for_rows(len(problem.training.y)), problem, executor)
    if settings.n_iter_no_change and problem.held is None:
        problem = _setting_aside(settings, problem, executor.engine)
        if problem.held is None:
            raise ValueError("There are too few rows to set any aside. Pass X_val and y_val.")
    n_rounds, patience = settings.n_estimators, settings.n_iter_no_change
    return _boost(settings.for_rows(len(problem.training.y)), problem, executor, n_rounds, patience)


def _boost_automatically(
    settings: BoosterSettings, problem: _Problem, executor: BoostingExecutor
) -> Fit:
    """Find the number of rounds on validation rows. If those were set aside, refit on all."""
    first = settings.earlier.n_rounds if settings.earlier else 0
    trial = problem if problem.held else _setting_aside(settings, problem, executor.engine)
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


def _setting_aside(settings: BoosterSettings, problem: _Problem, engine: Engine) -> _Problem:
    """Move a share of the training rows to `held`, unless there are too few."""
    strata = (problem.training.y * settings.is_classifier).astype(np.int64)
    is_held = hold_out(engine, settings.seed, strata, settings.validation_fraction)
    if not is_held.any():
        return problem
    training, held = problem.training.where(~is_held), problem.training.where(is_held)
    try:
        check_for_loss(settings.loss, training)
    except ValueError as error:
        message = f"Once rows are set aside to stop by: {error} Pass X_val and y_val."
        raise ValueError(message) from error
    return problem._replace(training=training, held=held)


def _read_problem(
    settings: BoosterSettings,
    table: Source,
    executor: BoostingExecutor,
    y: Any,
    sample_weight: Any,
    offset: Any,
    callbacks: Any,
    **validation: Any,
) -> _Problem:
    n_rows, known = table.n_rows, settings.earlier.classes if settings.earlier else None
    classes, y, weights, _ = read_booster_outputs(settings, y, sample_weight, n_rows, known, "y")
    n_outputs = 1 if classes is None or len(classes) == 2 else len(classes)
    n_kept = n_rows if weights is None else int(np.count_nonzero(weights))
    if n_outputs * n_kept > MAX_ROWS:
        raise ValueError(
            f"Boosting takes at most {MAX_ROWS:,} rows × classes, and this fit has "
            f"{n_kept:,} × {n_outputs:,}. Use fewer rows, or a forest."
        )
    if more := _OFFSET_BYTES * (offset is not None) + _FUNCTION_BYTES * callable(settings.loss):
        refuse_shape(lambda: executor.engine, n_kept, None, n_outputs, more * n_kept * n_outputs)
    criterion, loss = _make_loss(settings, n_outputs)
    offsets = read_offsets(offset, n_rows, n_outputs, loss.link.largest_offset)
    check_for_loss(settings.loss, training := Sample.of(y, weights, offsets))
    callbacks = () if callbacks is None else callbacks
    if not isinstance(callbacks, list | tuple) or not all(map(callable, callbacks)):
        raise TypeError(f"callbacks must be a list of functions. Got {callbacks!r:.80}.")
    problem = _Problem(table, classes, criterion, loss, training, None, table, tuple(callbacks))
    if all(value is None for value in validation.values()):
        return problem
    return _with_validation(settings, problem, executor, **validation)


def _make_loss(settings: BoosterSettings, n_outputs: int) -> tuple[str, Loss]:
    """The name that the model records for its loss, and the loss itself."""
    if not callable(settings.loss):
        return settings.loss, make_loss(settings.loss, n_outputs, settings.alpha, settings.power)
    if (settings.n_iter_no_change or settings.n_estimators is None) and settings.scoring is None:
        raise ValueError(
            "A loss function gives no loss to stop by. Set scoring, or else give "
            "n_estimators a number and leave out n_iter_no_change."
        )
    name = CLASS_FUNCTION if settings.is_classifier else FUNCTION
    return name, FunctionLoss(settings.loss, make_loss(name, n_outputs))


def _with_validation(
    settings: BoosterSettings,
    problem: _Problem,
    executor: BoostingExecutor,
    X_val: Any,
    y_val: Any,
    sample_weight_val: Any,
    offset_val: Any,
) -> _Problem:
    if X_val is None or y_val is None:
        raise ValueError("Validation needs both X_val and y_val.")
    try:
        table, loss = executor.open_validation(X_val, problem.table.schema), problem.loss
        if (offset_val is None) != (problem.training.offsets is None):
            raise ValueError("Give both offset and offset_val, or neither.")
        _, y, weights, _ = read_booster_outputs(
            settings, y_val, sample_weight_val, table.n_rows, problem.classes, "y_val"
        )
        offsets = read_offsets(offset_val, table.n_rows, loss.n_outputs, loss.link.largest_offset)
        check_for_loss(settings.loss, held := Sample.of(y, weights, offsets), "y_val")
    except ValueError as error:
        raise ValueError(f"In the validation data: {error}") from error
    return problem._replace(held=held, held_table=table)


def _first_record(settings: BoosterSettings, problem: _Problem, engine: Engine) -> Boosted:
    """What the model records of boosting before any new round. It has a warm start's histories."""
    training, loss = problem.training.in_shares(), problem.loss
    if not (boosted := settings.earlier and settings.earlier.boosted):
        needed = least_bytes(len(training.y), 0, loss.n_outputs)
        with explaining(engine, "The baseline", needed, smaller_job(engine, loss.n_outputs)):
            boosted = Boosted(best_constant(engine, loss, training), 0, 0, 0, np.empty(0), None)
    return boosted._replace(
        alpha=settings.alpha,
        power=settings.power,
        learning_rate=float(settings.learning_rate),
        total_weight=float(exact_sum(training.weights)[0]),
        is_automatic=boosted.is_automatic or settings.n_estimators is None,
    )


def _boost(
    settings: BoosterSettings,
    problem: _Problem,
    executor: BoostingExecutor,
    n_rounds: int,
    patience: int | None = None,
) -> Fit:
    """Plan and run one job, which ends with `n_rounds` at most."""
    table, classes, criterion, loss, training, held, held_table, callbacks = problem
    schema, n_outputs, earlier = table.schema, loss.n_outputs, settings.earlier
    signs = read_constraints(settings, schema, n_outputs == 1)
    boosted = _first_record(settings, problem, executor.engine)
    if earlier:
        warm_start.check(earlier, n_rounds * n_outputs, n_outputs, criterion, signs)
        earlier = warm_start.restated(earlier, boosted)

    y, weights = loss.absorbing(training.y, training.weights, training.offsets)
    targets = y[:, None] if classes is None else y.astype(np.int64)
    kept = training.rows if len(y) < table.n_rows else None
    choice = FeatureChoice(LevelStatistics(targets, weights, settings.seed), kept, schema.n_columns)
    features = choice.features(table)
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
    score = partial(settings.scoring, so_far, held) if held and settings.scoring else None
    job = BoostingJob(
        plan_rounds(
            settings, loss, training, features.n_levels(schema), features.signs(signs), boosted
        ),
        Binning(settings.max_bins or MISSING_BIN, bins_only=bool(settings.max_bins)),
        features,
        choice.folds(features, table.n_rows),
        foundation,
        boosted,
        range(so_far.n_rounds, n_rounds),
        training.in_shares(),
        held and held.in_shares(),
        Stopping(patience, settings.tol, score, callbacks),
    )
    with progress(settings.verbose, len(job.new_rounds), "round") as report:
        outcome, device = executor.boost(job, table, held_table, report)
    losses = np.concatenate([boosted.loss_history[: so_far.n_rounds], outcome.losses])
    boosted = boosted._replace(
        loss_history=_without_rounding_rises(losses),
        validation_history=outcome.validation_losses,
        validation_scores=outcome.validation_scores,
    )
    model = foundation.with_trees(outcome.trees)
    return replace(so_far, model=model, device=device, boosted=boosted)


def _without_rounding_rises(losses: np.ndarray) -> np.ndarray:
    """A loss that has converged wobbles in its last bits. That is not a rise."""
    losses, noise = losses.copy(), 2.0**-96 * losses[0]
    for at in range(1, len(losses)):
        if 0 < losses[at] - losses[at - 1] <= 2.0**-36 * losses[at - 1] + noise:
            losses[at] = losses[at - 1]
    return losses
