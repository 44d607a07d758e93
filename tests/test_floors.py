"""The lowest versions that gputrees allows. `ci/floors` runs other tests on them."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
REQUIREMENTS = {
    requirement.name: requirement
    for group in (PROJECT["dependencies"], *PROJECT["optional-dependencies"].values())
    for requirement in map(Requirement, group)
}
# What cuDF, cuML and dask-cuda 26.10 ask of the packages that they share with gputrees.
RAPIDS = [
    "cupy-cuda13x>=14.0.1,!=14.1.0",
    "dask>=2026.7.1,<2026.7.2",
    "joblib>=0.11",
    "numba>=0.60.0,<0.65.0",
    "numpy>=2.0,<3.0",
    "scikit-learn>=1.6",
    "scipy>=1.14.0",
    "treelite>=4.7.2,<5.0.0",
]


def floor(requirement):
    (bound,) = (each.version for each in requirement.specifier if each.operator == ">=")
    return Version(bound)


@pytest.mark.parametrize("theirs", RAPIDS)
def test_some_version_suits_both_gputrees_and_rapids(theirs):
    theirs = Requirement(theirs)
    ours = REQUIREMENTS[theirs.name]
    assert max(floor(ours), floor(theirs)) in ours.specifier & theirs.specifier


def test_importing_gputrees_does_not_depend_on_the_private_layout_of_scikit_learns_trees():
    code = "import sys; sys.modules['sklearn.tree._tree'] = None; import gputrees"
    subprocess.run([sys.executable, "-c", code], check=True)
