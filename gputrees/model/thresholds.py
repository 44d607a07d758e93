"""Thresholds that scikit-learn's `export_graphviz` can print for a split on a category.

It writes `f"{name} <= {round(threshold[node], digits)}"`, and knows no other kind of split. So the
NaN at such a node rounds to its set of levels: `city <= {Oslo, Rome}`, as Python writes a subset.
"""

import html
from collections.abc import Callable
from typing import Any

import numpy as np

_MOST_LEVELS = 8


class _LevelSet(np.float64):
    list_levels: Callable[[], list[Any]]

    def __round__(self, digits: Any = None) -> Any:
        levels = self.list_levels()
        # Graphviz reads entities in both its kinds of label, so no level can end one.
        shown = [html.escape(str(each)).replace("\\", "&#92;") for each in levels[:_MOST_LEVELS]]
        if len(levels) > _MOST_LEVELS:
            shown.append(f"+{len(levels) - _MOST_LEVELS:,} more")
        return f"{{{', '.join(shown)}}}"


class Thresholds(np.ndarray):
    """Any array that is made from this one is ordinary."""

    left_levels: Callable[[int], list[Any]] | None = None

    def __getitem__(self, index: Any) -> Any:
        found, left_levels = np.asarray(self)[index], self.left_levels
        if left_levels and isinstance(index, int | np.integer) and np.isnan(found):
            found = _LevelSet(found)
            found.list_levels = lambda: left_levels(int(index))
        return found

    def __iter__(self) -> Any:
        return iter(np.asarray(self))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)
