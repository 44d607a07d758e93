"""Sends CuPy's calls of CUDA to `runtime_api` and `driver_api`.

Cython modules call each other through the function pointers in `__pyx_capi__`, which they read
when they are imported. So replacing those of two modules, first, redirects all of CuPy.
"""

import ctypes
import inspect
import os
import re
from functools import partial, wraps
from pathlib import Path

from cupy_backends.cuda.api import driver, runtime

from . import driver_api, machine, runtime_api
from .build import built

_name_of_capsule = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))
_kept = []  # C holds no reference to a function, nor a capsule to its name.
_first_process = None


def _ensure_context():
    global _first_process
    _first_process = _first_process or os.getpid()
    if os.getpid() != _first_process:
        raise machine.error(machine.NOT_INITIALIZED, "CUDA was in use before this process forked.")
    if not machine.cards:
        raise machine.error(machine.NO_DEVICE, "CUDA_VISIBLE_DEVICES hides both devices.")


def _needing_a_context(function):
    @wraps(function)
    def call(*arguments):
        _ensure_context()
        return function(*arguments)

    return function if function.__name__.endswith("GetVersion") else call


def _c_types(signature: str) -> str:
    """The result's and the parameters': "int (int, int __pyx_skip_dispatch)" gives "int, int"."""
    signature = re.sub(r"struct __pyx_obj\w+", "PyObject", signature)
    signature = re.sub(r"int __pyx_skip_dispatch, struct __pyx_opt_args.*", "int, int*", signature)
    types = re.split(r"\(|, ", signature.removesuffix(")"))
    return ", ".join(each for each in types if each not in ("void", "int __pyx_skip_dispatch"))


def _with_optional_int(function, *arguments):
    """Cython passes optional arguments last, as the address of their count and their values."""
    *arguments, _, address = arguments
    return function(*arguments, *((ctypes.c_int * 2).from_address(address)[1:] if address else ()))


def replace_cuda():
    """Before CuPy's import."""
    replacements = [(runtime, "_ensure_context", _ensure_context)] + [
        (theirs, name, _needing_a_context(function))
        for theirs, ours in ((runtime, runtime_api), (driver, driver_api))
        for name, function in inspect.getmembers(ours, inspect.isfunction)
        if function.__module__ == ours.__name__ and name[0] != "_" and name in theirs.__pyx_capi__
    ]
    source = "#include <stddef.h>\n#include <stdint.h>\n"
    source += (Path(__file__).parent / "forwarding.cpp").read_text()
    signatures = [_name_of_capsule(module.__pyx_capi__[name]) for module, name, _ in replacements]
    for (_, name, _), signature in zip(replacements, signatures, strict=True):
        types = _c_types(signature.decode())
        source += f"PyObject* python_{name};\nauto* c_{name} = forward<&python_{name}, {types}>;\n"
    library = ctypes.PyDLL(str(built(".so", source, ["-std=c++17", "-O1", "-fPIC", "-shared"])))
    for (module, name, function), signature in zip(replacements, signatures, strict=True):
        setattr(module, name, function)
        if b"__pyx_opt_args" in signature:
            function = partial(_with_optional_int, function)
        _kept.append((function, signature))
        ctypes.py_object.in_dll(library, f"python_{name}").value = function
        pointer = ctypes.c_void_p.in_dll(library, f"c_{name}")
        module.__pyx_capi__[name] = _new_capsule(pointer, signature, None)
