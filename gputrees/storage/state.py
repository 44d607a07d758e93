"""A `Fit` as named fields and arrays: what files, pickles and copies all carry."""

import math
from typing import Any

import numpy as np

from gputrees.core.impurity import CLASS_IMPURITIES
from gputrees.core.table import MAX_CLASSES, MAX_ROWS
from gputrees.model.fitted import Bagged, Boosted, Fit, LeafKind
from gputrees.model.kept_targets import KeptTargets
from gputrees.model.label_columns import LabelColumns
from gputrees.model.outputs import raw_spans
from gputrees.model.prediction import Model
from gputrees.model.used_levels import without_unused_levels
from gputrees.storage.checks import Record, check_within, require
from gputrees.storage.feature_arrays import pack_features
from gputrees.storage.kept_arrays import pack_kept, unpack_kept
from gputrees.storage.tree_arrays import LARGEST, check_label_weights, pack_trees, unpack_trees
from gputrees.tables import Schema
from gputrees.training.losses import CLASS_FUNCTION, make_loss
from gputrees.training.sampling import Sampling
from gputrees.training.strata import Strata

_LARGEST_SEED = 2**63 - 1
_SMALLEST = math.ulp(0.0)


def _stratum_type(rates: np.ndarray) -> type:
    return np.uint16 if len(rates) <= 2**16 else np.int32


def pack(fit: Fit) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The fields, which are JSON but for `classes`, and the arrays."""
    fit = without_unused_levels(fit)
    fields: dict[str, Any] = {
        "schema": fit.schema.to_json(),
        "classes": list(fit.label_columns) if fit.label_columns else fit.classes,
        "n_outputs": int(fit.n_outputs),
        "criterion": str(fit.criterion),
        "max_features": int(fit.max_features),
        "n_rows": int(fit.n_rows),
        "seed": int(fit.seed),
        "device": fit.device,
    }
    arrays: dict[str, Any] = pack_trees(fit.model.on_host())
    arrays |= pack_features(fit.features, fit.schema) | {"signs": fit.signs}
    if fit.bagged:
        sampling, out_of_bag, score, kept = fit.bagged
        fields["sampling"] = {
            "seed": int(sampling.seed),
            "n_rows": int(sampling.n_rows),
            "n_draws": None if sampling.n_draws is None else int(sampling.n_draws),
        }
        arrays |= {"kept_rows": sampling.kept_rows, "out_of_bag": out_of_bag} | pack_kept(kept)
        if strata := sampling.strata:
            arrays["draw_rates"] = strata.rates
            arrays["strata"] = strata.numbers.astype(_stratum_type(strata.rates))
        if score is not None:
            arrays["out_of_bag_score"] = np.array([score], float)  # JSON has no NaN.
    if fit.boosted:
        boosted = fit.boosted._asdict()
        numbers = ("alpha", "learning_rate", "total_weight", "power")
        fields["boosting"] = {name: float(boosted.pop(name)) for name in numbers}
        plain = ("is_automatic", "scoring", "needs_offset", "offset_column", "quantiles")
        fields["boosting"] |= {
            name: value for name in plain if (value := boosted.pop(name)) is not None
        }
        arrays |= boosted
    return fields, {
        name: np.ascontiguousarray(array) for name, array in arrays.items() if array is not None
    }


def unpack(stored_fields: Any, stored_arrays: Any) -> Fit:
    """The inverse of `pack`. Anything that no fit could have given is a ValueError."""
    fields, arrays = Record(stored_fields, "fields"), Record(stored_arrays, "arrays")
    schema = Schema.from_json(fields.take("schema"))
    n_outputs = fields.number("n_outputs", 1, MAX_CLASSES)
    n_rows = fields.number("n_rows", 1, MAX_ROWS)
    criterion, classes = fields.take("criterion", str), fields.take("classes")
    is_boosted = fields.has("boosting")
    label_columns = None
    if isinstance(classes, list):
        label_columns = _checked_label_columns(classes, n_outputs, criterion, is_boosted)
        classes = label_columns.side_by_side()
    else:
        classes = _checked_classes(classes, n_outputs, is_boosted)
    _check_criterion(criterion, classes is not None, is_boosted)
    kind = LeafKind.of(is_boosted, classes is not None)
    trees, features = unpack_trees(arrays, schema, kind, n_outputs)
    require(is_boosted or trees.n_trees > 0, "A forest needs at least one tree.")
    if label_columns and not is_boosted:
        check_label_weights(trees, label_columns.sizes)
    kept = unpack_kept(arrays, trees, n_outputs) if kind is LeafKind.MEANS else None
    fit = Fit(
        Model(trees),
        schema,
        features,
        classes,
        n_outputs,
        criterion,
        fields.number("max_features", 1, schema.n_columns),
        n_rows,
        fields.number("seed", 0, _LARGEST_SEED),
        fields.take("device", str),
        None if is_boosted else _take_bagged(fields, arrays, n_rows, n_outputs, kept),
        _take_boosted(fields, arrays, schema, trees.n_trees, n_outputs) if is_boosted else None,
        label_columns=label_columns,
        signs=_take_signs(arrays, schema),
    )
    fields.finish()
    arrays.finish()
    # An older model's levels keep their numbers, on which its exports rely, until it is stored.
    return without_unused_levels(fit, may_renumber=False)


def _checked_classes(classes: Any, n_outputs: int, is_boosted: bool) -> np.ndarray | None:
    if classes is None:
        return None
    require(
        isinstance(classes, np.ndarray)
        and classes.ndim == 1
        and len(set(classes.tolist())) == len(classes),
        "classes must be an array of distinct labels.",
    )
    n_classes = len(classes)
    n_expected = 1 if is_boosted and n_classes == 2 else n_classes
    require(
        n_outputs == n_expected and (n_classes > 1 or not is_boosted),
        f"{n_classes} classes do not match {n_outputs} outputs.",
    )
    return np.asarray(classes)


def _checked_label_columns(
    columns: list[Any], n_outputs: int, criterion: str, is_boosted: bool
) -> LabelColumns:
    require(
        len(columns) > 1 and criterion != "classification_error",
        "A list of classes is for several label columns, which classification error does not take.",
    )
    for classes in columns:
        require(isinstance(classes, np.ndarray) and classes.size, "A label column needs classes.")
        _checked_classes(classes, classes.size, False)
    label_columns = LabelColumns(map(np.asarray, columns))
    n_expected = raw_spans(label_columns)[-1].stop if is_boosted else label_columns.sizes.sum()
    require(
        n_expected == n_outputs and label_columns.sizes.min() > is_boosted,
        f"The classes are not {n_outputs} in all.",
    )
    return label_columns


def _check_criterion(criterion: str, has_classes: bool, is_boosted: bool) -> None:
    is_valid = criterion in (CLASS_IMPURITIES if has_classes else ["squared_error", "poisson"])
    if is_boosted:
        try:
            make_loss(criterion, 1)
            is_valid = has_classes == (criterion in ("log_loss", CLASS_FUNCTION))
        except KeyError:
            is_valid = False
    require(is_valid, f"The criterion {criterion!r:.40} does not suit this model.")


def _take_signs(arrays: Record, schema: Schema) -> np.ndarray | None:
    if not arrays.has("signs"):
        return None
    signs = arrays.array("signs", np.int8, schema.n_columns)
    check_within(signs, -1, 1, "signs")
    return signs


def _take_bagged(
    fields: Record, arrays: Record, n_rows: int, n_outputs: int, kept_targets: KeptTargets | None
) -> Bagged:
    numbers = Record(fields.take("sampling"), "sampling numbers")
    seed, n_kept = numbers.number("seed", 0, _LARGEST_SEED), numbers.number("n_rows", 1, n_rows)
    has_draws = numbers.has("n_draws")
    n_draws = numbers.number("n_draws", 1, MAX_ROWS) if has_draws else numbers.take("n_draws")
    numbers.finish()
    rows = None
    if n_kept < n_rows:
        rows = arrays.array("kept_rows", np.int64, n_kept)
        check_within(rows, 0, n_rows - 1, "kept_rows")
        require((rows[1:] > rows[:-1]).all(), "kept_rows must ascend.")
    strata = None
    if arrays.has("draw_rates"):
        rates = arrays.array("draw_rates", np.float64, None)
        check_within(rates, _SMALLEST, float(n_kept) if n_draws else 1.0, "draw_rates")
        of_rows = arrays.array("strata", _stratum_type(rates), n_kept)
        check_within(of_rows, 0, len(rates) - 1, "strata")
        strata = Strata.of(seed, rates[of_rows])
    sampling = Sampling(seed, n_kept, n_draws, rows, strata)
    if not arrays.has("out_of_bag"):
        return Bagged(sampling, kept_targets=kept_targets)
    return Bagged(
        sampling,
        arrays.array("out_of_bag", np.float64, n_rows, n_outputs),
        float(arrays.array("out_of_bag_score", np.float64, 1)[0]),
        kept_targets,
    )


def _take_boosted(
    fields: Record, arrays: Record, schema: Schema, n_trees: int, n_outputs: int
) -> Boosted:
    numbers = Record(fields.take("boosting"), "boosting numbers")
    validation_history = validation_scores = None
    if arrays.has("validation_history"):
        validation_history = arrays.array("validation_history", np.float64, None)
        require(len(validation_history) > n_trees // n_outputs, "validation_history is too short.")
        if arrays.has("validation_scores"):
            n_run = len(validation_history)
            validation_scores = arrays.array("validation_scores", np.float64, n_run)
    boosted = Boosted(
        arrays.array("baseline", np.float64, n_outputs),
        numbers.number("alpha", 0.0, 1.0),
        numbers.number("learning_rate", _SMALLEST, 1.0),
        numbers.number("total_weight", _SMALLEST, LARGEST),
        arrays.array("loss_history", np.float64, n_trees // n_outputs + 1),
        validation_history,
        validation_scores,
        numbers.number("power", 1.0, 2.0) if numbers.has("power") else 1.5,
        numbers.has("is_automatic") and numbers.take("is_automatic", bool),
        numbers.take("scoring", str) if numbers.has("scoring") else None,
        numbers.has("needs_offset") and numbers.take("needs_offset", bool),
    )
    if numbers.has("offset_column"):
        column = numbers.number("offset_column", 0, schema.n_columns - 1)
        require(column not in schema.encoded_columns, "offset_column must hold floats.")
        boosted = boosted._replace(offset_column=column)
    if numbers.has("quantiles"):
        quantiles = numbers.take("quantiles", list, tuple)
        is_valid = all(type(each) is float and 0 < each < 1 for each in quantiles)
        require(is_valid and len(quantiles) == n_outputs, "quantiles must be one share an output.")
        boosted = boosted._replace(quantiles=tuple(quantiles))
    numbers.finish()
    check_within(boosted.baseline, -LARGEST, LARGEST, "baseline")
    return boosted
