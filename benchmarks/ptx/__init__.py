"""Runs the kernels' PTX on the CPU, warp by warp, and counts what a GPU would issue.

The counts are not times: they know nothing of latency or caches, and take each PTX instruction
for a fixed number of machine instructions. With `races.py`, the same interpreter finds races. It
needs NVRTC and g++.
"""

from benchmarks.ptx.runtime import Launch, PtxRuntime

__all__ = ["Launch", "PtxRuntime"]
