"""Export of forests and single trees to scikit-learn's own estimators."""

import warnings
from contextlib import suppress
from functools import partial
from importlib import import_module
from operator import attrgetter
from typing import Any

import numpy as np
import sklearn
from sklearn.base import clone

from gputrees.engines.contract import VOTES
from gputrees.estimators.base import GputreesEstimator, copy_with
from gputrees.estimators.base_forest import BaseForest
from gputrees.export.ensemble import Ensemble, check_memory
from gputrees.export.float32 import coarse_columns, keeping_decimals, long_columns
from gputrees.export.inputs import Coding
from gputrees.export.level_sets import as_thresholds
from gputrees.model.fitted import Fit, fit_of
from gputrees.model.tree_view import TreeView

_NODE_BYTES = 64  # without its values
_RANKS = "Use to_sklearn(model, ranks=True), and predict on export_input(model, X, ranks=True)."


def _check_plain_input(ensemble: Ensemble) -> None:
    """Refuse a model whose own table, rounded to float32, would not be the right input."""
    schema = ensemble.fit.schema
    for column in np.intersect1d(ensemble.columns, schema.encoded_columns).astype(int).tolist():
        what = "categories" if schema.n_levels[column] >= 0 else "times or very long numbers"
        raise ValueError(
            f"{schema.title(column)} holds {what}, and scikit-learn reads only float32. {_RANKS}"
        )
    for column in coarse_columns(ensemble):
        raise ValueError(
            f"{schema.title(column)} has values that the model tells apart, and that scikit-learn "
            f"would merge when it rounds them to float32. {_RANKS}"
        )
    if columns := long_columns(ensemble):
        warnings.warn(
            f"{schema.title(columns[0])} has thresholds with more digits than float32, to which "
            "scikit-learn rounds its input. A float64 value within one part in ten million of a "
            f"threshold can change sides. To rule that out: {_RANKS}",
            stacklevel=3,
        )


def _knows_categories() -> bool:
    """Whether scikit-learn's nodes record the kind of their split, as they do from 1.10 on."""
    from sklearn.tree._tree import NODE_DTYPE

    return "split_kind" in NODE_DTYPE.names


def _tree(
    view: TreeView,
    n_inputs: int,
    inputs: np.ndarray,
    thresholds: np.ndarray,
    swapped: np.ndarray,
    values: np.ndarray,
) -> Any:
    # Imported late, so that a change to these private names can break only this export.
    from sklearn.tree._tree import NODE_DTYPE, Tree

    fields: dict[str, Any] = {
        "left_child": np.where(swapped, view.children_right, view.children_left),
        "right_child": np.where(swapped, view.children_left, view.children_right),
        "feature": np.where(view.feature >= 0, inputs, view.feature),
        "threshold": np.where(view.feature >= 0, thresholds, view.feature),
        "impurity": view.impurity,
        "n_node_samples": view.n_node_samples,
        "weighted_n_node_samples": view.weighted_n_node_samples,
        "missing_go_to_left": view.missing_go_to_left ^ swapped,
    }
    shape: list[Any] = [n_inputs, view.n_classes.astype(np.intp), view.n_outputs]
    if _knows_categories():
        fields |= {"split_kind": np.where(view.feature >= 0, 0, -1), "left_cat_bitset": 0}
        shape.append(np.full(n_inputs, -1, np.intp))
    if set(fields) != set(NODE_DTYPE.names):
        raise NotImplementedError(
            f"scikit-learn {sklearn.__version__} lays out its trees in a way that gputrees does "
            "not know. Use scikit-learn 1.6 to 1.10, or export with to_onnx or to_treelite."
        )
    nodes = np.zeros(view.node_count, NODE_DTYPE)
    for name, field in fields.items():
        nodes[name] = field
    tree = Tree(*shape)
    tree.__setstate__(
        {"max_depth": view.max_depth, "node_count": len(nodes), "nodes": nodes, "values": values}
    )
    return tree


def _counterpart(model: GputreesEstimator) -> Any:
    """Make scikit-learn's estimator of the same name, with those of our settings that it takes."""
    library = import_module("sklearn.ensemble" if isinstance(model, BaseForest) else "sklearn.tree")
    name = next(kind.__name__ for kind in type(model).__mro__ if hasattr(library, kind.__name__))
    estimator, ours = getattr(library, name)(), model.get_params()
    shared = ours.keys() & estimator.get_params().keys() - {
        "verbose",
        "warm_start",
        "categorical_features",
        "monotonic_cst",  # With it, older versions refuse to predict for missing values.
    }
    if ours["criterion"] == "friedman_mse":  # It is deprecated there.
        shared.remove("criterion")
    if not isinstance(ours["random_state"], int | np.integer):
        shared.remove("random_state")
    for name in shared:
        with suppress(ValueError):  # It has no max_depth=0, for example.
            type(estimator)(**{name: ours[name]})._validate_params()
            estimator.set_params(**{name: ours[name]})
    return estimator


def _describe_samples(exported: Any, model: BaseForest, fit: Fit, keep_samples: bool) -> None:
    """Give the forest what its `estimators_samples_` reads.

    scikit-learn would draw each bootstrap sample again with its own generator, which gives other
    rows than ours did. So the trees must hold their rows, and without them it has no answer.
    """
    if keep_samples:
        for member, rows in zip(exported, model.estimators_samples_, strict=True):
            member._drawn_rows = rows
        # This needs no gputrees to unpickle, and cannot give the old rows after another fit.
        exported._get_estimators_indices = partial(map, attrgetter("_drawn_rows"), exported)
    elif not (exported.bootstrap or (fit.bagged and fit.bagged.sampling.strata)):
        exported._n_samples = fit.n_rows


def _describe_data(estimator: Any, fit: Fit, n_inputs: int, by_index: bool) -> None:
    estimator.n_features_in_ = n_inputs
    if _knows_categories():
        estimator.is_categorical_ = estimator._categorical_counts = None
        estimator._categorical_encoder = estimator._preprocessor = None
    estimator.n_outputs_ = fit.n_outputs if fit.classes is None else fit.n_label_columns
    if fit.classes is not None:
        columns = fit.label_columns or [fit.classes]
        classes = [np.arange(float(len(each))) if by_index else each.copy() for each in columns]
        estimator.classes_, estimator.n_classes_ = classes[0], len(classes[0])
        if fit.label_columns:
            estimator.classes_, estimator.n_classes_ = classes, fit.label_columns.sizes


def to_sklearn(model: GputreesEstimator, *, ranks: bool = False, keep_samples: bool = False) -> Any:
    """Export a forest or single tree as the fitted scikit-learn estimator of the same name.

    scikit-learn rounds its input to float32, so a value within that rounding of a threshold can
    change sides. Thresholds longer than float32 bring a warning, and splits that are visibly finer
    are refused.

    Parameters
    ----------
    model : estimator
        A fitted gputrees forest or tree.
    ranks : bool, default=False
        If True, the result takes `export_input(model, X, ranks=True)`, and is exact for every
        value.
    keep_samples : bool, default=False
        Store the rows that each tree of a forest drew, at four bytes a draw. With `bootstrap`, the
        result has `estimators_samples_` only if this is set.

    Returns
    -------
    scikit-learn estimator
    """
    model = copy_with(model, fit_of(model))  # A fit that ends meanwhile must not reach it.
    ensemble = Ensemble(model, takes_label_columns=True)
    fit = ensemble.fit
    if fit.boosted:
        raise TypeError(
            "to_sklearn takes forests and single trees. For boosting, use to_onnx or to_treelite."
        )
    n_nodes = ensemble.n_nodes + 2 * ensemble.most_nodes  # A tree is copied while it is built.
    check_memory("scikit-learn", n_nodes * (_NODE_BYTES + 8 * fit.n_outputs))
    coding = Coding.of(fit, ranks)
    thresholds, parts = coding.thresholds(ensemble), coding.parts if ranks else []
    n_inputs = fit.schema.n_columns + len(parts)
    swapped = as_thresholds(ensemble, thresholds)
    if not ranks:
        _check_plain_input(ensemble)
        thresholds = keeping_decimals(thresholds)

    exported = _counterpart(model)
    members = [exported]
    if isinstance(model, BaseForest):
        settings = {name: getattr(exported, name) for name in exported.estimator_params}
        exported.estimator_ = clone(exported.estimator)
        members = [clone(exported.estimator).set_params(**settings) for _ in ensemble.roots]
        exported.estimators_, exported.n_estimators = members, len(members)
        _describe_samples(exported, model, fit, keep_samples)
        for name in ("oob_score_", "oob_decision_function_", "oob_prediction_"):
            if hasattr(model, name):
                setattr(exported, name, np.copy(getattr(model, name))[()])
    for member, (nodes, view) in zip(members, ensemble.each_tree(), strict=True):
        values = view.value
        if ensemble.mode == VOTES and not fit.label_columns:
            values[view.feature < 0, 0] = ensemble.outputs(nodes)[view.feature < 0]
        member.tree_ = _tree(
            view, n_inputs, ensemble.inputs[nodes], thresholds[nodes], swapped[nodes], values
        )
        member.max_features_ = fit.max_features
        # As in scikit-learn, a forest's trees know the classes only by their indices.
        _describe_data(member, fit, n_inputs, by_index=True)
    _describe_data(exported, fit, n_inputs, by_index=False)
    if fit.schema.names is not None:
        labels = [part.label(fit.schema.label(column)) for column, part in parts]
        exported.feature_names_in_ = np.array([*fit.schema.names, *labels], object)
    return exported
