"""`help()` explains all that is public, and the manual's reference says the same."""

import inspect
import pydoc
import re
import subprocess
import sys

import numpy as np
import pytest

import gputrees
from gputrees.estimators.public import literal
from gputrees.model.tree_view import TreeView
from tests.reference import ESTIMATORS, FUNCTIONS, PAGE, methods, page, parsed, properties

CLASSES = {kind.__name__: kind for kind in (*ESTIMATORS, TreeView)}
METHODS = {
    f"{kind.__name__}.{name}": method
    for kind in CLASSES.values()
    for name, method in methods(kind).items()
}


def each(named):
    return pytest.mark.parametrize("thing", named.values(), ids=named)


@each(CLASSES | METHODS | FUNCTIONS)
def test_every_parameter_is_explained_with_its_type_and_real_default(thing):
    docstring = parsed(thing)
    assert any(docstring["Summary"])
    entries = {
        name.lstrip("*"): entry
        for entry in docstring["Parameters"]
        for name in entry.name.split(", ")
    }
    parameters = inspect.signature(thing).parameters
    assert list(entries) == [name for name in parameters if name != "self"]
    for name, entry in entries.items():
        takes, _, default = entry.type.partition(", default=")
        real = parameters[name].default
        assert takes and entry.desc, name
        assert default == ("" if real is inspect.Parameter.empty else literal(real)), name


@each(METHODS | FUNCTIONS)
def test_whatever_returns_something_says_what(thing):
    returns = inspect.signature(thing).return_annotation is not None
    assert bool(parsed(thing)["Returns"]) == returns


@pytest.mark.parametrize("kind", ESTIMATORS, ids=lambda kind: kind.__name__)
def test_every_fitted_attribute_is_explained(kind):
    explained = {entry.name for entry in parsed(kind)["Attributes"] if entry.type and entry.desc}
    assert explained == {name for name in dir(kind) if re.fullmatch("[a-z].*_|estimator", name)}


def test_every_array_of_a_tree_is_explained():
    tree = gputrees.DecisionTreeClassifier(engine="array").fit(np.eye(2), [0, 1]).tree_
    explained = {entry.name for entry in parsed(TreeView)["Attributes"]} | set(methods(TreeView))
    explained |= {name for name, member in properties(TreeView).items() if member.__doc__}
    assert explained == {name for name in dir(tree) if name[0] != "_"}


@each({"gputrees": gputrees, "dask": gputrees.dask, "TreeView": TreeView})
def test_help_points_to_no_page_that_the_wheel_lacks(thing):
    assert re.findall(r"\S+\.md\b", pydoc.render_doc(thing, renderer=pydoc.plaintext)) == []


def test_the_reference_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "Run `python -m tests.reference`."


def test_without_docstrings_a_model_is_fitted_and_its_parameters_are_checked():
    script = """
import gputrees
model = gputrees.DecisionTreeClassifier(engine="array").fit([[0], [1]], [0, 1])
print(model.predict([[1]]), model.__doc__)
model.set_params(max_depth=-1).fit([[0], [1]], [0, 1])
"""
    process = subprocess.run([sys.executable, "-OO", "-c", script], capture_output=True, text=True)
    assert process.stdout == "[1] None\n", process.stderr
    assert "'max_depth' parameter of DecisionTreeClassifier" in process.stderr
