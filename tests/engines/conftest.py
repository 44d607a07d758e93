import pytest

from gputrees.engines.cuda import cuda_engine
from tests.engines.choice import IS_PRETEND, MAKERS
from tests.engines.cuda.emulator import QUICK, emulated_engine


def _small_gpu_engine(**options):
    return cuda_engine(0, **QUICK._replace(**options)._asdict())


def _default_gpu_engine(**options):
    return cuda_engine(0, **options)


CUDA_MAKERS = [
    pytest.param(emulated_engine, id="emulated"),
    pytest.param(_default_gpu_engine, id="gpu", marks=pytest.mark.gpu),
]
if not IS_PRETEND:  # There, small blocks would only repeat the emulator.
    CUDA_MAKERS += [pytest.param(_small_gpu_engine, id="gpu-small-blocks", marks=pytest.mark.gpu)]


@pytest.fixture(params=CUDA_MAKERS)
def make_engine(request):
    """Builds the CUDA engine from some options: on the emulator, and on a GPU if there is one."""
    return request.param


@pytest.fixture(params=[pytest.param(MAKERS["cpu"], id="cpu"), *CUDA_MAKERS])
def make_fused(request):
    """Builds each engine that has kernels of its own."""
    return request.param


@pytest.fixture
def gpu_engine():
    return cuda_engine(0)
