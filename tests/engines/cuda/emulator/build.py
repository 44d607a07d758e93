"""CUDA source to a shared library, by g++. Builds are kept on disk, named by their content.

The pretend device builds with this too, so it imports nothing of the project.
"""

import ctypes
import fcntl
import hashlib
import os
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
CACHE = Path(tempfile.gettempdir()) / f"gputrees-emulator-{os.getuid()}"
FLAGS = (
    "-std=c++17",
    "-fPIC",
    "-fno-plt",
    "-ffp-contract=off",
    "-fno-strict-aliasing",
    "-fno-exceptions",
    "-fcf-protection=none",  # a shadow stack would refuse the jumps between fibers
)
CUDA_HEADER = (HERE / "cuda.h").read_text().replace("#pragma once", "")

KERNEL = re.compile(r"__global__\s+void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\s*\(", re.S)
_DYNAMIC_SHARED = re.compile(r"extern __shared__ (?:__align__\(\d+\) )?([\w ]+) (\w+)\[\];")
_STATIC_SHARED = re.compile(r"__shared__ [^;\[]*?(\w+)(?:\[[^;]*\])?;")


def built(suffix: str, source: str, *commands: list[str]) -> Path:
    """The output of the last command. Each reads the source or its predecessor's output."""
    content = repr((source, commands)).encode()
    target = CACHE / f"{hashlib.sha256(content).hexdigest()[:24]}{suffix}"
    CACHE.mkdir(mode=0o700, exist_ok=True)
    with open(f"{target}.lock", "w") as lock:
        # Parallel test workers wait for one build, and none sees half a file.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as folder:
                step = Path(folder) / "source.cpp"
                step.write_text(source)
                for number, command in enumerate(commands):
                    output = Path(folder) / f"step{number}.o"
                    subprocess.run(["g++", *command, step, "-o", output], check=True)
                    step = output
                step.rename(target)
    return target


@cache
def _scheduler_path() -> Path:
    source = (HERE / "scheduler.cpp").read_text().replace('#include "cuda.h"', CUDA_HEADER)
    return built(".so", source, [*FLAGS, "-O2", "-shared", "-Wl,-Bsymbolic-functions"])


@cache
def scheduler() -> ctypes.PyDLL:
    """The library with `launch`. Its state is global, so a launch keeps Python's lock."""
    library = ctypes.PyDLL(str(_scheduler_path()))
    library.launch.restype = ctypes.c_char_p
    library.launch.argtypes = (
        *(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint),
        *(ctypes.c_void_p, ctypes.c_long, ctypes.c_ulonglong, ctypes.c_bool),
    )
    return library


def kernel_library(prelude: str, source: str, flags: list[str]) -> ctypes.CDLL:
    """A library with `run_<kernel>` and `sizes_<kernel>` for each kernel of `source`."""
    entries = "".join(
        f'extern "C" void run_{name}(void** arguments) {{ emulator::call({name}, arguments); }}\n'
        f'extern "C" const int* sizes_{name}() {{ return emulator::parameter_sizes({name}); }}\n'
        for name in KERNEL.findall(source)
    )
    source = _DYNAMIC_SHARED.sub(r"\1* \2 = (\1*)emulator::dynamic_shared;", source)
    source = _STATIC_SHARED.sub(
        r"\g<0> { static long last; emulator::poison_once(&\1, sizeof \1, &last); }", source
    )
    path = built(
        ".so",
        f"{prelude}\n{source}\n{entries}",
        [*FLAGS, "-O1", "-c", *flags],
        # Linked apart, so that the scheduler's hooks stand in for the sanitizer's library. What the
        # kernels need of the C libraries, Python has loaded.
        ["-shared", "-nostdlib", "-Wl,-Bsymbolic,--no-as-needed", str(_scheduler_path())],
    )
    return ctypes.CDLL(str(path))


@cache
def library_of(source: str, preempt: bool = False) -> ctypes.CDLL:
    """With `preempt`, a thread may lose its turn before any store, to expose a missing atomic."""
    return kernel_library(CUDA_HEADER, source, ["-fsanitize=thread"] if preempt else [])
