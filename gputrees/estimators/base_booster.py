"""Fitting the two boosted estimators: their arguments checked, and their parameters as a job."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from gputrees.binning.bins import Binning
from gputrees.core.arithmetic import exact_sum
from gputrees.core.table import MAX_ROWS
from gputrees.engines.contract import BINS_ONLY, EXACT, MISSING_BIN, Engine
from gputrees.estimators import automatic, parameters
from gputrees.estimators.fitted_booster import FittedBooster
from gputrees.estimators.progress import progress
from gputrees.estimators.scoring import score_of_raw_predictions
from gputrees.model.boosting_job import BoostingJob, keeping_importances
from gputrees.model.fitted import Boosted, Fit
from gputrees.tables import InputTable, read_offsets, read_table
from gputrees.training.baselines import best_constant
from gputrees.training.feature_choice import FeatureChoice, Source
from gputrees.training.fixed_point import one_row_weight
from gputrees.training.function_loss import FunctionLoss
from gputrees.training.level_statistics import LevelStatistics
from gputrees.training.losses import CLASS_FUNCTION, FUNCTION, Loss, make_loss
from gputrees.training.rounds import BoostingPlan
from gputrees.training.samples import Sample
from gputrees.training.stopping import RoundReport, Stopping, hold_out

Run = Callable[[BoostingJob], Fit]
_HUGE = 2.0**1000
# The parameter that is part of each loss.
_LOSS_PARAMETERS = {"quantile": "alpha", "huber": "alpha", "tweedie": "power"}


class Problem(NamedTuple):
    """The arguments of `fit`, read and checked."""

    source: Source
    classes: np.ndarray | None
    loss: Loss
    seed: int
    training: Sample
    held: Sample | None = None  # of another table, or else set aside from this one
    callbacks: Sequence[Callable[[RoundReport], object]] = ()

    def setting_aside(self, engine: Engine, share: float) -> "Problem":
        """With no `held` rows, if there are too few."""
        groups = (self.training.y * (self.classes is not None)).astype(np.int64)
        is_held = hold_out(engine, self.seed, groups, share)
        if not is_held.any():
            return self
        training, held = self.training.where(~is_held), self.training.where(is_held)
        return self._replace(training=training, held=held)


class BaseBooster(FittedBooster):
    n_estimators: int | str
    loss: Any
    learning_rate: float | str
    l1_regularization: float
    l2_regularization: float | str
    subsample: float | str
    max_leaf_nodes: int | None
    min_samples_split: float
    min_weight_fraction_leaf: float
    min_impurity_decrease: float
    min_child_weight: float
    max_features_per_tree: float | str | None
    n_iter_no_change: int | None
    validation_fraction: float | str
    scoring: Any
    tol: float

    def _count_outputs(self, classes: np.ndarray | None) -> int:
        """The trees in a round."""
        raise NotImplementedError

    def _check_targets(self, sample: Sample, is_training: bool) -> None:
        """Refuse targets that the loss cannot take."""

    def _read_targets(
        self, y: Any, sample_weight: Any, n_rows: int, known: np.ndarray | None, name: str
    ) -> tuple[np.ndarray | None, np.ndarray, np.ndarray | None]:
        """The classes if any, the targets or class indices, and the weights.

        `known` are classes that are settled already, and `name` is what an error calls `y`.
        """
        raise NotImplementedError

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
        callbacks: Any = None,
    ) -> Self:
        """Boost on a table and its targets. A failed fit leaves the estimator as it was.

        The loss on `X_val` and `y_val` is recorded after each round. Without them,
        `n_iter_no_change` sets `validation_fraction` of the rows aside for that.

        Returns
        -------
        self
        """
        table = held_table = self._start_fit(X)
        problem = self._read_problem(table, y, sample_weight, offset, callbacks)

        def read_held(X_val: Any) -> InputTable:
            nonlocal held_table
            held_table = read_table(X_val, table.schema, estimator_name=type(self).__name__)
            return held_table

        validation = X_val, y_val, sample_weight_val, offset_val
        problem = self._with_validation(problem, read_held, *validation)

        def work(engine: Engine) -> Fit:
            return self._boost(engine, problem, partial(self._run_job, engine, table, held_table))

        return self._finish_fit(table, work)

    def _run_job(
        self, engine: Engine, table: InputTable, held_table: InputTable, job: BoostingJob
    ) -> Fit:
        with progress(self.verbose, job.n_rounds - job.first_round, "round") as report:
            return job.with_outcome(job.run(engine, table, held_table, report), engine.name)

    def _criterion(self, classes: np.ndarray | None) -> str:
        if callable(self.loss):
            return FUNCTION if classes is None else CLASS_FUNCTION
        return self.loss

    def _loss_parameters(self) -> dict[str, float]:
        return {
            name: float(getattr(self, name)) for name in ("alpha", "power") if name in vars(self)
        }

    def _read_problem(
        self, source: Source, y: Any, sample_weight: Any, offset: Any, callbacks: Any
    ) -> Problem:
        known = self._fit.classes if self._warm_fit() else None
        classes, y, weights = self._read_targets(y, sample_weight, source.n_rows, known, "y")
        n_outputs = self._count_outputs(classes)
        loss = make_loss(self._criterion(classes), n_outputs, **self._loss_parameters())
        if callable(self.loss):
            loss = FunctionLoss(self.loss, loss)
            is_stopping = self.n_iter_no_change is not None or self.n_estimators == "auto"
            if is_stopping and self.scoring is None:
                raise ValueError(
                    "A loss function gives no loss to stop by. Set scoring, or else give "
                    "n_estimators a number and leave out n_iter_no_change."
                )
        offsets = read_offsets(offset, source.n_rows, n_outputs, loss.link.largest_offset)
        training = Sample.of(y, weights, offsets)
        self._check_targets(training, is_training=True)
        if n_outputs * len(training.y) > MAX_ROWS:
            raise ValueError(
                f"Boosting takes at most {MAX_ROWS:,} rows × classes, and this fit has "
                f"{len(training.y):,} × {n_outputs:,}. Use fewer rows, or a forest."
            )
        callbacks = () if callbacks is None else callbacks
        if not isinstance(callbacks, list | tuple) or not all(map(callable, callbacks)):
            raise TypeError(f"callbacks must be a list of functions. Got {callbacks!r:.80}.")
        return Problem(source, classes, loss, self._seed(), training, None, tuple(callbacks))

    def _with_validation(
        self,
        problem: Problem,
        read: Callable[[Any], Any],
        X: Any,
        y: Any,
        weights: Any,
        offset: Any,
    ) -> Problem:
        if X is y is weights is offset is None:
            return problem
        if X is None or y is None:
            raise ValueError("Validation needs both X_val and y_val.")
        try:
            held = self._read_held(problem, read(X).n_rows, y, weights, offset)
        except ValueError as error:
            raise ValueError(f"In the validation data: {error}") from error
        return problem._replace(held=held)

    def _read_held(
        self, problem: Problem, n_rows: int, y: Any, sample_weight: Any, offset: Any
    ) -> Sample:
        if (offset is None) != (problem.training.offsets is None):
            raise ValueError("Give both offset and offset_val, or neither.")
        loss = problem.loss
        _, y, weights = self._read_targets(y, sample_weight, n_rows, problem.classes, "y_val")
        offsets = read_offsets(offset, n_rows, loss.n_outputs, loss.link.largest_offset)
        held = Sample.of(y, weights, offsets)
        self._check_targets(held, is_training=False)
        return held

    def _boost(self, engine: Engine, problem: Problem, run: Run) -> Fit:
        """Plan each job that the fit takes, and `run` it. `engine` touches no cell."""
        if self.n_estimators == "auto":
            return self._boost_automatically(engine, problem, run)
        if self.n_iter_no_change is not None and problem.held is None:
            problem = problem.setting_aside(
                engine, float(self._settled(problem).validation_fraction)
            )
            if problem.held is None:
                raise ValueError("There are too few rows to set any aside. Pass X_val and y_val.")
            try:
                self._check_targets(problem.training, is_training=True)
            except ValueError as error:
                message = f"Once rows are set aside to stop by: {error} Pass X_val and y_val."
                raise ValueError(message) from error
        n_rounds, patience = int(self.n_estimators), self.n_iter_no_change
        return run(self._settled(problem)._job(engine, problem, n_rounds, patience))

    def _boost_automatically(self, engine: Engine, problem: Problem, run: Run) -> Fit:
        first = self.n_estimators_ if self._warm_fit() else 0
        settled, patience = self._settled(problem), self.n_iter_no_change or automatic.PATIENCE
        trial = problem
        if problem.held is None:
            trial = problem.setting_aside(engine, float(settled.validation_fraction))
        if trial.held is None:
            return run(settled._job(engine, problem, first + automatic.ROUNDS_UNMEASURED, None))
        if problem.classes is not None and self.scoring is None:
            settled.tol = self.tol or automatic.LEAST_LOG_LOSS_FALL / len(trial.held.y)
        found = run(settled._job(engine, trial, first + automatic.MOST_ROUNDS, patience))
        if problem.held is not None:
            return found
        n_best = found.model.n_trees // found.n_outputs - first
        n_new = automatic.rounds_for_all(n_best, len(trial.training.y), len(problem.training.y))
        return run(settled._job(engine, problem._replace(callbacks=()), first + n_new, None))

    def _settled(self, problem: Problem) -> Self:
        """A copy with a value for each setting of "auto", but for `n_estimators`."""
        earlier = self._boosted if self._warm_fit() else None
        return self._copy_with(
            **automatic.filled_in(self.__dict__, len(problem.training.y), earlier)
        )

    def _job(
        self, engine: Engine, problem: Problem, n_rounds: int, patience: int | None
    ) -> BoostingJob:
        """For settled parameters."""
        source, classes, loss, seed, training, held, callbacks = problem
        schema, criterion = source.schema, self._criterion(classes)
        signs = self._signs(schema, loss.n_outputs == 1)
        y, weights = loss.absorbing(training.y, training.weights, training.offsets)
        targets = y[:, None] if classes is None else y.astype(np.int64)
        kept = training.rows if len(y) < source.n_rows else None
        choice = FeatureChoice(LevelStatistics(targets, weights, seed), kept, schema.n_columns)
        features, n_outputs = choice.features(source), loss.n_outputs
        foundation = self._foundation(n_rounds * n_outputs, n_outputs, criterion, schema, features)
        n_columns = parameters.count_features(self.max_features_per_tree, schema.n_columns)
        boosted = self._start_record(engine, problem)
        if self._warm_fit():
            foundation.model = keeping_importances(foundation.model, self._boosted, boosted)
        start = Fit(
            foundation.model,
            schema,
            foundation.features.for_prediction(),
            classes,
            n_outputs,
            criterion,
            parameters.count_features(self.max_features, n_columns),
            source.n_rows,
            seed,
            engine.name,
            boosted=boosted,
            signs=signs,
        )
        score = None
        if held is not None and self.scoring is not None:
            score = score_of_raw_predictions(self.scoring, self, start, held)
        plan = self._plan(problem, features.n_levels(schema), features.signs(signs), boosted)
        return BoostingJob(
            plan,
            Binning(int(self.max_bins or MISSING_BIN), plan.rule.search == BINS_ONLY),
            features,
            choice.folds(features, source.n_rows),
            foundation,
            start,
            n_rounds,
            training.in_shares(),
            None if held is None else held.in_shares(),
            Stopping(patience, float(self.tol), score, callbacks),
        )

    def _start_record(self, engine: Engine, problem: Problem) -> Boosted:
        """What the model will record, with the histories of only a warm start's rounds."""
        training, of_loss = problem.training.in_shares(), self._loss_parameters()
        if self._warm_fit():
            boosted, name = self._boosted, _LOSS_PARAMETERS.get(self._fit.criterion)
            if name and getattr(boosted, name) != of_loss[name]:
                raise ValueError(
                    f"A warm start must keep the model's {name}={getattr(boosted, name)}, but has "
                    f"{of_loss[name]}."
                )
        else:
            baseline = best_constant(engine, problem.loss, training)
            boosted = Boosted(baseline, 0.5, 1.0, 1.0, np.empty(0), None)
        return boosted._replace(
            alpha=of_loss.get("alpha", boosted.alpha),
            power=of_loss.get("power", boosted.power),
            learning_rate=float(self.learning_rate),
            total_weight=float(exact_sum(training.weights)[0]),
            is_automatic=boosted.is_automatic or self.n_estimators == "auto",
        )

    def _plan(
        self, problem: Problem, n_levels: np.ndarray, signs: np.ndarray | None, boosted: Boosted
    ) -> BoostingPlan:
        loss, seed, training = problem.loss, problem.seed, problem.training
        search, weights = BINS_ONLY if self.max_bins else EXACT, training.weights
        typical = boosted.baseline
        if training.offsets is not None:  # The baseline then says nothing of the targets' size.
            typical = loss.baseline(training.y, weights / weights.max())
        one_row = float(loss.row_hessian(typical) * (one_row_weight(weights) / weights.max()))
        n_features = parameters.count_features(self.max_features_per_tree, len(n_levels))
        subsample, l1 = float(self.subsample), min(float(self.l1_regularization) * one_row, _HUGE)
        rule = self._rule(search, len(weights), n_features, seed, self.min_samples_split)
        return BoostingPlan(
            rule._replace(boosting=True, signs=signs, has_l1=l1 > 0),
            loss,
            seed,
            # The baseline is the best single leaf already.
            learning_rate=0.0 if self.max_depth == 0 else boosted.learning_rate,
            l2=float(self.l2_regularization) * one_row * loss.takes_l2,
            subsample=subsample,
            n_levels=n_levels,
            l1=l1,
            max_leaves=parameters.count_leaves(self.max_leaf_nodes, len(weights)),
            min_hessian=min(float(self.min_child_weight) * one_row, _HUGE),
            min_leaf_share=float(self.min_weight_fraction_leaf),
            min_gain=min(
                float(self.min_impurity_decrease) * subsample * boosted.total_weight, _HUGE
            ),
        )
