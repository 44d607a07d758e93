"""Puts one tree into words, node by node, for both its text and its picture."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gputrees.core.keys import HIGHEST_KEY, keys_of
from gputrees.display.wording import column_names, counted, listed, names_of, number, percent
from gputrees.model.fitted import Fit, LeafKind, fit_of
from gputrees.model.outputs import raw_classes
from gputrees.model.summaries import Summary
from gputrees.model.tree_view import TreeView


class Brevity(NamedTuple):
    """The limits on how much a label says."""

    name_width: int
    n_levels: int | None  # the most levels that a set lists; None for all
    n_outputs: int  # the most classes or targets that a node lists
    digits: int | None  # the significant digits of a float threshold; None for an exact one


class Line(NamedTuple):
    """What is shown of one node."""

    node: int
    parent: int  # -1 for the root
    depth: int
    condition: str  # what a row must meet to come here from the parent
    outcome: str
    size: str


def check_limit(name: str, limit: Any, lowest: int) -> None:
    if limit is not None and not (isinstance(limit, int | np.integer) and limit >= lowest):
        raise ValueError(f"{name} must be an integer of {lowest} or more, or None. Got {limit!r}.")


def _checked_names(title: str, names: Any, count: int) -> list[Any]:
    if isinstance(names, str) or not np.iterable(names) or len(found := list(names)) != count:
        raise ValueError(f"{title} must be a list of {count:,}, or None. Got {names!r:.200}.")
    return found


def _class_names(fit: Fit, class_names: Any, width: int) -> list[str]:
    """Return a name for each of `fit.classes`. As in scikit-learn, a regressor has none."""
    if fit.classes is None:
        return []
    columns = fit.label_columns or [fit.classes]
    if class_names is None:
        return [
            f"class {name}" if classes.dtype.kind in "iuf" else name
            for classes in columns
            for name in names_of(classes, width)
        ]
    each = [class_names]
    if fit.label_columns:
        each = _checked_names("With several label columns, class_names", class_names, len(columns))
    return [
        name
        for names, classes in zip(each, columns, strict=True)
        for name in names_of(_checked_names("class_names", names, len(classes)), width)
    ]


class NodeLabels:
    def __init__(
        self, model: Any, tree: int, brevity: Brevity, feature_names: Any, class_names: Any
    ) -> None:
        self.fit = fit = fit_of(model)
        n_trees = fit.model.n_trees
        if not (isinstance(tree, int | np.integer) and -n_trees <= tree < n_trees):
            raise ValueError(
                f"There is no tree={tree!r}: the model has {counted(n_trees, 'tree')}, "
                "numbered from 0."
            )
        self.index, self.brevity = int(tree) % n_trees, brevity
        self.tree = TreeView(fit, self.index)
        self.values = Summary(fit, fit.model.on_host().between(self.index, self.index + 1)).values
        self.has_shares = fit.leaf_kind is LeafKind.CLASS_WEIGHTS
        self.has_steps = fit.leaf_kind is LeafKind.STEPS
        self._columns = column_names(fit.schema, brevity.name_width)
        if feature_names is not None:
            given = _checked_names("feature_names", feature_names, fit.schema.n_columns)
            self._columns = names_of(given, brevity.name_width)
        self._classes = _class_names(fit, class_names, brevity.name_width)
        missing = fit.schema.with_missing
        self._with_missing = range(fit.schema.n_columns) if missing is None else set(missing)
        self._levels: dict[int, list[str]] = {}

    @property
    def title(self) -> str:
        fit, tree = self.fit, self.tree
        name = "Tree" if fit.model.n_trees == 1 else f"Tree {self.index} of {fit.model.n_trees:,}"
        title = f"{name}: depth {tree.max_depth:,}, {counted(tree.n_leaves, 'leaf', 'leaves')}"
        if not self.has_steps:
            return title
        title, output = f"{title}; adds to the {fit.link.value}", self.index % fit.n_outputs
        if fit.classes is not None:
            return f"{title} of {self._classes[raw_classes(fit)[output]]}"
        if fit.quantiles:
            return f"{title} of quantile {fit.quantiles[output]:g}"
        return f"{title} of target {output}" if fit.n_outputs > 1 else title

    def lines(self, max_depth: int | None) -> Iterator[Line]:
        """Yield each node down to `max_depth`, before its children, and left before right."""
        check_limit("max_depth", max_depth, 0)
        tree = self.tree
        # For each column split on so far: which of its levels, and lastly missing, can come here.
        waiting: list[tuple[int, int, int, str, dict[int, np.ndarray]]] = [(0, -1, 0, "all", {})]
        while waiting:
            node, parent, depth, condition, arrivals = waiting.pop()
            left, column = int(tree.children_left[node]), int(tree.feature[node])
            size = counted(tree.n_node_samples[node], "row")
            if left >= 0 and depth == max_depth:
                size += f", {counted(self._count_splits(node), 'more split')}"
            elif left >= 0:
                goes_left = self._goes_left(node)
                for child, side in ((left + 1, ~goes_left), (left, goes_left)):
                    arriving = side & arrivals.get(column, True)
                    words = self._condition(node, child == left, arriving)
                    waiting.append((child, node, depth + 1, words, arrivals | {column: arriving}))
            yield Line(node, parent, depth, condition, self._outcome(node), size)

    def _count_splits(self, node: int) -> int:
        nodes, count = np.array([node]), 0
        while len(left := (children := self.tree.children_left[nodes])[children >= 0]):
            nodes, count = np.concatenate([left, left + 1]), count + len(left)
        return count

    def _goes_left(self, node: int) -> np.ndarray:
        tree = self.tree
        has_levels = self.fit.schema.n_levels[tree.feature[node]] >= 0
        levels = tree.levels_go_left(node) if has_levels else np.zeros(0, bool)
        return np.append(levels, bool(tree.missing_go_to_left[node]))

    def _condition(self, node: int, is_left: bool, arriving: np.ndarray) -> str:
        column, key = int(self.tree.feature[node]), int(self.tree.threshold_key[node])
        name = self._columns[column]
        or_missing = " or missing" if arriving[-1] and column in self._with_missing else ""
        if len(arriving) > 1:
            codes = np.flatnonzero(arriving[:-1])
            if not len(codes):
                return f"{name} is missing"
            levels = self._level_names(column)
            shown = [levels[code] for code in codes[: self.brevity.n_levels]]
            return f"{name} in {{{listed(shown, len(codes))}}}{or_missing}"
        if key == HIGHEST_KEY:
            return f"{name} is {'present' if is_left else 'missing'}"
        if part := self.tree._parts.get(node):
            name, threshold = part.label(name), part.show(key)
        else:
            threshold = self.fit.schema.show(column, key)
        if self.brevity.digits and not self.fit.schema.is_integer[column]:
            threshold = number(float(threshold), self.brevity.digits)
        return f"{name} {'<=' if is_left else '>'} {threshold}{or_missing}"

    def _level_names(self, column: int) -> list[str]:
        if column not in self._levels:
            schema = self.fit.schema
            keys = keys_of(np.arange(schema.n_levels[column], dtype=float))
            names = names_of((schema.show(column, key) for key in keys), self.brevity.name_width)
            # A level with a comma in it must not read as two.
            self._levels[column] = [f'"{name}"' if "," in name else name for name in names]
        return self._levels[column]

    def _outcome(self, node: int) -> str:
        values, most = self.values[node], self.brevity.n_outputs
        if self.has_steps:
            return f"{values[0] + 0.0:+.4g}"
        if not self.has_shares:
            return listed([number(value) for value in values[:most]], len(values))
        if not (columns := self.fit.label_columns):
            return self._shares(values, self._classes)
        each = [self._shares(values[span], self._classes[span]) for span in columns.spans[:most]]
        return listed([f"[{shares}]" for shares in each], len(columns))

    def _shares(self, values: np.ndarray, names: list[str]) -> str:
        """List the largest few class shares, in class order so that nodes are easy to compare."""
        present = np.flatnonzero(values)
        largest = present[np.argsort(-values[present], kind="stable")[: self.brevity.n_outputs]]
        shares = [f"{percent(values[at])} {names[at]}" for at in np.sort(largest)]
        return listed(shares, len(present))
