"""The parameters of kernels, read from their source, and the check of arguments against them.

CuPy checks neither the number of arguments, nor their types, nor their strides.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gputrees.core.arrays import Array

_DTYPES = {
    "bool": np.dtype(np.bool_),
    "uint8": np.dtype(np.uint8),
    "uint16": np.dtype(np.uint16),
    "int": np.dtype(np.int32),
    "unsigned": np.dtype(np.uint32),
    "int64": np.dtype(np.int64),
    "uint64": np.dtype(np.uint64),
    "double": np.dtype(np.float64),
}
_POINTER = np.dtype(np.uint64)

_KERNEL = re.compile(
    r'extern "C" __global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\((.*?)\)', re.S
)
_STRUCT = re.compile(r"^struct (\w+) \{(.*?)^\};", re.S | re.M)
_DECLARATION = re.compile(r"(?:const )?(\w+)(\*?)(?: __restrict__)? (\w+)")


class Parameter(NamedTuple):
    """A parameter of a kernel, or a field of a struct that kernels take."""

    type: str
    is_array: bool
    name: str

    def checked(self, owner: str, value: Any, array_type: Any) -> Any:
        """Return `value` in the form that the kernel reads, or raise TypeError if it has none."""
        dtype = _DTYPES.get(self.type)
        if dtype is None:
            if isinstance(value, Struct) and value.type == self.type:
                return value
        elif self.is_array:
            if isinstance(value, array_type) and value.dtype == dtype and value.flags.c_contiguous:
                return value
        elif isinstance(value, float if dtype.kind == "f" else (int, np.integer)):
            # From a Python int, NumPy raises where the value does not fit.
            return dtype.type(value if dtype.kind == "f" else int(value))
        wanted = f"a contiguous {self.type} array on the device" if self.is_array else self.type
        found = f"{type(value).__name__} {getattr(value, 'dtype', '')}".strip()
        raise TypeError(f"{owner} takes {wanted} as `{self.name}`, not this {found}.")


class Struct:
    """Checked values for the fields of a struct. It keeps the arrays that it points to alive."""

    def __init__(self, type: str, fields: tuple[Parameter, ...], values: list[Any]) -> None:
        self.type = type
        self.fields = fields
        self.values = values
        self.cached: np.ndarray | None = None  # for the runtime, whose addresses do not change

    def packed(self, address_of: Callable[[Array], int]) -> np.ndarray:
        """Return the struct's bytes, as an array of one element."""
        members = tuple(
            address_of(value) if field.is_array else value
            for field, value in zip(self.fields, self.values, strict=True)
        )
        return np.array([members], layout_of(self.fields))


@cache
def layout_of(fields: tuple[Parameter, ...]) -> np.dtype:
    """Return a dtype that lays the fields out as C++ does."""
    members = [
        (field.name, _POINTER if field.is_array else _DTYPES[field.type]) for field in fields
    ]
    return np.dtype(members, align=True)


def _declarations(text: str, separator: str) -> tuple[Parameter, ...]:
    parameters = []
    for declaration in filter(str.strip, re.sub(r"//.*", "", text).split(separator)):
        match = _DECLARATION.fullmatch(" ".join(declaration.split()))
        if match is None:
            raise ValueError(f"Cannot check an argument declared as `{declaration.strip()}`.")
        parameters.append(Parameter(match[1], bool(match[2]), match[3]))
    return tuple(parameters)


def kernels_in(source: str) -> dict[str, tuple[Parameter, ...]]:
    """Return the parameters of each kernel in the source."""
    return {name: _declarations(text, ",") for name, text in _KERNEL.findall(source)}


def structs_in(source: str) -> dict[str, tuple[Parameter, ...]]:
    """Return the fields of each struct in a source whose structs hold only numbers and arrays."""
    return {name: _declarations(text, ";") for name, text in _STRUCT.findall(source)}
