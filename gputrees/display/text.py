"""A tree as indented text."""

from typing import Any

from gputrees.display.node_labels import Brevity, NodeLabels, check_limit

_DEEPEST_INDENT = 12  # A deeper node is indented no further, and states its depth.


class Text(str):
    """A string that shows at a prompt as it prints."""

    def __repr__(self) -> str:
        return str(self)


def export_text(
    model: Any,
    *,
    tree: int = 0,
    max_depth: int | None = 5,
    max_levels: int | None = 8,
    feature_names: Any = None,
    class_names: Any = None,
) -> str:
    """One of a model's trees, with a line for each node and exact thresholds.

    Parameters
    ----------
    model : estimator
        A fitted gputrees estimator.
    tree : int, default=0
        Which tree. In boosting, tree t belongs to round `t // n_trees_per_iteration_`.
    max_depth : int or None, default=5
        The most splits shown from the root. None shows all.
    max_levels : int or None, default=8
        The most levels listed in each set. None lists all.
    feature_names : list of str or None, default=None
        A name for each column. None takes those of the training table.
    class_names : list of str or None, default=None
        A name for each of `classes_`, or a list of those for several label columns. None takes
        the labels.

    Returns
    -------
    str
    """
    check_limit("max_levels", max_levels, 1)
    brevity = Brevity(60, max_levels, n_outputs=3, digits=None)
    labeller = NodeLabels(model, tree, brevity, feature_names, class_names)
    lines = [labeller.title]
    for line in labeller.lines(max_depth):
        indent = "|  " * (min(line.depth, _DEEPEST_INDENT) - 1) + "|- " * (line.depth > 0)
        if line.depth > _DEEPEST_INDENT:
            indent += f"[depth {line.depth}] "
        lines.append(f"{indent}{line.condition}: {line.outcome} ({line.size})")
    return Text("\n".join(lines))
