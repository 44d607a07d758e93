"""Whether two fitted estimators are the same model."""

import numpy as np

from gputrees.core.trees import Trees, outline_of
from gputrees.estimators.base import GputreesEstimator
from gputrees.model.fitted import Fit, LeafKind, fit_of
from gputrees.model.tree_view import TreeView
from gputrees.model.used_levels import without_unused_levels


def same_model(a: GputreesEstimator, b: GputreesEstimator) -> bool:
    """Whether two models have exactly the same splits and leaves, with the same meaning.

    This compares structure, thresholds, category sets, column encodings, leaf distributions,
    classes, and a boosted model's baseline and link. It ignores parameters, devices, column names
    and records of training, such as row counts and losses.

    Parameters
    ----------
    a, b : estimator
        Fitted gputrees estimators, of any classes.

    Returns
    -------
    bool
    """
    first, second = (without_unused_levels(fit_of(each)) for each in (a, b))
    return (
        _same_outputs(first, second)
        and first.schema.n_columns == second.schema.n_columns
        and first.schema.encodings == second.schema.encodings
        and first.features.identities() == second.features.identities()
        and first.model.n_trees == second.model.n_trees
        and all(_same_tree(first, second, tree) for tree in range(first.model.n_trees))
    )


def _column_sizes(fit: Fit) -> np.ndarray:
    return fit.label_columns.sizes if fit.label_columns else np.zeros(0)


def _same_outputs(first: Fit, second: Fit) -> bool:
    return (
        (first.leaf_kind, first.link) == (second.leaf_kind, second.link)
        and first.offset_column == second.offset_column
        and first.quantiles == second.quantiles
        and np.array_equal(_column_sizes(first), _column_sizes(second))
        and np.array_equal(first.baseline, second.baseline)
        and np.array_equal(np.asarray(first.classes), np.asarray(second.classes))
    )


def _leaf_values(fit: Fit, tree: Trees, sizes: np.ndarray) -> np.ndarray:
    """Class weights as shares of their leaf, since their scale changes no prediction."""
    if fit.leaf_kind is not LeafKind.CLASS_WEIGHTS:
        return tree.entry_values
    leaves = np.arange(len(sizes)).repeat(sizes)
    return tree.entry_values / np.bincount(leaves, tree.entry_values)[leaves]


def _same_tree(first: Fit, second: Fit, index: int) -> bool:
    one, other = (fit.model.on_host().between(index, index + 1) for fit in (first, second))
    outline, other_outline = outline_of(one), outline_of(other)
    if not (
        np.array_equal(outline.tests, other_outline.tests)
        and np.array_equal(outline.leaf_sizes, other_outline.leaf_sizes)
        and np.array_equal(one.entry_columns, other.entry_columns)
        and np.array_equal(
            _leaf_values(first, one, outline.leaf_sizes),
            _leaf_values(second, other, outline.leaf_sizes),
        )
    ):
        return False
    is_same = outline.thresholds == other_outline.thresholds
    if is_same.all() and np.array_equal(one.places, other.places):
        return True
    # Two orders of a column's levels can still give the same sets.
    splits = np.flatnonzero(outline.tests >= 0)
    on_levels = one.level_starts[outline.tests[splits] >> 1] >= 0
    view, other_view = TreeView(first, index), TreeView(second, index)
    return bool(is_same[~on_levels].all()) and all(
        np.array_equal(view.levels_go_left(node), other_view.levels_go_left(node))
        for node in splits[on_levels]
    )
