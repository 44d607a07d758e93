"""Finds the user's own line, for a warning to point at."""

import sys


def users_stack_level() -> int:
    """The `stacklevel` of the nearest caller outside the package."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("gputrees."):
        frame, level = frame.f_back, level + 1
    return level
