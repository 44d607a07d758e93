"""Charts of a whole model: its importances and its loss."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils import Bunch

from gputrees.display.canvas import LITERAL, new_chart
from gputrees.display.node_labels import check_limit
from gputrees.display.statistics import impurity_by_depth
from gputrees.display.wording import (
    column_names,
    counted,
    loss_name,
    names_of,
    number,
    percent,
    stopping_measure,
)
from gputrees.model.fitted import fit_of
from gputrees.model.summaries import importances

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_importances(
    model: Any, *, max_features: int | None = 20, ax: "Axes | None" = None
) -> "Axes":
    """Draw bars for the largest of `feature_importances_`, or of permutation importances.

    Parameters
    ----------
    model : estimator or Bunch
        A fitted gputrees estimator, or the result of `oob_permutation_importance`.
    max_features : int or None, default=20
        The most columns shown. None shows all.
    ax : matplotlib Axes or None, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib Axes
    """
    check_limit("max_features", max_features, 1)
    is_permuted = isinstance(model, Bunch) and "measure" in model
    worded: Callable[[float], str]
    if is_permuted:
        names, sizes = names_of(model.feature_names, 36), model.importances_mean
        spreads, worded = model.importances_std, partial(number, digits=3)
        label = f"rise in out-of-bag {model.measure}\n(lines: ± its deviation among trees)"
    else:
        names, sizes = column_names((fit := fit_of(model)).schema, 36), importances(fit)
        spreads, worded, label = np.zeros(len(sizes)), percent, "share of the impurity removed"
    order = np.argsort(-sizes, kind="stable")
    shown, positions = order[:max_features], np.arange(len(order[:max_features]))
    ax = ax or new_chart(6.4, min(1.0 + 0.25 * len(shown), 100))
    bars = ax.barh(
        positions, sizes[shown], xerr=spreads[shown] if is_permuted else None, ecolor="silver"
    )
    ax.bar_label(bars, [worded(size) for size in sizes[shown]], padding=3, **LITERAL)
    ax.set_yticks(positions, [names[column] for column in shown], **LITERAL)
    low, high = (sizes - spreads)[shown].min(initial=0), (sizes + spreads).max(initial=0)
    margin = 0.15 * (high - low) or 1
    limits = low - margin * (sizes[shown].min() < 0), high + margin
    ax.set(xticks=[], xlim=limits, ylim=(len(shown) - 0.4, -0.6))
    if len(rest := order[len(shown) :]):
        label += f"\n(not shown: {counted(len(rest), 'column')}, {worded(sizes[rest].sum())})"
    ax.set_xlabel(label, **LITERAL)
    return ax


def plot_loss(model: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Draw a booster's losses by round, or the training impurity of other trees by depth.

    For a booster that validated by `scoring`, it draws that score.

    Parameters
    ----------
    model : estimator
        A fitted gputrees estimator.
    ax : matplotlib Axes or None, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib Axes
    """
    fit = fit_of(model)
    measure, history = stopping_measure(fit) if fit.boosted else (loss_name(fit), None)
    is_scored = fit.boosted is not None and fit.boosted.validation_scores is not None
    if fit.boosted and not (fit.loss.has_values or is_scored):
        raise ValueError("A loss function gives no loss to draw. Fit with scoring and X_val.")
    ax = ax or new_chart(6.4, 3.4)
    if fit.boosted is None:
        losses, n_trees = impurity_by_depth(fit)
        label = "training" if fit.model.n_trees == 1 else f"training, mean of {n_trees:,} trees"
        _draw_curve(ax, losses, label)
    elif not is_scored:  # The training rows have no score, and a loss is on another scale.
        _draw_curve(ax, fit.boosted.loss_history, "training")
    if history is not None:
        _draw_curve(ax, history, "validation")
        if len(history) - 1 > (kept := fit.n_rounds):
            ax.axvline(kept, color="gray", linestyle=":", label=f"kept: round {kept:,}")
    ax.set_xlabel("round" if fit.boosted else "depth")
    ax.set_ylabel(measure, **LITERAL)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.legend(frameon=False)
    return ax


def _draw_curve(ax: "Axes", values: np.ndarray, label: str) -> None:
    ax.plot(np.arange(len(values)), values, marker="." if len(values) < 30 else "", label=label)
