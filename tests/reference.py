"""`python -m tests.reference` writes docs/parameters.md and the tables of docs/migrating.md."""

import inspect
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from numpydoc.docscrape import NumpyDocString

import gputrees
import gputrees.dask
from gputrees.estimators import foreign_table, parameter_table
from gputrees.estimators.public import literal, rows_for
from gputrees.model.tree_view import TreeView

PAGE = Path(__file__).resolve().parent.parent / "docs" / "parameters.md"
MIGRATING = PAGE.with_name("migrating.md")
FAMILIES = {"tree": "trees", "forest": "forests", "boosting": "boosting"}
_PUBLIC = {name: getattr(gputrees, name) for name in gputrees.__all__} | {
    f"dask.{name}": getattr(gputrees.dask, name) for name in gputrees.dask.__all__
}
FUNCTIONS = {name: each for name, each in _PUBLIC.items() if inspect.isfunction(each)}
ESTIMATORS = sorted(
    (each for each in _PUBLIC.values() if hasattr(each, "fit")),
    key=lambda kind: list(FAMILIES).index(kind._family),
)


def methods(kind):
    """The public ones that are not scikit-learn's."""
    return {
        name: method
        for name, method in inspect.getmembers(kind, inspect.isfunction)
        if name[0] != "_" and method.__module__.startswith("gputrees")
    }


def properties(kind):
    found = inspect.getmembers(kind, lambda member: isinstance(member, property | cached_property))
    return {name: member for name, member in found if name[0] != "_"}


def parsed(thing):
    return NumpyDocString(inspect.cleandoc(thing.__doc__ or ""))


def _joined(lines):
    return " ".join(" ".join(lines).split())


def _meaning(thing):
    return _joined(parsed(thing)["Summary"] + parsed(thing)["Extended Summary"])


def _returns(function):
    return ", ".join(result.type for result in parsed(function)["Returns"])


def _call(name, function):
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return f"`{name}{inspect.Signature(bare)}`"


def _table(headings, rows):
    lines = [f"| {' | '.join(row)} |" for row in (headings, *rows)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


def _named(kinds, among=ESTIMATORS):
    """Some estimators in the fewest words, such as "trees, forest classifiers"."""
    groups = {"all": among}
    for task in ("classifier", "regressor"):
        groups[f"{task}s"] = [kind for kind in among if kind._task == task]
    for family, plural in FAMILIES.items():
        groups[plural] = [kind for kind in among if kind._family == family]
        for task in ("classifier", "regressor"):
            groups[f"{family} {task}s"] = [kind for kind in groups[plural] if kind._task == task]
    groups |= {f"`{kind.__name__}`": [kind] for kind in among}
    left, words = set(kinds), []
    for name, group in groups.items():
        if group and left.issuperset(group):
            left.difference_update(group)
            words.append(name)
    return ", ".join(words)


def _sharing(items_of, kinds=ESTIMATORS):
    """For each item that `items_of` gives for some class, all those classes."""
    owners = defaultdict(list)
    for kind in kinds:
        for item in items_of(kind):
            owners[item].append(kind)
    return owners


def _shared_table(headings, rows_of):
    rows = [(name, _named(kinds), *rest) for (name, *rest), kinds in _sharing(rows_of).items()]
    return _table(
        (headings[0], "of", *headings[1:]), sorted(rows, key=lambda row: row[0].strip("`"))
    )


def _defaults(name, kinds):
    owners = _sharing(
        lambda kind: [literal(inspect.signature(kind).parameters[name].default)], kinds
    )
    usual, *others = sorted(owners, key=lambda default: -len(owners[default]))
    return "; ".join([f"`{usual}`", *(f"{_named(owners[x], kinds)} `{x}`" for x in others)])


def _parameter_sections():
    sections = defaultdict(list)
    for row in parameter_table.PARAMETERS:
        kinds = [kind for kind in ESTIMATORS if kind._parameters.get(row.name) is row]
        families = {kind._family for kind in ESTIMATORS if row.name in kind._parameters}
        among = [kind for kind in ESTIMATORS if kind._family in families]
        only = "" if kinds == among else f" ({_named(kinds, among)})"
        cells = f"`{row.name}`{only}", row.takes, _defaults(row.name, kinds), row.meaning
        sections[_named(among).replace("all", "every estimator").replace(",", " and")].append(cells)
    headings = "parameter", "takes", "default", "meaning"
    return "\n\n".join(
        f"## Parameters of {title}\n\n{_table(headings, rows)}" for title, rows in sections.items()
    )


def _method_rows(kind):
    return [(_call(name, f), _meaning(f), _returns(f)) for name, f in methods(kind).items()]


def _argument_rows(kind):
    table = parameter_table.ARGUMENTS
    rows = {row for each in methods(kind).values() for row in rows_for(kind, each, table).values()}
    return [(f"`{row.name}`", row.takes, row.meaning) for row in rows]


def _attribute_rows(kind):
    return [(f"`{name}`", _meaning(member)) for name, member in properties(kind).items()]


def _function_section(name, function):
    parameters = "\n".join(
        f"- `{each.name}` ({each.type}): {_joined(each.desc)}"
        for each in parsed(function)["Parameters"]
    )
    return (
        f"### {name}\n\n{_call(name, function)} → {_returns(function)}\n\n"
        f"{_meaning(function)}\n\n{parameters}"
    )


def page():
    families = [
        (plural, ", ".join(f"`{kind.__name__}`" for kind in ESTIMATORS if kind._family == family))
        for family, plural in FAMILIES.items()
    ]
    tree = [(f"`{each.name}`", _joined(each.desc)) for each in parsed(TreeView)["Attributes"]]
    tree += _attribute_rows(TreeView) + [row[:2] for row in _method_rows(TreeView)]
    functions = "\n\n".join(_function_section(*item) for item in FUNCTIONS.items())
    return f"""\
<!-- Written by `python -m tests.reference`, from parameter_table.py and the docstrings. -->

# Parameters, methods and attributes

{_table(("family", "estimators"), families)}

{parameter_table.PARAMETER_NOTE}
[Tables](tables.md#categories) explains categories. `help()` gives each part of this page.

{_parameter_sections()}

## Methods

{parameter_table.RESULT_NOTE}
scikit-learn's `get_params`, `set_params` and metadata routing methods are inherited. `save` writes
a [model file](file-format.md).

{_shared_table(("method", "meaning", "returns"), _method_rows)}

{_shared_table(("argument", "takes", "meaning"), _argument_rows)}

## Fitted attributes

All are read-only.

{_shared_table(("attribute", "holds"), _attribute_rows)}

## The arrays of a tree

{_meaning(TreeView)}

{_table(("name", "holds"), tree)}

## Functions

[Serving](serving.md) shows the exports and SHAP values in use, and [Dask](dask.md) a cluster.

{functions}
"""


def migrating_page():
    """The page as it is, with each other library's table made afresh."""

    def table(found):
        return _table((found[1], "gputrees"), foreign_table.LIBRARIES[found[1]]) + "\n"

    libraries = "|".join(foreign_table.LIBRARIES)
    pattern = rf"^\| ({libraries}) \| gputrees \|\n(?:\|.*\n)*"
    text, count = re.subn(pattern, table, MIGRATING.read_text(encoding="utf-8"), flags=re.M)
    assert count == len(foreign_table.LIBRARIES)
    return text


if __name__ == "__main__":
    MIGRATING.write_text(migrating_page(), encoding="utf-8")
    PAGE.write_text(page(), encoding="utf-8")
