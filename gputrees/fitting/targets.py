"""Reads `y` and the weights, and refuses those that the estimator's settings cannot take."""

from typing import Any, NamedTuple

import numpy as np

from gputrees.core.memory import require
from gputrees.core.table import MAX_CLASSES
from gputrees.fitting.labels import class_weight_by_column, match_labels, weigh_classes
from gputrees.fitting.settings import BoosterSettings, ForestSettings, Settings
from gputrees.model.fitted import Fit
from gputrees.model.label_columns import LabelColumns
from gputrees.tables import (
    Schema,
    read_label_columns,
    read_labels,
    read_values,
    read_weights,
)
from gputrees.tables.signs import check_orders, read_signs
from gputrees.training.queries import can_be_ranked
from gputrees.training.samples import Sample


class Outputs(NamedTuple):
    """What a model is to predict, for all the rows of a table."""

    classes: np.ndarray | None
    y: np.ndarray  # targets or indices in `classes`; for a forest, shaped as in `ForestPlan`
    weights: np.ndarray | None  # times those of the classes
    label_columns: LabelColumns | None = None


def read_known_labels(
    fit: Fit, y: Any, n_rows: int
) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each label column, give the model's classes, those of `y`, and each row's index."""
    assert fit.classes is not None
    known, found = fit.label_columns or [fit.classes], read_label_columns(y, n_rows)
    if len(found) != len(known):
        raise ValueError(
            f"The model has {len(known)} label column(s), but y has {len(found)}. "
            "Give the columns that it was fitted on."
        )
    return [(classes, *column) for classes, column in zip(known, found, strict=True)]


def needs_one_label_column(name: str, value: str, instead: str) -> ValueError:
    return ValueError(
        f'{name}="{value}" needs a single label column. Set {name}="{instead}", or fit one '
        "classifier for each column."
    )


def _read_label_columns(settings: ForestSettings, y: Any, weights: Any, n_rows: int) -> Outputs:
    if settings.earlier:
        found = [
            (known, match_labels(known, classes, "y")[labels])
            for known, classes, labels in read_known_labels(settings.earlier, y, n_rows)
        ]
    else:
        found = read_label_columns(y, n_rows)
    weights = read_weights(weights, n_rows)
    each = class_weight_by_column(settings.class_weight, len(found))
    for class_weight, (classes, labels) in zip(each, found, strict=True):
        weights = weigh_classes(class_weight, classes, labels, weights)
    if len(found) == 1:
        return Outputs(*found[0], weights)

    if settings.criterion == "classification_error":
        raise needs_one_label_column("criterion", "classification_error", "gini")
    if settings.voting == "hard":
        raise needs_one_label_column("voting", "hard", "soft")
    columns = LabelColumns(classes for classes, _ in found)
    n_classes = int(columns.sizes.sum())
    what = f"Training on {n_rows:,} rows with {n_classes:,} classes in several columns"
    require(what, 8 * n_rows * n_classes, "Fit one classifier for each column.")
    if n_classes > MAX_CLASSES:
        raise ValueError(f"y has {n_classes:,} outputs, and the limit is {MAX_CLASSES:,}.")
    y = np.stack([labels for _, labels in found], axis=1) + columns.starts
    return Outputs(columns.side_by_side(), y, weights, columns)


def read_forest_outputs(settings: ForestSettings, y: Any, weights: Any, n_rows: int) -> Outputs:
    if settings.is_classifier:
        return _read_label_columns(settings, y, weights, n_rows)
    y, weights = read_values(y, n_rows, True).reshape(n_rows, -1), read_weights(weights, n_rows)
    if y.shape[1] > MAX_CLASSES:
        raise ValueError(f"y has {y.shape[1]:,} outputs, and the limit is {MAX_CLASSES:,}.")
    if settings.criterion == "poisson":
        _refuse_negative(y.min(axis=1), np.arange(n_rows), "y", "criterion", "poisson")
        if not (y if weights is None else y[weights > 0]).any():
            raise ValueError('criterion="poisson" needs a positive target, but y is all zeros.')
    return Outputs(None, y, weights)


def read_booster_outputs(
    settings: Settings, y: Any, weights: Any, n_rows: int, known: np.ndarray | None, name: str
) -> Outputs:
    """Read one target or label column, which errors call `name`. `known` classes are kept."""
    if not settings.is_classifier:
        return Outputs(None, read_values(y, n_rows, False), read_weights(weights, n_rows))
    classes, labels = read_labels(y, n_rows)
    if known is not None:
        classes, labels = known, match_labels(known, classes, name)[labels]
    weights = weigh_classes(settings.class_weight, classes, labels, read_weights(weights, n_rows))
    if len(classes) < 2:
        raise ValueError("y holds only one class, and boosting needs two or more.")
    return Outputs(classes, labels, weights)


def _refuse_negative(y: np.ndarray, rows: np.ndarray, name: str, kind: str, value: str) -> None:
    if y.min() < 0:
        raise ValueError(
            f'{name} holds {y.min()} in row {rows[y.argmin()]}, but {kind}="{value}" takes no '
            f"negative target. Drop it, or use another {kind}."
        )


def check_for_loss(settings: BoosterSettings, sample: Sample, name: str = "y") -> None:
    """Refuse targets that a ranker or a log link cannot take. Those of "y" are trained on."""
    if settings.is_ranker and not can_be_ranked(sample).any():
        raise ValueError(
            f"No query in {name.replace('y', 'groups')} has two rows whose {name} differs, so "
            "there is nothing to rank. Give the rows that compete with each other the same group."
        )
    if (loss := settings.loss) not in ("poisson", "tweedie", "gamma"):
        return
    _refuse_negative(sample.y, sample.rows, name, "loss", loss)
    if loss == "gamma" and not sample.y.all():
        raise ValueError(
            f'{name} holds 0.0 in row {sample.rows[sample.y.argmin()]}, but loss="gamma" takes '
            'only positive targets. Drop it, or use "tweedie".'
        )
    if name == "y" and not sample.y.any():
        raise ValueError(f'loss="{loss}" needs a positive target, but y is all zeros.')


def read_constraints(settings: Settings, schema: Schema, has_one_output: bool) -> np.ndarray | None:
    """The sign that `monotonic_cst` gives each column, or None if it constrains none."""
    if settings.monotonic_cst is not None and not has_one_output:
        raise ValueError(
            "monotonic_cst needs one target or two classes, and y has more. Fit a model for "
            "each, or leave it out."
        )
    if (signs := read_signs(settings.monotonic_cst, schema)) is not None:
        check_orders(signs, schema)
    return signs
