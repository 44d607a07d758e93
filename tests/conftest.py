import os

import pytest
from hypothesis import HealthCheck, settings

from gputrees.engines.choice import choose_gpu
from tests.engines import THREE_ENGINES, using

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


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


@pytest.fixture(params=THREE_ENGINES)
def engine(request):
    """Runs the test once on each engine."""
    with using(request.param):
        yield request.param
