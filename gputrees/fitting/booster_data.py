"""Reads and checks what a booster's `fit` is given beside its table."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gputrees.core.table import MAX_ROWS
from gputrees.fitting.executors import BoostingExecutor
from gputrees.fitting.settings import BoosterSettings
from gputrees.fitting.targets import check_for_loss, read_booster_outputs
from gputrees.model.offsets import check_offset, checked_offsets, find_offset_column
from gputrees.tables import read_offsets, read_weights
from gputrees.tables.column_groups import Source
from gputrees.tables.targets import read_groups, read_queries
from gputrees.training.copies import renumbered
from gputrees.training.function_loss import FunctionLoss
from gputrees.training.losses import CLASS_FUNCTION, FUNCTION, Loss, make_loss
from gputrees.training.memory import refuse_shape
from gputrees.training.samples import Sample
from gputrees.training.stopping import RoundReport

# For each row and output, beyond `least_bytes`: the offsets and their copies, the arrays that a
# loss function is given and returns, and a ranker's queries with the sums of their pairs.
_OFFSET_BYTES, _FUNCTION_BYTES, _RANKER_BYTES = 32, 64, 96


class Problem(NamedTuple):
    """The arguments of `fit`, read and checked."""

    table: Source
    classes: np.ndarray | None
    criterion: str
    loss: Loss
    training: Sample
    held: Sample | None  # the rows to validate on
    held_table: Any  # the table that has those, which is `table` if they were set aside
    held_weights: np.ndarray | None  # of that table's rows, without the classes' weights
    callbacks: Sequence[Callable[[RoundReport], object]]
    offset_column: int | None

    @property
    def training_groups(self) -> np.ndarray | None:
        """The groups of the training rows, which count from 0 in order of first appearance."""
        return None if self.training.groups is None else renumbered(self.training.groups)


def read_problem(
    settings: BoosterSettings,
    table: Source,
    executor: BoostingExecutor,
    y: Any,
    sample_weight: Any,
    offset: Any,
    callbacks: Any,
    groups: Any = None,
    **validation: Any,
) -> Problem:
    n_rows, known = table.n_rows, settings.earlier.classes if settings.earlier else None
    given = read_weights(sample_weight, n_rows)
    classes, y, weights, _ = read_booster_outputs(settings, y, given, n_rows, known, "y")
    n_outputs = 1 if classes is None or len(classes) == 2 else len(classes)
    n_kept = n_rows if weights is None else int(np.count_nonzero(weights))
    if n_outputs * n_kept > MAX_ROWS:
        raise ValueError(
            f"Boosting takes at most {MAX_ROWS:,} rows × classes, and this fit has "
            f"{n_kept:,} × {n_outputs:,}. Use fewer rows, or a forest."
        )
    more = _OFFSET_BYTES * (offset is not None) + _FUNCTION_BYTES * callable(settings.loss)
    if more := more + _RANKER_BYTES * settings.is_ranker:
        refuse_shape(lambda: executor.engine, n_kept, None, n_outputs, more * n_kept * n_outputs)
    criterion, loss = _make_loss(settings, n_outputs)
    column = None
    if settings.offset_column is not None:
        column = find_offset_column(settings.offset_column, table.schema)
        if n_outputs > 1:
            raise ValueError(
                "offset_column serves one target or two classes. For more, pass offset."
            )
    offsets = _read_offsets(table, executor, loss, offset, column)
    if settings.earlier:
        check_offset(settings.earlier, offset)
    if settings.is_ranker:
        groups = read_queries(groups, y)
    elif groups is not None:
        groups = read_groups(groups, n_rows)
    check_for_loss(settings, training := Sample.of(y, weights, offsets, groups))
    callbacks = () if callbacks is None else callbacks
    if not isinstance(callbacks, list | tuple) or not all(map(callable, callbacks)):
        raise TypeError(f"callbacks must be a list of functions. Got {callbacks!r:.80}.")
    problem = Problem(
        table, classes, criterion, loss, training, None, table, given, tuple(callbacks), column
    )
    if all(value is None for value in validation.values()):
        return problem
    return _with_validation(settings, problem, executor, **validation)


def _read_offsets(
    table: Any, executor: BoostingExecutor, loss: Loss, offset: Any, column: int | None
) -> np.ndarray | None:
    limit = loss.link.largest_offset
    if column is None:
        return read_offsets(offset, table.n_rows, loss.n_outputs, limit)
    if offset is not None:
        raise ValueError("offset_column takes the place of offset and offset_val. Give only one.")
    return checked_offsets(executor.read_column(table, column), table.schema.title(column), limit)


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
    problem: Problem,
    executor: BoostingExecutor,
    X_val: Any,
    y_val: Any,
    sample_weight_val: Any,
    offset_val: Any,
    groups_val: Any = None,
) -> Problem:
    if X_val is None or y_val is None:
        raise ValueError("Validation needs both X_val and y_val.")
    try:
        table, loss = executor.open_validation(X_val, problem.table.schema), problem.loss
        offsets = _read_offsets(table, executor, loss, offset_val, problem.offset_column)
        if (offsets is None) != (problem.training.offsets is None):
            raise ValueError("Give both offset and offset_val, or neither.")
        given, n_rows = read_weights(sample_weight_val, table.n_rows), table.n_rows
        _, y, weights, _ = read_booster_outputs(
            settings, y_val, given, n_rows, problem.classes, "y_val"
        )
        groups = read_queries(groups_val, y, "_val") if settings.is_ranker else None
        # A class of no weight adds nothing to the loss, but a scorer still sees its rows.
        held = Sample.of(y, given, offsets, groups)
        held = held if weights is None else held._replace(weights=weights[held.rows])
        check_for_loss(settings, held, "y_val")
    except ValueError as error:
        raise ValueError(f"In the validation data: {error}") from error
    return problem._replace(held=held, held_table=table, held_weights=given)
