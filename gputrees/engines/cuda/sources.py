"""CUDA source text, joined here because CuPy's disk cache does not see edits to a header."""

import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from gputrees.core import arithmetic, hashing, keys, trees
from gputrees.engines import contract
from gputrees.engines.cuda import layout

# Results must round as NumPy's do, one operation at a time. Generic lambdas also need
# --device-as-default-execution-space, but CuPy adds that, and NVRTC 12.4 refuses a repeated option.
COMPILER_OPTIONS = ("--std=c++17", "--fmad=false")

_INCLUDE = re.compile(r'^#include "(.+)"$', re.M)


class Program(NamedTuple):
    """A `.cu` file, and the constants with which it is compiled."""

    file: str
    switches: tuple[tuple[str, int], ...] = ()

    def source(self) -> str:
        switches = "".join(_definition(name, value) for name, value in self.switches)
        return _constants() + switches + _joined(self.file, set())


@cache
def read(file: str) -> str:
    """Return the text of one file of `kernels/`."""
    return (files(__package__) / "kernels" / file).read_text(encoding="utf-8")


def _joined(file: str, included: set[str]) -> str:
    if file in included:
        return ""
    included.add(file)
    return _INCLUDE.sub(lambda match: _joined(match[1], included), read(file))


def _definition(name: str, value: object) -> str:
    if isinstance(value, float):
        return f"[[maybe_unused]] constexpr double {name} = {value.hex()};\n"
    if isinstance(value, tuple):
        return f"#define {name} {', '.join(term.hex() for term in value)}\n"
    assert isinstance(value, int)
    if -(2**31) <= value < 2**31:
        return f"[[maybe_unused]] constexpr int {name} = {value:d};\n"
    kind = "long long" if value < 2**63 else "unsigned long long"
    return f"[[maybe_unused]] constexpr {kind} {name} = ({kind}){value % 2**64}ULL;\n"


def _is_numeric(value: object) -> bool:
    if isinstance(value, tuple):
        return all(isinstance(term, float) for term in value)
    return isinstance(value, int | float)


@cache
def _constants() -> str:
    """Define every public number of the modules that the kernels must agree with."""
    numbers = {
        name: value
        for module in (arithmetic, contract, hashing, keys, layout, trees)
        for name, value in vars(module).items()
        if name.isupper() and name[0] != "_" and _is_numeric(value)
    }
    return "".join(_definition(name, value) for name, value in numbers.items())
