"""A libnccl for CuPy's own binding to call. Ranks are processes that share a folder.

A sum is queued on its stream, and when it runs it waits for every rank, or for an abort.
"""

import ctypes
import os
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

from . import machine, streams
from .build import built

_VERSION, _SUM, _INVALID_ARGUMENT = 23000, 0, 4
_TYPES = {4: np.int64, 8: np.float64}
_UNUSED = """AllGather Bcast Broadcast CommCount CommCuDevice CommGetAsyncError CommInitAll
    CommSplit CommUserRank GroupEnd GroupStart Recv Reduce ReduceScatter Send CommInitRank"""
_SOURCE = f"""#include <stddef.h>
struct Id {{ char bytes[128]; }};
extern "C" {{
int (*make_id)(void*);
long (*join)(int, char*, int);
int (*all_reduce)(void*, void*, size_t, int, int, long, size_t);
int (*leave)(long, int);
int ncclGetVersion(int* version) {{ *version = {_VERSION}; return 0; }}
const char* ncclGetErrorString(int) {{ return "refused by the pretend NCCL"; }}
int ncclGetUniqueId(Id* id) {{ return make_id(id); }}
int ncclCommInitRankConfig(long* handle, int n_ranks, Id id, int rank, void*) {{
  *handle = join(n_ranks, id.bytes, rank);
  return 0;
}}
int ncclAllReduce(void* from, void* to, size_t count, int type, int how, long handle, size_t on) {{
  return all_reduce(from, to, count, type, how, handle, on);
}}
int ncclCommDestroy(long handle) {{ return leave(handle, 0); }}
int ncclCommAbort(long handle) {{ return leave(handle, 1); }}
{"".join(f"int nccl{name}() {{ return {_INVALID_ARGUMENT}; }}" for name in _UNUSED.split())}
}}
"""


class Communicator:
    def __init__(self, n_ranks: int, folder: Path, rank: int) -> None:
        self.n_ranks, self.folder, self.rank = n_ranks, folder, rank
        self.device, self.n_sums, self.is_aborted = machine.current.device, 0, False

    def add_up(self, own: np.ndarray, total: np.ndarray) -> None:
        self.n_sums += 1
        paths = [self.folder / f"{self.n_sums}-{rank}" for rank in range(self.n_ranks)]
        if not self.is_aborted:
            (draft := self.folder / f"draft-{self.rank}").write_bytes(own.tobytes())
            draft.rename(paths[self.rank])
        while not (self.is_aborted or all(path.exists() for path in paths)):
            time.sleep(0.001)
        if not self.is_aborted:
            total[...] = sum(np.fromfile(path, own.dtype) for path in paths)


communicators: dict[int, Communicator] = {}  # those that are open
unused_ids: set[bytes] = set()  # In the real library, each holds a thread and a socket.
_kept = []  # C holds no reference to a function.


def _make_id(address):
    unused_ids.add(name := os.fsencode(tempfile.mkdtemp(prefix="nccl-")))
    ctypes.memmove(address, name.ljust(128, b"\0"), 128)
    return 0


def _join(n_ranks, name, rank):
    unused_ids.discard(name)
    handle = next(machine.handles)
    communicators[handle] = Communicator(n_ranks, Path(os.fsdecode(name)), rank)
    return handle


def _all_reduce(source, target, count, kind, how, handle, on):
    communicator = communicators.get(handle)
    if not communicator or how != _SUM or kind not in _TYPES:
        return _INVALID_ARGUMENT
    if count:
        if {machine.owner_of(source), machine.owner_of(target)} != {communicator.device}:
            return _INVALID_ARGUMENT
        own, total = (
            np.frombuffer((ctypes.c_char * (8 * count)).from_address(address), _TYPES[kind])
            for address in (source, target)
        )
        stream = streams.find(on)
        machine.note("launch", stream.handle, "ncclAllReduce", 8 * count)
        stream.queue(lambda: communicator.add_up(own, total))
    return 0


def _leave(handle, is_abort):
    communicator = communicators.pop(handle)
    communicator.is_aborted = bool(is_abort)
    (communicator.folder / f"left-{communicator.rank}").touch()
    if len(list(communicator.folder.glob("left-*"))) == communicator.n_ranks:
        shutil.rmtree(communicator.folder, ignore_errors=True)
    return 0


def provide_nccl():
    """Before CuPy's import, which then finds a library of that name loaded."""
    flags = ["-fPIC", "-shared", "-Wl,-soname,libnccl.so.2"]
    library = ctypes.CDLL(str(built(".so", _SOURCE, flags)))
    number, handle, pointer, size = ctypes.c_int, ctypes.c_long, ctypes.c_void_p, ctypes.c_size_t
    for function, types in {
        _make_id: (number, pointer),
        _join: (handle, number, ctypes.c_char_p, number),
        _all_reduce: (number, pointer, pointer, size, number, number, handle, size),
        _leave: (number, handle, number),
    }.items():
        _kept.append(ctypes.CFUNCTYPE(*types)(function))
        address = ctypes.cast(_kept[-1], pointer).value
        pointer.in_dll(library, function.__name__[1:]).value = address
