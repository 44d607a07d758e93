"""The outputs of a boosted model: its raw predictions, and what users get from them.

A model of several targets, label columns or quantiles is one booster for each. Their raw
predictions lie side by side, and every round has a tree for each of those.
"""

import numpy as np

from gputrees.core.arrays import Array, beside, namespace, pick, starts_of
from gputrees.core.trees import MISSING_PLACE, Outline, Trees, link_nodes
from gputrees.model.fitted import Fit
from gputrees.model.label_columns import LabelColumns
from gputrees.training.links import Link


def raw_spans(columns: LabelColumns) -> list[slice]:
    """Find where each label column's raw predictions lie. Two classes share one."""
    starts = starts_of(np.where(columns.sizes == 2, 1, columns.sizes)).tolist()
    return list(map(slice, starts[:-1], starts[1:]))


def raw_classes(fit: Fit) -> np.ndarray:
    """For each raw prediction of a classifier, give the index of the class that it favours."""
    assert fit.classes is not None
    columns = fit.label_columns or LabelColumns([fit.classes])
    return np.delete(np.arange(len(fit.classes)), columns.starts[columns.sizes == 2])


def through_link(fit: Fit, raw_predictions: Array) -> Array:
    """Turn (n_rows, n_outputs) raw predictions into predictions, or into each class's share."""
    if fit.quantiles:  # Sorting keeps them from crossing, and never raises their total loss.
        ranks = beside(raw_predictions, np.argsort(np.argsort(fit.quantiles)))
        return pick(namespace(raw_predictions).sort(raw_predictions + 0.0, axis=1), ranks)
    if fit.label_columns:
        parts = [raw_predictions[:, span].T for span in raw_spans(fit.label_columns)]
        shares = [(Link.SOFTMAX if p.shape[0] > 1 else Link.LOGIT).inverse(p).T for p in parts]
        return namespace(raw_predictions).concat(shares, axis=1)
    return fit.link.inverse(raw_predictions.T).T


def empty_round(fit: Fit) -> Trees:
    """Make a round of trees that add nothing. Each is one leaf with all the training rows."""
    trees, count = fit.model.on_host(), fit.n_outputs
    n_rows = trees.between(0, 1).leaf_rows.sum() if trees.n_trees else fit.n_rows
    ones = np.ones(count, np.int64)
    nodes, tree_starts, entry_starts = link_nodes(Outline(ones, -ones, ones[:0], ones))
    return trees._replace(
        nodes=nodes,
        tree_starts=tree_starts,
        entry_starts=entry_starts,
        entry_columns=np.arange(count, dtype=np.uint16),
        entry_values=np.zeros(count),
        places=np.full((count, trees.places.shape[1]), MISSING_PLACE, np.uint16),
        leaf_rows=np.full(count, n_rows, np.int32),
        leaf_weights=np.ones(count),
        weight_units=np.ones(count),
    )
