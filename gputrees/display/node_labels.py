"""Puts one tree into words, node by node, for both its text and its picture."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gputrees.core.keys import HIGHEST_KEY, keys_of
from gputrees.display.statistics import fit_of
from gputrees.display.wording import column_names, counted, listed, names_of, number, percent
from gputrees.model.fitted import LeafKind
from gputrees.model.tree_view import TreeView


class Brevity(NamedTuple):
    name_width: int
    n_levels: int | None  # listed in a set
    n_outputs: int  # classes or targets listed in a node
    digits: int | None  # of a float threshold; None is exact


class Line(NamedTuple):
    node: int
    parent: int  # -1 for the root
    depth: int
    condition: str  # that leads here from the parent
    outcome: str
    size: str


def check_limit(name: str, limit: Any, lowest: int) -> None:
    if limit is not None and not (isinstance(limit, int | np.integer) and limit >= lowest):
        raise ValueError(f"{name} must be an integer of {lowest} or more, or None. Got {limit!r}.")


class NodeLabels:
    def __init__(self, model: Any, tree: int, brevity: Brevity) -> None:
        self.fit = fit = fit_of(model)
        n_trees = fit.model.n_trees
        if not (isinstance(tree, int | np.integer) and -n_trees <= tree < n_trees):
            raise ValueError(
                f"There is no tree={tree!r}: the model has {counted(n_trees, 'tree')}, "
                "numbered from 0."
            )
        self.index, self.brevity = int(tree) % n_trees, brevity
        self.tree = TreeView(fit, self.index)
        self.values = self.tree.value.reshape(self.tree.node_count, -1)
        self.has_shares = fit.leaf_kind is LeafKind.CLASS_WEIGHTS
        self.has_steps = fit.leaf_kind is LeafKind.STEPS
        self._columns = column_names(fit.schema, brevity.name_width)
        self._classes = names_of(() if fit.classes is None else fit.classes, brevity.name_width)
        if fit.classes is not None and fit.classes.dtype.kind in "iuf":
            self._classes = [f"class {name}" for name in self._classes]
        self._levels: dict[int, list[str]] = {}

    @property
    def title(self) -> str:
        fit, tree = self.fit, self.tree
        name = "Tree" if fit.model.n_trees == 1 else f"Tree {self.index} of {fit.model.n_trees:,}"
        title = f"{name}: depth {tree.max_depth:,}, {counted(tree.n_leaves, 'leaf', 'leaves')}"
        if not self.has_steps:
            return title
        title += f"; adds to the {fit.link.value}"
        if fit.classes is None:
            return title
        return f"{title} of {self._classes[self.index % fit.n_outputs if fit.n_outputs > 1 else 1]}"

    def lines(self, max_depth: int | None) -> Iterator[Line]:
        """Each node down to `max_depth`, before its children and left before right."""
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
        name, or_missing = self._columns[column], " or missing" if arriving[-1] else ""
        if len(arriving) > 1:
            codes = np.flatnonzero(arriving[:-1])
            if not len(codes):
                return f"{name} is missing"
            levels = self._level_names(column)
            shown = [levels[code] for code in codes[: self.brevity.n_levels]]
            return f"{name} in {{{listed(shown, len(codes))}}}{or_missing}"
        if key == HIGHEST_KEY:
            return f"{name} is {'present' if is_left else 'missing'}"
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
        present = np.flatnonzero(values)
        largest = present[np.argsort(-values[present], kind="stable")[:most]]
        shares = [f"{percent(values[at])} {self._classes[at]}" for at in largest]
        return listed(shares, len(present))
