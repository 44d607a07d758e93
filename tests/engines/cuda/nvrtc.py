"""Compiles a program as CuPy would, with no GPU, and reads back what the compiler made of it."""

import re
import struct
from functools import cache
from typing import NamedTuple

from gputrees.engines.cuda.sources import COMPILER_OPTIONS, Program

# CuPy adds the last two to every compilation.
OPTIONS = (*COMPILER_OPTIONS, "-ftz=true", "--device-as-default-execution-space")
_PARAMETER_ATTRIBUTE = 0x17
_SIZED_FORMAT = 4


class Compiled(NamedTuple):
    """One kernel."""

    registers: int
    shared_bytes: int  # static
    stack_bytes: int
    spill_bytes: int
    parameter_sizes: list[int]


def _sections(cubin: bytes) -> dict[str, bytes]:
    """The sections of a 64-bit ELF file."""
    (table,) = struct.unpack_from("<Q", cubin, 0x28)
    entry_size, count, names_index = struct.unpack_from("<3H", cubin, 0x3A)
    entries = [struct.unpack_from("<I20xQQ", cubin, table + i * entry_size) for i in range(count)]
    names = cubin[entries[names_index][1] :]
    return {
        names[name : names.index(0, name)].decode(): cubin[start : start + size]
        for name, start, size in entries
    }


def _parameter_sizes(info: bytes) -> list[int]:
    sizes, at = {}, 0
    while at < len(info):
        form, attribute, length = struct.unpack_from("<BBH", info, at)
        at += 4
        if form == _SIZED_FORMAT:
            if attribute == _PARAMETER_ATTRIBUTE:
                number, flags = struct.unpack_from("<4xH2xI", info, at)
                sizes[number] = flags >> 18
            at += length
    return [sizes[number] for number in sorted(sizes)]


@cache
def compile_program(program: Program, architecture: int) -> dict[str, Compiled]:
    """Each kernel of `program` for sm_<architecture>. Raises on a warning too."""
    from cupy_backends.cuda.libs import nvrtc

    options = [*OPTIONS, f"-arch=sm_{architecture}", "--ptxas-options=-v"]
    handle = nvrtc.createProgram(program.source(), program.file, [], [])
    try:
        try:
            nvrtc.compileProgram(handle, options)
        except nvrtc.NVRTCError as error:
            raise AssertionError(nvrtc.getProgramLog(handle)) from error
        # CuPy takes the last byte for a terminator, and drops it.
        log, cubin = nvrtc.getProgramLog(handle), nvrtc.getCUBIN(handle) + b"\0"
    finally:
        nvrtc.destroyProgram(handle)
    assert "warning" not in log, log

    sections, kernels = _sections(cubin), {}
    for report in log.split("Compiling entry function '")[1:]:
        name = report[: report.index("'")]
        numbers = (
            int(match[1]) if (match := re.search(rf"(\d+) {what}", report)) else 0
            for what in ("registers", "bytes smem", "bytes stack frame", "bytes spill stores")
        )
        kernels[name] = Compiled(*numbers, _parameter_sizes(sections[f".nv.info.{name}"]))
    return kernels
