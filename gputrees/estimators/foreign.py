"""Answers a parameter of cuML, XGBoost or LightGBM with an error that names ours."""

import inspect
import re
from collections.abc import Callable, Container
from functools import cache, wraps
from typing import Any

from gputrees.estimators.foreign_table import LIBRARIES

_NAME = re.compile(r"`(\w+)(?:=[^`]*)?`")
_LINK = re.compile(r"\[([^]]*)\]\([^)]*\)")


@cache
def rows_by_name() -> dict[str, list[tuple[str, str, str]]]:
    """Map each foreign name to its rows, as the library, their cell and ours without links."""
    rows: dict[str, list[tuple[str, str, str]]] = {}
    for library, table in LIBRARIES.items():
        for theirs, ours in table:
            for name in _NAME.findall(theirs):
                rows.setdefault(name, []).append((library, theirs, _LINK.sub(r"\1", ours)))
    return rows


def _lacking(kind: Any, ours: str) -> str:
    """Say so if the estimator does not have the parameter or method that a cell opens with."""
    known = {*kind._parameters, *inspect.signature(kind.fit).parameters, *dir(kind)}
    if (opening := re.match(r"`(\w+)", ours)) and opening[1] not in known:
        return f" ({kind.__name__} has no {opening[1]}.)"
    return ""


def _advice(kind: type, name: str, value: Any) -> list[str]:
    """Write a line for each different answer. A value such as "poisson" picks the rows with it."""
    rows, libraries = rows_by_name()[name], dict[str, list[str]]()
    with_value = [row for row in rows if isinstance(value, str) and f'"{value}"' in row[1]]
    for library, _, ours in with_value or rows:
        libraries.setdefault(ours, []).append(library)
    return [
        f"- {name} ({', '.join(theirs)}): {ours}{_lacking(kind, ours)}"
        for ours, theirs in libraries.items()
    ]


def refuse_foreign(
    kind: type, keywords: dict[str, Any], taken: Container[str], error: type[Exception], what: str
) -> None:
    """Raise `error` if any keywords are another library's and not `taken`, and explain them all.

    `what` opens the message, and has `{}` for the first such name.
    """
    if names := [name for name in keywords if name not in taken and name in rows_by_name()]:
        lines = [line for name in names for line in _advice(kind, name, keywords[name])]
        raise error("\n".join([f"{what.format(repr(names[0]))}. In gputrees:", *lines]))


def refusing_foreign(kind: type, method: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a method of `kind` in `refuse_foreign`. Its signature and docstring stay as they are."""
    signature, title = inspect.signature(method), f"{kind.__name__}.{method.__name__}"
    what = f"{title}() got an unexpected keyword argument {{}}"

    @wraps(method)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        if keywords:
            refuse_foreign(kind, keywords, signature.parameters, TypeError, what)
        return method(*arguments, **keywords)

    vars(checked)["__signature__"] = signature  # Not every reader follows `__wrapped__`.
    checked.__module__, checked.__qualname__ = kind.__module__, title
    return checked
