"""Two pretend GPUs under the real CuPy binaries: host memory, and kernels built by g++.

Under `ci/pretend-gpu` this package is `pretend_gpu`. Start with `machine.py` and `streams.py`.
"""

from pathlib import Path

# `build.py` is the emulator's, and with it come the scheduler and the cache of compiled kernels.
__path__.append(str(Path(__file__).parents[1] / "emulator"))
