"""Reads one kernel out of PTX text."""

import re
from typing import NamedTuple

_STATEMENT = re.compile(r"(?:@(!?)(%?\w+)\s+)?([\w.:]+)\s*(.*);")
_ADDRESS = re.compile(r"\[([^\]+]+)(?:\+(-?\d+))?\]")
_SHARED = re.compile(r"\.shared \.align \d+ \.[a-z](\d+) (\w+)(?:\[(\d+)\])?;")
_DYNAMIC_SHARED = re.compile(r"\.extern \.shared \.align \d+ \.b8 (\w+)\[\];")
_SHARED_ALIGNMENT = 16


class Statement(NamedTuple):
    """One instruction, such as `@!%p1 ld.global.u32 %r2, [%rd3+8];`."""

    opcode: str
    operands: list[str]
    offset: int  # the constant that is added to its address
    guard: str | None  # the predicate under which it runs
    is_negated: bool
    line: int  # the line of the CUDA source that it came from, or 0


class Listing(NamedTuple):
    """The instructions of one kernel, with its labels and its variables in shared memory."""

    statements: list[Statement]
    labels: dict[str, int]
    shared: dict[str, int]  # the address of each variable in shared memory
    static_bytes: int  # the size of those variables; dynamic shared memory follows them


def _statement(text: str, line: int) -> Statement:
    negation, guard, opcode, rest = _STATEMENT.fullmatch(text).groups()
    if opcode.startswith("mov.") and "{" in rest:
        opcode = opcode.replace("mov", "unpack" if rest[0] == "{" else "pack")
    address = _ADDRESS.search(rest)
    operands = re.findall(r"[^\s,{}|]+", _ADDRESS.sub(r"\1", rest))
    offset = int(address[2] or 0) if address else 0
    return Statement(opcode, operands, offset, guard, bool(negation), line)


def listing_of(ptx: str, kernel: str) -> Listing:
    body = re.search(rf"\.entry {kernel}\(.*?^\{{(.*?)^\}}", ptx, re.S | re.M)[1]
    statements, labels, line = [], {}, 0
    for raw in body.splitlines():
        text = raw.split("//")[0].strip().removesuffix(" }")
        if text.startswith(".loc"):
            line = int(text.split()[2])
        elif text.endswith(":"):
            labels[text[:-1]] = len(statements)
        elif text and text[0] not in ".{}":
            statements.append(_statement(text, line))

    shared, top = {}, 0
    for bits, name, count in _SHARED.findall(ptx):
        shared[name] = top
        top += int(bits) // 8 * int(count or 1)
        top += -top % _SHARED_ALIGNMENT
    shared |= dict.fromkeys(_DYNAMIC_SHARED.findall(ptx), top)
    return Listing(statements, labels, shared, top)
