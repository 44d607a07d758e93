"""A device for `CudaEngine` that runs PTX, and logs the counts of every launch."""

import ctypes
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.ptx import tools
from benchmarks.ptx.assembly import Kernel, assemble
from benchmarks.ptx.weights import weight_of
from gputrees.engines.cuda.runtime import Limits
from gputrees.engines.cuda.signatures import Struct
from gputrees.engines.cuda.sources import Program
from tests.engines.cuda.emulator import EmulatedRuntime, KernelError
from tests.engines.cuda.emulator.memory import GuardedCopies

H100 = Limits(n_processors=132, shared_bytes=232_448)


class Launch(NamedTuple):
    """What one launch executed. An instruction is that of a warp, however many lanes take part.

    `counts` holds:
    - `instructions`, and `fp64` of them, by `weights.py`; `lanes`, the same for each active lane
    - `sectors`: the 32-byte sectors that loads, stores and atomics of global memory touch
    - `shared_atomics`, and `conflicts`: the further turns they take where lanes share a bank
    - `shared_turns`: the turns that other uses of shared memory take
    - `global_atomics`: the atomics in global memory, counted once for each lane
    """

    program: Program
    kernel: str
    counts: Counter[str]
    longest_block: int  # PTX instructions, over all its warps
    by_line: Counter[int]  # `instructions` for each line of the program's source


def _bytes_of(value: Any, address_of: Callable[[np.ndarray], int]) -> np.ndarray:
    if isinstance(value, Struct):
        return value.packed(address_of)
    if isinstance(value, np.ndarray):
        return np.array([address_of(value)], np.uint64)
    return np.array([value])


def execute(
    kernel: Kernel,
    shape: tuple[int, int, int],
    arguments: list[Any],
    findings: ctypes.Structure | None = None,
    address_of: Callable[[np.ndarray], int] = lambda array: array.ctypes.data,
) -> tuple[np.ndarray, int]:
    """Run one launch, and return each instruction's tallies and the length of the longest block.

    If `findings` is given, the launch runs under shadow memory, which fills it in.
    """
    n_blocks, n_threads, dynamic_bytes = shape
    values = [_bytes_of(value, address_of) for value in arguments]
    addresses = {number: values[at].ctypes.data for number, at in kernel.parameters.items()}
    constants = np.array(list((kernel.constants | addresses).items()), np.uint64)
    tallies, longest = np.zeros((len(kernel.code), 3), np.int64), ctypes.c_int64()
    failure = tools.machine().launch(
        *(kernel.code.ctypes, len(kernel.code), kernel.n_registers),
        *(constants.ctypes, len(constants)),
        *(n_blocks, n_threads, kernel.listing.static_bytes + dynamic_bytes),
        *(tallies.ctypes, ctypes.byref(longest), findings and ctypes.byref(findings)),
    )
    if failure:
        raise KernelError(f"{kernel.name}: {failure.decode()}")
    return tallies, longest.value


def _summary(kernel: Kernel, tallies: np.ndarray) -> tuple[Counter[str], Counter[int]]:
    counts: Counter[str] = Counter()
    by_line: Counter[int] = Counter()
    ran = np.flatnonzero(tallies[:, 0])
    for at, (n_runs, n_lanes, n_turns) in zip(ran, tallies[ran].tolist(), strict=True):
        statement = kernel.listing.statements[at]
        weight, is_atomic = weight_of(statement.opcode), statement.opcode.startswith("atom")
        counts["instructions"] += weight.instructions * n_runs
        counts["fp64"] += weight.fp64 * n_runs
        counts["lanes"] += weight.instructions * n_lanes
        by_line[statement.line] += weight.instructions * n_runs
        if not n_turns or ".param" in statement.opcode:
            continue
        if ".shared" not in statement.opcode:
            counts["sectors"] += n_turns
            counts["global_atomics"] += n_lanes * is_atomic
        elif is_atomic:
            counts["shared_atomics"] += n_runs
            counts["conflicts"] += max(n_turns - n_runs, 0)
        else:
            counts["shared_turns"] += n_turns
    return counts, by_line


class PtxRuntime(EmulatedRuntime):
    """Blocks run one after another, and a block's warps from one barrier to the next."""

    def __init__(self, limits: Limits = H100) -> None:
        super().__init__()
        self.limits = limits
        self.log: list[Launch] = []

    def free_bytes(self) -> int:
        return 78 * 2**30

    def run(
        self, program: Program, kernel: str, shape: tuple[int, int, int], arguments: list[Any]
    ) -> None:
        assembled = assemble(program.source(), kernel)
        # On a card every array starts on a sector. NumPy's need not, but these copies do.
        copies = GuardedCopies(fence_before=True)
        tallies, longest_block = execute(
            assembled,
            shape,
            arguments,
            address_of=lambda array: copies.address_of(array, array.flags.writeable),
        )
        copies.copy_back()
        counts, by_line = _summary(assembled, tallies)
        self.log.append(Launch(program, kernel, counts, longest_block, by_line))
