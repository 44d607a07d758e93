"""Imports Matplotlib when it is first needed, and makes the axes for a chart."""

from typing import TYPE_CHECKING, Any

from gputrees.core.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# For any text that holds a user's names, which matplotlib would otherwise read as TeX.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def pyplot() -> Any:
    return require("matplotlib.pyplot", "plot")


def new_chart(width: float, height: float) -> "Axes":
    ax = pyplot().subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax
