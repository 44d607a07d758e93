"""The CUDA engine: fused kernels, compiled at run time by CuPy. Importing it touches no GPU.

Start with `growth.py`. The kernels are in `kernels/`.
"""

from functools import cache

from gputrees.engines.contract import Engine
from gputrees.engines.cuda.engine import CudaEngine, DeviceArrayEngine
from gputrees.engines.cuda.options import Options
from gputrees.engines.cuda.runtime import CupyRuntime

__all__ = ["CudaEngine", "Options", "cuda_engine", "cupy_array_engine"]


@cache
def _runtime(index: int) -> CupyRuntime:
    """Return the device's one runtime, so that its kernels are loaded only once."""
    return CupyRuntime(index)


def cuda_engine(index: int, **options: int) -> CudaEngine:
    """Make the fused engine for a GPU. Only tests and benchmarks set fields of `Options`."""
    return CudaEngine(_runtime(index), Options(**options))


def cupy_array_engine(index: int) -> Engine:
    """Make the array engine for the GPU with this number."""
    return DeviceArrayEngine(_runtime(index), Options())
