"""Turns a kernel's listing into the table of instructions that the machine runs."""

from functools import cache
from typing import NamedTuple

import numpy as np

from benchmarks.ptx import tools
from benchmarks.ptx.flow import joins
from benchmarks.ptx.parsing import Listing, Statement, listing_of

# As in warp.h.
PLAIN, BRANCH, BARRIER, VOTING_BARRIER = range(4)
_INSTRUCTION = np.dtype(
    [
        ("operation", np.uint64),
        ("offset", np.int64),
        *((name, np.int32) for name in ("kind", "guard", "is_negated", "target", "join")),
        ("operands", np.int32, 7),
    ]
)
_SPECIAL_REGISTERS = ("%tid.x", "%ntid.x", "%ctaid.x", "%nctaid.x")
# These change nothing in the result. The machine always flushes float32 subnormals, and its
# reciprocals are exact where a card's may be one place off.
_IGNORED_PARTS = {"rn", "ftz", "approx", "nc", "volatile", "sync", "lo", "uni"}
_IGNORED_PARTS |= {"global", "param"}


class Kernel(NamedTuple):
    """A kernel that is ready for the machine."""

    name: str
    listing: Listing
    code: np.ndarray
    n_registers: int
    constants: dict[int, int]  # registers that stand for a number, or for an address in shared
    parameters: dict[int, int]  # registers that stand for the address of a parameter


def _kind(opcode: str) -> int:
    if opcode.split(".")[0] in ("bra", "ret"):
        return BRANCH
    return {"bar.sync": BARRIER, "bar.red.or.pred": VOTING_BARRIER}.get(opcode, PLAIN)


def _operation(opcode: str) -> int:
    name, *parts = opcode.split(".")
    ignored = _IGNORED_PARTS - {"lo"} if name == "setp" else _IGNORED_PARTS
    plain = ".".join([name, *(part for part in parts if part not in ignored)])
    address = tools.machine().find_operation(plain.encode())
    if not address:
        raise NotImplementedError(f"Add {plain} to benchmarks/ptx/operations.h, for {opcode}.")
    return address


def _number(operand: str) -> int:
    return int(operand[2:], 16) if operand[:2] in ("0d", "0f") else int(operand.rstrip("U"), 0)


def _successors(listing: Listing, at: int, statement: Statement) -> tuple[int, ...]:
    if _kind(statement.opcode) != BRANCH:
        return (at + 1,)
    returns = statement.opcode == "ret"
    target = len(listing.statements) if returns else listing.labels[statement.operands[0]]
    return (target, at + 1) if statement.guard else (target,)


@cache
def assemble(source: str, name: str) -> Kernel:
    listing = listing_of(tools.ptx_of(source), name)
    registers = {special: number for number, special in enumerate(_SPECIAL_REGISTERS)}

    def register(operand: str) -> int:
        return registers.setdefault(operand, len(registers))

    successors = [_successors(listing, *numbered) for numbered in enumerate(listing.statements)]
    rows = []
    for statement, following, join in zip(
        listing.statements, successors, joins(successors), strict=True
    ):
        kind = _kind(statement.opcode)
        operands = [] if kind == BRANCH else list(map(register, statement.operands))
        operands += [0] * (_INSTRUCTION["operands"].shape[0] - len(operands))
        operation = _operation(statement.opcode) if kind == PLAIN else 0
        guard = (register(statement.guard) if statement.guard else -1), statement.is_negated
        rows.append((operation, statement.offset, kind, *guard, following[0], join, operands))

    constants, parameters = {}, {}
    for operand, number in registers.items():
        if operand in listing.shared:
            constants[number] = listing.shared[operand]
        elif operand.startswith(f"{name}_param_"):
            parameters[number] = int(operand.rsplit("_", 1)[1])
        elif operand[0] in "-0123456789":
            constants[number] = _number(operand) % 2**64
    code = np.array(rows, _INSTRUCTION)
    return Kernel(name, listing, code, len(registers), constants, parameters)
