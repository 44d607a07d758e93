"""Draws a tree. It grows from left to right, so that each leaf has a row for its label."""

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from gputrees.display.canvas import LITERAL, pyplot
from gputrees.display.node_labels import Brevity, Line, NodeLabels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# These lengths are in points, for a picture that need not shrink.
_FONT, _SMALLEST_FONT, _LINE, _PADDING, _GAP, _TITLE = 9.0, 2.5, 11.5, 4.0, 18.0, 32.0
_LARGEST_SIDE, _OUTLINE_SIZE = 72.0 * 50, (72.0 * 9, 72.0 * 6)
_MOST_LABELS = 512
_LETTERS = 40  # the longest line in a node's box


def plot_tree(
    model: Any,
    *,
    tree: int = 0,
    max_depth: int | None = 3,
    feature_names: Any = None,
    class_names: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw one of a model's trees.

    A new figure is as large as its words need. In `ax` they shrink to fit, and where they would be
    too small to read, only the tree's outline is drawn.

    Parameters
    ----------
    model : estimator
        A fitted gputrees estimator.
    tree : int, default=0
        Which tree. In boosting, tree t belongs to round `t // n_trees_per_iteration_`.
    max_depth : int or None, default=3
        The most splits shown from the root. None shows all.
    feature_names : list of str or None, default=None
        A name for each column. None takes those of the training table.
    class_names : list of str or None, default=None
        A name for each of `classes_`, or a list of those for several label columns. None takes
        the labels.
    ax : matplotlib Axes or None, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib Axes
    """
    brevity = Brevity(28, n_levels=4, n_outputs=2, digits=5)
    labeller = NodeLabels(model, tree, brevity, feature_names, class_names)
    lines = list(labeller.lines(max_depth))
    plt, title = pyplot(), labeller.title
    depths, rows = np.array([line.depth for line in lines]), _rows(lines)
    colours = _colours(labeller, lines)
    scale = 0.0
    if len(lines) <= _MOST_LABELS:
        labels = [_label(line) for line in lines]
        widths = np.zeros(depths.max() + 1)
        np.maximum.at(widths, depths, [_width(label) + 2 * _PADDING for label in labels])
        heights = np.array([len(label) * _LINE + 2 * _PADDING for label in labels])
        starts, pitch = np.cumsum(widths + _GAP) - widths - _GAP / 2, heights.max() + _PADDING
        size = np.array([(widths + _GAP).sum(), (rows.max() + 1) * pitch])
        room = np.minimum(size, _LARGEST_SIDE) if ax is None else _room(ax)
        scale = min(*(room / size), 1.0)

    is_labelled = scale * _FONT >= _SMALLEST_FONT
    if ax is None:
        width, height = size * scale if is_labelled else _OUTLINE_SIZE
        width = max(width, 1.2 * _width([title]) + _GAP)
        figure = plt.figure(figsize=(width / 72, (height + _TITLE) / 72))
        ax = figure.add_axes((0, 0, 1, height / (height + _TITLE)))
    if is_labelled:
        lefts, middles = starts[depths], (rows + 0.5) * pitch
        _draw_branches(ax, lines, lefts, lefts + widths[depths], middles)
        boxes = zip(labels, lefts, middles, widths[depths], heights, colours, strict=True)
        for label, left, middle, width, height, colour in boxes:
            corner = (left, middle - height / 2)
            ax.add_patch(plt.Rectangle(corner, width, height, fc=colour, ec="0.5", lw=0.6))
            style = {"size": _FONT * scale, "va": "center", "color": "black", **LITERAL}
            ax.text(left + _PADDING, middle, "\n".join(label), **style)
        margin_x, margin_y = np.maximum(_room(ax) / scale - size, 0) / 2
        ax.set(xlim=(-margin_x, size[0] + margin_x), ylim=(size[1] + margin_y, -margin_y))
    else:
        title += "\nNo room for labels: lower max_depth"
        _draw_branches(ax, lines, depths, depths, rows)
        ax.scatter(depths, rows, s=9, c=0.8 * colours**3, linewidths=0, zorder=3)
        ax.yaxis.set_inverted(True)
    ax.set_title(title, size=_FONT + 1, pad=3, **LITERAL)
    ax.set_axis_off()
    return ax


def _room(ax: "Axes") -> np.ndarray:
    return np.array(ax.get_window_extent().size) * 72 / ax.figure.dpi


def _label(line: Line) -> list[str]:
    parts = (line.condition, line.outcome, line.size)[line.parent < 0 :]
    return [row for part in parts for row in textwrap.wrap(part, _LETTERS, break_on_hyphens=False)]


def _width(label: list[str]) -> float:
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    measure, font = text_to_path.get_text_width_height_descent, FontProperties(size=_FONT)
    # Hinting widens text on a screen.
    return 1.06 * max(measure(row, font, ismath=False)[0] for row in label)


def _rows(lines: list[Line]) -> np.ndarray:
    """Return each node's vertical position in rows.

    The nodes that end a branch take one row each, in order. A split lies midway between its
    children.
    """
    children: dict[int, list[float]] = {}
    rows, next_row = np.zeros(len(lines)), len(lines) // 2
    for at, line in reversed(list(enumerate(lines))):
        if line.node in children:
            rows[at] = sum(children.pop(line.node)) / 2
        else:
            rows[at], next_row = next_row, next_row - 1
        children.setdefault(line.parent, []).append(rows[at])
    return rows


def _colours(labeller: NodeLabels, lines: list[Line]) -> np.ndarray:
    """Return an RGB tint for each node, pale enough for black text, by its class or its value."""
    values, maps = labeller.values[[line.node for line in lines]], pyplot().colormaps
    if labeller.has_shares:
        if columns := labeller.fit.label_columns:
            values = columns.split(values)[0]
        hues, strengths = maps["tab10"](values.argmax(axis=1) % 10), values.max(axis=1)
    else:
        gaps = values[:, 0] - (0.0 if labeller.has_steps else values[0, 0])
        hues, strengths = maps["tab10"]((gaps > 0) * 1), abs(gaps) / (abs(gaps).max() or 1.0)
    return 1 - (1 - hues[:, :3]) * (0.05 + 0.45 * strengths[:, None] ** 2)


def _draw_branches(
    ax: "Axes", lines: list[Line], lefts: np.ndarray, rights: np.ndarray, middles: np.ndarray
) -> None:
    positions = {line.node: at for at, line in enumerate(lines)}
    parents = np.array([positions[line.parent] for line in lines[1:]], int)
    bends, breaks = (rights[parents] + lefts[1:]) / 2, np.full(len(parents), np.nan)
    across = np.stack([rights[parents], bends, bends, lefts[1:], breaks], axis=1)
    down = np.stack([middles[parents], middles[parents], middles[1:], middles[1:], breaks], axis=1)
    ax.plot(across.ravel(), down.ravel(), color="0.5", linewidth=0.7, zorder=0)
