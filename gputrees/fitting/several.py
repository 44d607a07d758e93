"""Boosts several targets, label columns or quantiles: one fit for each, joined into one model.

So each *part* has its own scale, its own statistics of categories and its own best round, and is
exactly the model that a fit of it alone would give. A part that stops early adds nothing in the
rounds after that.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gputrees.core.table import MAX_CLASSES
from gputrees.core.trees import Trees, join
from gputrees.fitting.labels import class_weight_by_column
from gputrees.fitting.settings import BoosterSettings
from gputrees.fitting.warm_start import Foundation
from gputrees.model.fitted import Boosted, Fit
from gputrees.model.label_columns import LabelColumns
from gputrees.model.outputs import empty_round, raw_spans
from gputrees.model.prediction import Model
from gputrees.tables import read_label_columns, read_offsets, read_values
from gputrees.tables.targets import MAX_TARGET, count_target_columns

Part = tuple[BoosterSettings, dict[str, Any]]  # with the arguments of its `fit`


def _boosted(fit: Fit) -> Boosted:
    assert fit.boosted is not None
    return fit.boosted


def _columns(settings: BoosterSettings, y: Any, n_rows: int) -> list[np.ndarray]:
    if settings.is_ranker:
        raise ValueError("y has several columns, but a ranker takes one relevance for each row.")
    if settings.is_classifier:
        return [classes[labels] for classes, labels in read_label_columns(y, n_rows)]
    values = list(read_values(y, n_rows, True).reshape(n_rows, -1).T)
    if settings.quantiles and len(values) > 1:
        raise ValueError(
            f"Several values of alpha need one target, and y has {len(values)} columns. Fit one "
            "model for each."
        )
    return values * len(settings.quantiles or [None])


def _spans(settings: BoosterSettings, columns: list[np.ndarray]) -> list[slice]:
    """Find where each part's raw predictions lie among those of the whole model."""
    if not settings.is_classifier:
        return [slice(at, at + 1) for at in range(len(columns))]
    known = settings.earlier and settings.earlier.label_columns
    return raw_spans(known or LabelColumns(map(np.unique, columns)))


def _check_earlier(settings: BoosterSettings, n_parts: int) -> None:
    if not (earlier := settings.earlier):
        return
    n_before = earlier.n_label_columns if settings.is_classifier else earlier.n_outputs
    if (n_parts, settings.quantiles) != (n_before, earlier.quantiles):
        kept = (
            f"alpha={list(earlier.quantiles)}"
            if earlier.quantiles
            else f"{n_before} column(s) of y"
        )
        raise ValueError(f"A warm start must keep the model's {kept}.")


def parts_of(settings: BoosterSettings, n_rows: int, data: dict[str, Any]) -> list[Part]:
    """Divide a fit into fits that each have one target, label column or quantile."""
    if not settings.quantiles and count_target_columns(data["y"], n_rows) == 1:
        _check_earlier(settings, 1)
        (class_weight,) = class_weight_by_column(settings.class_weight, 1)
        return [(replace(settings, class_weight=class_weight), data)]
    columns = _columns(settings, data["y"], n_rows)
    _check_earlier(settings, len(columns))
    spans, divided = _spans(settings, columns), {"y": columns}
    if (n_outputs := spans[-1].stop) > MAX_CLASSES:
        raise ValueError(f"y has {n_outputs:,} outputs, and the limit is {MAX_CLASSES:,}.")
    n_rows_of = {"offset": n_rows}
    if data["X_val"] is not None and data["y_val"] is not None:
        n_rows_of["offset_val"] = len(data["y_val"])
        divided["y_val"] = _columns(settings, data["y_val"], n_rows_of["offset_val"])
        if len(divided["y_val"]) != len(columns):
            raise ValueError("y_val must have as many columns as y.")
    for name, size in n_rows_of.items():
        offsets = read_offsets(data[name], size, n_outputs, MAX_TARGET, len(spans) == n_outputs)
        if offsets is not None:
            divided[name] = [offsets[:, span] for span in spans]
    parts, weights = [], class_weight_by_column(settings.class_weight, len(columns))
    for at, span in enumerate(spans):
        alpha = settings.quantiles[at] if settings.quantiles else settings.alpha
        own = replace(
            settings,
            earlier=settings.earlier and _part_of(settings.earlier, at, span),
            class_weight=weights[at],
            alpha=alpha,
            is_last_part=at == len(spans) - 1,
        )
        parts.append((own, data | {name: each[at] for name, each in divided.items()}))
    return parts


def _rounds(fit: Fit, span: slice, first_output: int) -> Iterator[Trees]:
    """Yield each round's trees for these outputs, renumbered to start at `first_output`."""
    trees = fit.model.on_host()
    for start in range(0, trees.n_trees, fit.n_outputs):
        some = trees.between(start + span.start, start + span.stop)
        yield _shifted(some, first_output - span.start)


def _shifted(trees: Trees, by: int) -> Trees:
    return trees._replace(entry_columns=(trees.entry_columns.astype(int) + by).astype(np.uint16))


def _part_of(fit: Fit, at: int, span: slice) -> Fit:
    """Take one part back out of a joined model, for a warm start. It has the whole's histories."""
    boosted, rounds = _boosted(fit), list(_rounds(fit, span, 0))
    alpha = fit.quantiles[at] if fit.quantiles else boosted.alpha
    return replace(
        fit,
        model=Model(join(rounds)) if rounds else fit.model,
        classes=fit.label_columns[at] if fit.label_columns else None,
        label_columns=None,
        n_outputs=span.stop - span.start,
        boosted=boosted._replace(baseline=boosted.baseline[span], alpha=alpha, quantiles=None),
    )


def _mean_history(parts: list[Fit], name: str) -> np.ndarray | None:
    """Average a history over the parts, each of which stays as it was after its last round."""
    histories = [getattr(_boosted(part), name) for part in parts]
    if histories[0] is None:
        return None
    rounds = np.arange(max(part.n_rounds for part in parts) + 1)
    padded = [
        each[rounds.clip(max=part.n_rounds)] for each, part in zip(histories, parts, strict=True)
    ]
    return np.mean(padded, axis=0)


def joined(parts: list[Fit], quantiles: tuple[float, ...] | None) -> Fit:
    """Make one model of the parts, whose rounds each hold the trees of all."""
    first, n_rounds = parts[0], max(part.n_rounds for part in parts)
    if len(parts) == 1 and not quantiles:
        return first
    features = first.features
    for part in parts[1:]:
        features = features.merged(part.features)[0]
    no_trees = replace(
        first, features=features, model=Model(Foundation(None, first.schema, features).trees)
    )
    by_part, n_outputs = [], 0
    for part in parts:
        trees = join([part.model.on_host(), *[empty_round(part)] * (n_rounds - part.n_rounds)])
        # Importances divide by the weight of the rows, in which `class_weight` has a part.
        factor = _boosted(first).total_weight / _boosted(part).total_weight
        trees = trees._replace(weight_units=trees.weight_units * factor)
        model = Foundation(no_trees, first.schema, part.features).with_trees(trees)
        by_part.append(_rounds(replace(part, model=model), slice(0, part.n_outputs), n_outputs))
        n_outputs += part.n_outputs
    in_order = [trees for one_round in zip(*by_part, strict=True) for trees in one_round]
    columns = (
        None if first.classes is None else LabelColumns(np.asarray(part.classes) for part in parts)
    )
    histories: dict[str, Any] = {
        name: _mean_history(parts, name)
        for name in ("loss_history", "validation_history", "validation_scores")
    }
    baseline = np.concatenate([part.baseline for part in parts])
    return replace(
        no_trees,
        model=Model(join(in_order)) if in_order else no_trees.model,
        classes=columns.side_by_side() if columns else None,
        label_columns=columns,
        n_outputs=n_outputs,
        boosted=_boosted(first)._replace(baseline=baseline, quantiles=quantiles, **histories),
    )
