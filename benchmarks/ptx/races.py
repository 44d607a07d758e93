"""A device for `CudaEngine` that runs PTX under shadow memory, and stops at the first race.

`shadow.h` says what a race is, and how it is found.
"""

from collections.abc import Callable
from ctypes import Structure, c_int32
from typing import Any

from benchmarks.ptx.assembly import Kernel, assemble
from benchmarks.ptx.runtime import execute
from gputrees.engines.cuda.runtime import Limits
from gputrees.engines.cuda.sources import Program
from tests.engines.cuda.emulator import EmulatedRuntime, KernelError

# These four are as in shadow.h.
_USES = ("read", "write", "atomic")
_SCOPES = ("blocks", "warps", "lanes")


class _Race(Structure):
    _fields_ = (
        ("scope", c_int32),
        ("is_shared", c_int32),
        ("uses", c_int32 * 2),
        ("instructions", c_int32 * 2),
    )


class _Findings(Structure):
    _fields_ = (("n_writing_blocks", c_int32), ("has_race", c_int32), ("race", _Race))


class RaceError(KernelError):
    """Two threads used one byte, and CUDA does not say which of them comes first."""


def _description(race: _Race, kernel: Kernel, source: str) -> str:
    """Say who raced, and quote the source line of each of the two accesses."""
    space, lines = "shared" if race.is_shared else "global", source.splitlines()
    parts = [f"{kernel.name} has a race between {_SCOPES[race.scope]} in {space} memory"]
    for use, instruction in zip(race.uses, race.instructions, strict=True):
        statement = kernel.listing.statements[instruction]
        # The compiler gives no line to an instruction that it has merged from several.
        text = lines[statement.line - 1].strip() if statement.line else statement.opcode
        parts.append(f"  {_USES[use]}: {text}")
    return "\n".join(parts)


class RaceCheckingRuntime(EmulatedRuntime):
    """Raises a `RaceError` from a launch that has a race. `edit` can plant one in the source.

    `contested` holds each program and kernel in which several blocks have written global memory.
    Only such a launch could have shown a race between blocks.
    """

    def __init__(self, limits: Limits, edit: Callable[[str], str] = str) -> None:
        super().__init__(edit)
        self.limits = limits
        self.contested: set[tuple[Program, str]] = set()

    def run(
        self, program: Program, kernel: str, shape: tuple[int, int, int], arguments: list[Any]
    ) -> None:
        source, findings = self._edit(program.source()), _Findings()
        assembled = assemble(source, kernel)
        try:
            execute(assembled, shape, arguments, findings)
        except KernelError:
            if findings.has_race:
                raise RaceError(_description(findings.race, assembled, source)) from None
            raise
        if findings.n_writing_blocks > 1:
            self.contested.add((program, kernel))
