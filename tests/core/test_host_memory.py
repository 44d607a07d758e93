"""Free memory under each kind of limit."""

import sys
from types import SimpleNamespace

import psutil
import pytest

from gputrees.core import host_memory
from gputrees.core.host_memory import free_host_bytes

MB = 10**6
VERSIONS = {
    1: ("4:cpu,memory:", "cgroup x rw,cpu,memory", "memory.limit_in_bytes memory.usage_in_bytes"),
    2: ("0::", "cgroup2 x rw", "memory.max memory.current"),
}


@pytest.fixture(params=VERSIONS)
def cgroups(request, tmp_path, monkeypatch):
    """Makes a process in `own`, with (limit, used, cached) MB for each folder under the mount."""
    line, system, files = VERSIONS[request.param]
    unlimited, prefix = (2**63 - 4096, "total_") if request.param == 1 else ("max", "")
    monkeypatch.setattr(host_memory, "_PROCESS", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=900 * MB))

    def make(own, root, folders):
        (tmp_path / "cgroup").write_text(f"7:pids:/other\n{line}{own}\n")
        (tmp_path / "mountinfo").write_text(
            f"1 0 0:1 / / rw - ext4 a rw\n2 1 0:2 {root} {tmp_path}/fs rw shared:1 - {system}\n"
        )
        for name, (limit, used, cached) in folders.items():
            (folder := tmp_path / "fs" / name).mkdir(parents=True, exist_ok=True)
            numbers = (limit * MB if limit else unlimited), used * MB
            for file, number in zip(files.split(), numbers, strict=True):
                (folder / file).write_text(f"{number}\n")
            half = cached * MB // 2
            (folder / "memory.stat").write_text(
                f"shmem 7\n{prefix}active_file {half}\n{prefix}inactive_file {half}\n"
            )

    return make


@pytest.mark.parametrize(
    ("own", "root", "folders", "expected"),
    [
        ("/", "/", {"": (300, 100, 0)}, 200),
        ("/", "/", {"": (300, 290, 250)}, 260),
        ("/", "/", {"": (300, 310, 0)}, 0),
        ("/", "/", {"": (None, 100, 0)}, 900),
        ("/", "/", {"": (5000, 100, 0)}, 900),
        ("/pod/job", "/", {"pod": (400, 350, 0), "pod/job": (300, 100, 0)}, 50),
        ("/pod/job", "/", {"pod": (None, 350, 0), "pod/job": (300, 100, 0), "b": (1, 1, 0)}, 200),
        ("/docker/a/job", "/docker/a", {"": (500, 100, 0), "job": (300, 100, 0)}, 200),
        ("/elsewhere", "/docker/a", {"": (500, 100, 0)}, 400),
    ],
)
def test_the_tightest_cgroup_binds_and_its_cache_is_free(cgroups, own, root, folders, expected):
    cgroups(own, root, folders)
    assert free_host_bytes() == expected * MB


def test_a_system_without_cgroups_has_the_machines_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(host_memory, "_PROCESS", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=900 * MB))
    assert free_host_bytes() == 900 * MB


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces it")
def test_the_limit_on_address_space_binds():
    import resource

    before = resource.getrlimit(resource.RLIMIT_AS)
    limit = psutil.Process().memory_info().vms + 300 * MB
    resource.setrlimit(resource.RLIMIT_AS, (limit, before[1]))
    try:
        free = free_host_bytes()
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
    assert 200 * MB < free < 400 * MB


def test_a_dask_workers_limit_binds_its_tasks():
    from distributed import Client

    limit = 2 * psutil.Process().memory_info().rss + 200 * MB
    settings = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with Client(processes=False, memory_limit=limit, **settings) as client:
        free = client.submit(free_host_bytes).result()
        assert abs(free - (limit - psutil.Process().memory_info().rss)) < 50 * MB
        assert free_host_bytes() > free
