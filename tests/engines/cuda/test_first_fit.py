"""What a user waits for once: each module takes NVRTC 0.1 s, and one with CUB's headers 1.5 s."""

import json
import subprocess
import sys

import pytest

FIT = """
import json, sys
import cupy, numpy, gputrees
from pretend_gpu import machine
name, library, dtype = sys.argv[1:]
X = sys.modules[library].asarray(numpy.random.default_rng(0).normal(size=(600, 4)).astype(dtype))
with machine.logging() as log:
    getattr(gputrees, name)(2).fit(X, X[:, 0] > X[:, 1])
print(json.dumps([entry.name for entry in log if entry.kind == "compile"]))
"""


@pytest.mark.gpu
@pytest.mark.usefixtures("pretend")
@pytest.mark.parametrize(
    ("fit", "most"),
    [
        ("RandomForestClassifier numpy float32", 75),
        ("RandomForestRegressor cupy float64", 105),
        ("GradientBoostingClassifier numpy float32", 90),
    ],
)
def test_a_first_fit_compiles_few_modules_and_none_with_cub(fit, most):
    modules = json.loads(subprocess.check_output([sys.executable, "-c", FIT, *fit.split()]))
    assert 10 < len(modules) <= most
    assert not [module for module in modules if "cub" in module]


@pytest.mark.gpu
def test_each_kind_of_job_that_warms_the_cache_launches_kernels(pretend):
    from tests.engines.cuda import warm  # It imports CuPy.

    first_of_each_kind = dict(reversed([(job, arguments) for job, *arguments in warm.jobs()]))
    assert len(first_of_each_kind) == 3
    for job, arguments in first_of_each_kind.items():
        with pretend.logging() as log:
            job(*arguments)
        assert any(entry.name.startswith("search_") for entry in log)
