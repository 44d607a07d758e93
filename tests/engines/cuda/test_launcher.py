"""No launch reaches a device with arguments that its kernel would misread."""

import subprocess
import sys

import numpy as np
import pytest

from gputrees.engines.cuda import programs
from gputrees.engines.cuda.launcher import Launcher
from tests.engines.cuda.emulator import EmulatedRuntime, emulated_engine

GOOD = {
    "seeds": np.zeros(2, np.int64),
    "n_rows": 5,
    "n_draws": 5,
    "n_shares": 1,
    "counts": np.zeros((2, 5), np.int32),
}


def count_draws(n_blocks=2, n_threads=32, shared_bytes=0, **changes):
    launcher, arguments = Launcher(EmulatedRuntime()), (GOOD | changes).values()
    launcher.launch(
        programs.PREPARATION,
        "count_draws",
        n_blocks,
        n_threads,
        *arguments,
        shared_bytes=shared_bytes,
    )
    return launcher.runtime.launches.total()


@pytest.mark.parametrize(
    "changes",
    [
        {"seeds": np.zeros(2, np.int32)},
        {"seeds": np.zeros(4, np.int64)[::2]},
        {"seeds": [0, 0]},
        {"seeds": 0},
        {"n_rows": 5.0},
        {"n_rows": np.array([5], np.int32)},
        {"counts": np.zeros((5, 2), np.int32).T},
    ],
)
def test_an_argument_of_the_wrong_kind_is_refused_by_name(changes):
    with pytest.raises(TypeError, match=f"count_draws takes .* as `{next(iter(changes))}`"):
        count_draws(**changes)


def test_an_extra_argument_is_refused():
    with pytest.raises(TypeError, match="takes 5 arguments, not 6"):
        count_draws(extra=1)


def test_a_number_too_large_for_its_parameter_is_refused():
    with pytest.raises(OverflowError):
        count_draws(n_rows=np.int64(2**31))


@pytest.mark.parametrize(
    "shape", [{"n_blocks": 2**31}, {"n_threads": 48}, {"n_threads": 2048}, {"shared_bytes": 2**17}]
)
def test_a_shape_that_the_device_cannot_run_is_refused(shape):
    with pytest.raises(ValueError, match="cannot run as"):
        count_draws(**shape)


def test_an_empty_grid_is_not_launched():
    assert (count_draws(n_blocks=0), count_draws(n_blocks=2)) == (0, 1)


def test_a_struct_needs_exactly_its_fields():
    with pytest.raises(TypeError, match="Frontier has the fields"):
        Launcher(EmulatedRuntime()).struct("Frontier", n_nodes=1)


def test_a_block_larger_than_its_kernel_allows_is_refused():
    with pytest.raises(ValueError, match="small_threads must be"):
        emulated_engine(small_threads=256)


def test_importing_the_engine_does_not_import_cupy():
    check = "import sys, gputrees.engines.cuda; assert 'cupy' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)
