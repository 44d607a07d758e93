"""Keeps compiled kernels on disk. If a file is stale, damaged or unwritable, they compile again.

Numba's own files would not do: it watches only a kernel's own source file, runs whatever machine
code it reads, and raises on a full disk.
"""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

_HERE = Path(__file__).parent
_CONSTANTS = (
    "core/keys.py",
    "core/arithmetic.py",
    "core/hashing.py",
    "core/trees.py",
    "engines/contract.py",
)
_SOURCES = [*sorted(_HERE.glob("*.py")), *(_HERE.parents[1] / name for name in _CONSTANTS)]
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()
_CHECKSUM_BYTES = 32


class _CheckedFiles:
    """Stores each version of a kernel in a file that starts with a checksum of name and code."""

    def __init__(self, folder: str, kernel: str) -> None:
        self.folder, self.kernel = Path(folder), kernel

    def _path(self, key: Any) -> Path:
        version = hashlib.sha256(repr((key, _DIGEST, numba.__version__)).encode()).hexdigest()
        return self.folder / f"{self.kernel}.{version[:24]}.nbc"

    def _checksum(self, key: Any, code: bytes) -> bytes:
        return hashlib.sha256(self._path(key).name.encode() + code).digest()

    def save(self, key: Any, compiled: Any) -> None:
        code = dumps(compiled)
        self._path(key).write_bytes(self._checksum(key, code) + code)

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            found = self._path(key).read_bytes()
            checksum, code = found[:_CHECKSUM_BYTES], found[_CHECKSUM_BYTES:]
            if checksum == self._checksum(key, code):
                return pickle.loads(code)
        return None


class KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file: Any = _CheckedFiles(self.cache_path, self._impl.filename_base)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)
