"""Doubts about a table that can be read, but perhaps not as its owner meant."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from gputrees.core.callers import users_stack_level

_MOST_WARNINGS = 10
_listener: ContextVar[Callable[[Warning], None] | None] = ContextVar("listener", default=None)


class TableWarning(UserWarning):
    """A column is probably not read as it was meant: the message names it, a value and the fix."""


def warn(doubts: Sequence[str]) -> None:
    """Warn of each doubt, up to a limit, from the line that called gputrees."""
    if not doubts:
        return
    messages = list(doubts[:_MOST_WARNINGS])
    if n_more := len(doubts) - len(messages):
        messages[-1] += f" Further columns in doubt: {n_more:,}."
    for message in messages:
        if listener := _listener.get():
            listener(TableWarning(message))
        else:
            warnings.warn(message, TableWarning, stacklevel=users_stack_level())


@contextmanager
def warnings_to(listener: Callable[[Warning], None]) -> Iterator[None]:
    """Hand this thread's warnings to `listener`. `warnings.catch_warnings` is not thread-safe."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
