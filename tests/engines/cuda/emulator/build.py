"""CUDA source to a shared library, by g++. Builds are kept on disk, named by their content."""

import ctypes
import fcntl
import hashlib
import os
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from gputrees.engines.cuda.signatures import kernels_in

HERE = Path(__file__).parent
CACHE = Path(tempfile.gettempdir()) / f"gputrees-emulator-{os.getuid()}"
FLAGS = (
    "-std=c++17",
    "-fPIC",
    "-ffp-contract=off",
    "-fno-strict-aliasing",
    "-fno-exceptions",
    "-fcf-protection=none",  # a shadow stack would refuse the jumps between fibers
    f"-I{HERE}",
)

_DYNAMIC_SHARED = re.compile(r"extern __shared__ (?:__align__\(\d+\) )?(\w+) (\w+)\[\];")
_STATIC_SHARED = re.compile(r"__shared__ [^;\[]*?(\w+)(?:\[[^;]*\])?;")


def _built(suffix: str, source: str, *commands: list[str]) -> Path:
    """The output of the last command. Each reads the source or its predecessor's output."""
    content = repr((source, commands, (HERE / "cuda.h").read_text())).encode()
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
                    subprocess.run(["g++", step, *command, "-o", output], check=True)
                    step = output
                step.rename(target)
    return target


@cache
def library_of(source: str, preempt: bool = False) -> ctypes.CDLL:
    """A library with `launch`, and an entry `run_<kernel>` for each kernel.

    With `preempt`, a thread can lose its turn before any store, which exposes a missing atomic.
    """
    scheduler = _built(".o", (HERE / "scheduler.cpp").read_text(), [*FLAGS, "-O2", "-c"])
    entries = "".join(
        f'extern "C" void run_{name}(void** arguments) {{ emulator::call({name}, arguments); }}\n'
        for name in kernels_in(source)
    )
    source = _DYNAMIC_SHARED.sub(r"\1* \2 = (\1*)emulator::dynamic_shared;", source)
    source = _STATIC_SHARED.sub(
        r"\g<0> { static long last; emulator::poison_once(&\1, sizeof \1, &last); }", source
    )
    path = _built(
        ".so",
        f'#include "cuda.h"\n{source}\n{entries}',
        [*FLAGS, "-O1", "-c", *(["-fsanitize=thread"] if preempt else [])],
        # Linked apart, so that the scheduler's hooks stand in for the sanitizer's library.
        [str(scheduler), "-shared", "-Wl,-Bsymbolic"],
    )
    library = ctypes.CDLL(str(path))
    library.launch.restype = ctypes.c_char_p
    library.launch.argtypes = (
        *(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint),
        *(ctypes.c_void_p, ctypes.c_long, ctypes.c_ulonglong),
    )
    return library
