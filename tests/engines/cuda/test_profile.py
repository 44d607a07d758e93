"""The profiler's one run on a GPU should not be its first."""

import time

import pytest

from benchmarks import cuda_profile
from gputrees.engines.cuda.runtime import CupyRuntime
from tests.engines.cuda.emulator import QUICK, EmulatedRuntime


def test_the_profiler_times_each_kernel_and_tries_each_option(capsys):
    clock = cuda_profile.Clock(time.perf_counter, lambda start, stop: stop - start)
    profiler = cuda_profile.Profiler(EmulatedRuntime(), clock, QUICK)
    cuda_profile.report(profiler, n_rows=40, n_trees=1, sweep_seconds=600)
    printed = capsys.readouterr().out
    options = [name for sweep in cuda_profile.SWEEPS.values() for name in sweep]
    for name in ("search_small", "fill_histograms", "add_leaves", *options):
        assert f"| {name} |" in printed


@pytest.mark.gpu
def test_the_profiler_marks_the_kernels_of_every_round_with_events(capsys):
    profiler = cuda_profile.Profiler(CupyRuntime(0), cuda_profile.event_clock(), QUICK)
    cuda_profile.report(profiler, n_rows=100, n_trees=4, sweep_seconds=0)
    assert "| round_derivatives | 5 |" in capsys.readouterr().out
