"""Builds with g++ what CuPy hands to NVRTC."""

import os
import re
from functools import cache
from pathlib import Path

import cupy

from . import machine
from .build import CUDA_HEADER, FLAGS, KERNEL, built, kernel_library, library_of
from .driver_api import Module, modules

_OWN_HEADERS = Path(__file__).parent / "cupy_kernels.h"
# CuPy puts these before every source, and `cupy_kernels.h` has them all.
_INCLUDE = re.compile(r"#include .(cupy/(complex|carray|atomics|float16|math_constants)|cub)\W.*")
# A card's signed integers wrap, and NVRTC forgives what g++ calls an error.
_LENIENT = ("-fwrapv", "-fpermissive", "-w")


@cache
def _flags_for_cupys_kernels() -> list[str]:
    """Their headers are compiled once, which makes each kernel several times quicker to build."""
    headers = Path(cupy.__file__).parent / "_core" / "include"
    flags = [*_LENIENT, f"-I{headers}", f"-DFOR_CUPY={cupy.__version__}"]  # which keys the cache
    source = _OWN_HEADERS.read_text().replace('#include "cuda.h"', CUDA_HEADER)
    path = built(".h.gch", source, ["-x", "c++-header", *FLAGS, "-O1", *flags])
    return [*flags, "-include", str(path.with_suffix(""))]


def compile_module(compile_with_nvrtc, source, options=(), *more, **settings):
    """With PRETEND_GPU_NVRTC=1, NVRTC compiles it too, with CuPy's own cache, as for a card."""
    is_cupys = "#include <cupy/carray.cuh>" in source
    machine.note("compile", name=" ".join(KERNEL.findall(source)))
    if os.environ.get("PRETEND_GPU_NVRTC") == "1":
        module = compile_with_nvrtc(source, options, *more, **settings)
    else:
        module = cupy.cuda.function.Module()
        module.load(b"")
    definitions = [option for option in options if option.startswith("-D")]
    if is_cupys or definitions:
        flags = [*_flags_for_cupys_kernels(), *definitions]
        library = kernel_library("", _INCLUDE.sub("", source), flags)
    else:
        library = library_of(source)
    modules[module.ptr] = Module(library, machine.current.device, is_cupys)
    return module
