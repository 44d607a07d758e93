"""How much more memory this process can take on the host, under every limit that binds it."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

_PROCESS = Path("/proc/self")
_NO_LIMIT = 2**60  # Version 1 of cgroups writes "no limit" as a number above this.


class _CgroupNames(NamedTuple):
    limit: str
    usage: str
    reclaimable: tuple[str, ...]  # in memory.stat: cache that the kernel drops before it kills


_CGROUP_NAMES = {
    "cgroup": _CgroupNames(
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
    "cgroup2": _CgroupNames(
        "memory.max", "memory.current", ("active_file", "inactive_file", "slab_reclaimable")
    ),
}


def _own_cgroups(process: Path) -> Iterator[tuple[Path, _CgroupNames]]:
    """Yield the folder of the process's memory cgroup, and of each visible one above it."""
    groups = {}
    for line in (process / "cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = Path(group)
    for line in (process / "mountinfo").read_text(errors="replace").splitlines():
        mount, _, system = (part.split() for part in line.partition(" - "))
        kind, root, top = system[0], mount[3], Path(mount[4])
        if kind in groups and (kind == "cgroup2" or "memory" in system[-1].split(",")):
            # A container may be told its group's path on the host, and see only that group.
            own = groups[kind].relative_to(root) if groups[kind].is_relative_to(root) else Path()
            yield from ((top / folder, _CGROUP_NAMES[kind]) for folder in (own, *own.parents))


@cache
def _cgroups(process: Path, _process_id: int) -> list[tuple[Path, _CgroupNames]]:
    try:
        return [each for each in _own_cgroups(process) if (each[0] / each[1].limit).exists()]
    except OSError:  # Only Linux has them.
        return []


def _left_in_cgroups() -> Iterator[int]:
    for folder, names in _cgroups(_PROCESS, os.getpid()):
        with suppress(OSError):
            limit = (folder / names.limit).read_bytes().strip()
            if limit.isdigit() and int(limit) < _NO_LIMIT:
                counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                cached = sum(int(counts.get(name, 0)) for name in names.reclaimable)
                yield int(limit) - max(int((folder / names.usage).read_bytes()) - cached, 0)


def _left_in_address_space() -> Iterator[int]:
    if sys.platform == "linux":
        import resource

        limit = resource.getrlimit(resource.RLIMIT_AS)[0]
        if limit != resource.RLIM_INFINITY:
            yield limit - psutil.Process().memory_info().vms


def _left_in_dask_worker() -> Iterator[int]:
    if get_worker := getattr(sys.modules.get("distributed"), "get_worker", None):
        with suppress(ValueError):  # This thread runs no task.
            if limit := get_worker().memory_manager.memory_limit:
                yield limit - psutil.Process().memory_info().rss


def free_host_bytes() -> int:
    """The least that the machine, the cgroups, `RLIMIT_AS` and a Dask worker's limit have left."""
    limited = *_left_in_cgroups(), *_left_in_address_space(), *_left_in_dask_worker()
    return max(min((psutil.virtual_memory().available, *limited)), 0)


@cache
def keep_freed_blocks() -> None:
    """Have glibc keep freed arrays for the next ones, rather than fault their pages in again.

    It does so for sizes up to the largest block that it has seen freed, at most 32 MiB. So this
    allocates and frees such a block, whose pages are never touched.
    """
    with suppress(MemoryError):
        np.empty(2**25 - 2**16, np.uint8)
