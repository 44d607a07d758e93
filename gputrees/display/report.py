"""A short account of a fitted estimator."""

from collections.abc import Iterator

import numpy as np
from tqdm import tqdm

from gputrees.display import statistics
from gputrees.display.text import Text
from gputrees.display.wording import (
    column_names,
    counted,
    listed,
    loss_name,
    names_of,
    number,
    percent,
    stopping_measure,
)
from gputrees.model.fitted import Fit

_MOST_LISTED = 5
Entries = Iterator[tuple[str, str]]


def report(title: str, fit: Fit) -> Text:
    """The text that an estimator's `describe` returns."""
    entries = [*_data(fit), *_size(fit), *_scores(fit), *_top_features(fit)]
    return Text("\n".join([title, *(f"  {heading:<14}{words}" for heading, words in entries)]))


def _data(fit: Fit) -> Entries:
    columns = counted(fit.schema.n_columns, "column")
    if n_categorical := np.count_nonzero(fit.schema.n_levels >= 0):
        columns += f" ({n_categorical:,} categorical)"
    yield "data", f"{counted(fit.n_rows, 'row')}, {columns}"
    if fit.label_columns:
        sizes = [f"{size:,}" for size in fit.label_columns.sizes[:_MOST_LISTED]]
        n_columns = len(fit.label_columns)
        yield "labels", f"{n_columns:,} columns, with {listed(sizes, n_columns)} classes"
    elif fit.classes is not None:
        yield "classes", listed(names_of(fit.classes, 24)[:_MOST_LISTED], len(fit.classes))
    elif fit.quantiles:
        shown = [f"{share:g}" for share in fit.quantiles[:_MOST_LISTED]]
        yield "quantiles", listed(shown, fit.n_outputs)
    elif fit.n_outputs > 1:
        yield "targets", f"{fit.n_outputs:,}"
    yield "fitted on", names_of([fit.device], 24)[0]


def _size(fit: Fit) -> Entries:
    trees = fit.model.on_host()
    count = counted(trees.n_trees, "tree")
    if fit.boosted:
        count += f" in {counted(trees.n_trees // fit.n_outputs, 'round')}"
    leaves = counted((len(trees.nodes) + trees.n_trees) // 2, "leaf", "leaves")
    yield "size", f"{count}, {leaves}, {tqdm.format_sizeof(trees.nbytes, 'B')}"
    if len(depths := statistics.depths(trees)):
        spread = f"{depths.min():,} to {depths.max():,}, mean {depths.mean():.1f}"
        yield "depth", spread if depths.min() < depths.max() else f"{depths[0]:,}"


def _scores(fit: Fit) -> Entries:
    if fit.bagged and (score := fit.bagged.out_of_bag_score) is not None:
        yield "out of bag", f"score {number(score)}"  # A fit does not record which metric it was.
    if not fit.boosted:
        return
    if fit.loss.has_values:
        yield "training", f"{loss_name(fit)} {number(fit.boosted.loss_history[-1])}"
    measure, history = stopping_measure(fit)
    if history is not None and not np.isnan(history[fit.n_rounds]):
        n_run = len(history) - 1
        stop = f", the best of {counted(n_run, 'round')}" if n_run > fit.n_rounds else ""
        yield "validation", f"{measure} {number(history[fit.n_rounds])}{stop}"


def _top_features(fit: Fit) -> Entries:
    shares, n_trees = statistics.quick_importances(fit)
    names = column_names(fit.schema, 60)
    top = [at for at in np.argsort(-shares, kind="stable")[:_MOST_LISTED] if shares[at] > 0]
    rows = [f"{percent(shares[at]):>4} {names[at]}" for at in top] or ["none"]
    if n_trees < fit.model.n_trees:
        rows.append(f"(estimated from {n_trees:,} of the trees)")
    for at, row in enumerate(rows):
        yield "" if at else "top features", row
