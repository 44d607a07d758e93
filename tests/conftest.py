import os
import re
import signal
import sys
from contextlib import suppress
from importlib import import_module

import numpy as np
import pytest

from gputrees.engines.choice import choose_gpu
from gputrees.engines.gpus import has_nvidia_card
from tests.engines.choice import IS_PRETEND, THREE_ENGINES, using

# The GPU tests also run on machines that have pytest and no other test tool.
with suppress(ModuleNotFoundError):
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")

# Generous, as a test may have to compile kernels on a busy machine. `--timeout` overrides it.
_SECONDS_FOR_A_TEST = 600
_MISSING_PACKAGE = re.compile(r"ModuleNotFoundError: No module named '(?!gputrees|tests)(\w+)")


class LeaveOutMissing:
    """On such a machine, tests that need an absent package are left out, and the rest run."""

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector):
        report = yield
        if report.failed and (missing := _MISSING_PACKAGE.search(report.longreprtext)):
            report.outcome = "skipped"
            report.longrepr = str(collector.path), 1, f"needs {missing[1]}"
        return report


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    # In pyproject.toml, the limit would be an unknown option wherever pytest-timeout is absent.
    if config.pluginmanager.has_plugin("timeout") and config.option.timeout is None:
        config.option.timeout = _SECONDS_FOR_A_TEST
    # A hook of this file would not see a folder whose own conftest.py fails to import.
    if os.environ.get("GPUTREES_REQUIRE_GPU"):
        config.pluginmanager.register(LeaveOutMissing())


def pytest_collection_modifyitems(items):
    if not IS_PRETEND:
        items[:] = [item for item in items if "pretend" not in item.fixturenames]
        if not has_nvidia_card() or choose_gpu("cuda:1", None, False) is None:
            items[:] = [item for item in items if not item.get_closest_marker("two_gpus")]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and choose_gpu("cuda", None, False) is None:
        pytest.skip("needs an NVIDIA GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """On a machine that is meant to have a GPU, a skipped GPU test is a failure."""
    report = yield
    if report.skipped and item.get_closest_marker("gpu") and os.environ.get("GPUTREES_REQUIRE_GPU"):
        report.outcome, report.longrepr = "failed", f"A GPU test was skipped: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def seeded():
    """An estimator with no `random_state` draws its seed from NumPy's global generator."""
    np.random.seed(0)


@pytest.fixture(autouse=True)
def no_open_figures():
    """A figure that one test left open would be the current one in the next."""
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(params=THREE_ENGINES)
def engine(request):
    """Runs the test once on each engine."""
    with using(request.param):
        yield request.param


@pytest.fixture
def ctrl_c():
    """Makes SIGINT raise KeyboardInterrupt. A process started in the background ignores it."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def cupy():
    return import_module("cupy")


@pytest.fixture
def pretend(cupy):
    """The pretend device's `machine` module. Tests that take it are left out on a real card."""
    return import_module("pretend_gpu.machine")
