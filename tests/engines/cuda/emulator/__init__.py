"""The real kernels and the real launch code, run on the CPU over NumPy arrays."""

from gputrees.engines.cuda import CudaEngine, Options
from tests.engines.cuda.emulator.runtime import EmulatedRuntime, KernelError

__all__ = ["EmulatedRuntime", "KernelError", "emulated_engine"]

# Few threads to a block keep the emulator quick, and small tiles reach every path on small data.
QUICK = Options(
    threads=32,
    small_threads=32,
    search_threads=32,
    fill_threads=64,
    tile_threads=32,
    traversal_threads=32,
    boosting_search_threads=32,
    boosting_tile_threads=32,
    least_tile_rows=256,
    blocks_per_processor=2,
    few_rows=64,
    chunk_size=2**16,
)


def emulated_engine(**options: int) -> CudaEngine:
    """The CUDA engine on an emulated device. `options` are fields of `Options`."""
    return CudaEngine(EmulatedRuntime(), QUICK._replace(**options))
