"""Completes a public estimator from the parameter table: its checks and its `help()`."""

import inspect
import textwrap
from collections.abc import Callable, Iterable
from types import FunctionType, UnionType
from typing import Any, TypeVar, get_args

from gputrees.estimators.foreign import refusing_foreign
from gputrees.estimators.parameter_table import (
    ARGUMENTS,
    PARAMETER_NOTE,
    PARAMETERS,
    RESULT_NOTE,
    Argument,
    Parameter,
)

Kind = TypeVar("Kind", bound=type)
Row = TypeVar("Row", Parameter, Argument)
_WITH_FOREIGN_KEYWORDS = ("__init__", "fit", "predict", "predict_proba")


def public(family: str, task: str) -> Callable[[Kind], Kind]:
    """Give a class the rows of the table that its signatures name, and write them into its docs."""

    def complete(kind: Any) -> Any:
        kind._family, kind._task = family, task
        kind._parameters = rows_for(kind, kind.__init__, PARAMETERS)
        attributes = []
        for name, member in inspect.getmembers(kind):
            if name.startswith("_"):
                continue
            if isinstance(member, FunctionType) and member.__module__.startswith(__package__):
                _explain_arguments(kind, member)
            elif isinstance(member, property):
                holds = inspect.signature(member.fget).return_annotation  # type: ignore[arg-type]
                kinds = get_args(holds) if isinstance(holds, UnionType) else [holds]
                holds = " or ".join(each.__name__ for each in kinds)
                attributes.append((f"{name} : {holds}", member.__doc__ or ""))
        for name in _WITH_FOREIGN_KEYWORDS:
            if hasattr(kind, name):
                setattr(kind, name, refusing_foreign(kind, getattr(kind, name)))
        if kind.__doc__:  # `python -OO` drops docstrings.
            kind.__doc__ = (
                inspect.cleandoc(kind.__doc__)
                + _parameters_section(kind.__init__, kind._parameters)
                + _section("Attributes", attributes)
                + f"\n\nNotes\n-----\n{_filled(PARAMETER_NOTE)}\n\n{_filled(RESULT_NOTE)}"
            )
        return kind

    return complete


def rows_for(kind: Any, method: Any, table: list[Row]) -> dict[str, Row]:
    """For each parameter of a method, find the first row of its name that fits the class."""
    traits = {kind._family, kind._task}
    fitting = {row.name: row for row in reversed(table) if traits.issuperset(row.of.split())}
    return {name: fitting[name] for name in inspect.signature(method).parameters if name != "self"}


def _explain_arguments(kind: type, method: FunctionType) -> None:
    """Add a method's arguments to its docstring, unless a class that shares it has done so."""
    if method.__doc__ and "\nParameters\n" not in method.__doc__:
        summary, *returns = inspect.cleandoc(method.__doc__).partition("\n\nReturns\n")
        arguments = _parameters_section(method, rows_for(kind, method, ARGUMENTS))
        method.__doc__ = "".join([summary, arguments, *returns])


def literal(value: Any) -> str:
    return repr(value).replace("'", '"')


def _parameters_section(method: Any, rows: dict[str, Row]) -> str:
    signature, entries = inspect.signature(method), []
    for name, row in rows.items():
        default = signature.parameters[name].default
        ending = "" if default is signature.empty else f", default={literal(default)}"
        entries.append((f"{name} : {row.takes}{ending}", row.meaning))
    return _section("Parameters", entries)


def _section(title: str, entries: Iterable[tuple[str, str]]) -> str:
    body = "".join(f"\n{heading}\n{_filled(text, '    ')}" for heading, text in entries)
    return body and f"\n\n{title}\n{'-' * len(title)}{body}"


def _filled(text: str, indent: str = "") -> str:
    lines = textwrap.wrap(" ".join(text.split()), 72, break_on_hyphens=False)
    return "\n".join(indent + line for line in lines)
