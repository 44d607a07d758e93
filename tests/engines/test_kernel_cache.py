"""The CPU kernels' cache on disk is a convenience: nothing that happens to it shows."""

import errno
from pathlib import Path

import numba
import pytest
from numba.core import caching

from gputrees.engines.cpu import cache
from gputrees.engines.cpu.native import kernel


def _triple(number):
    return 3 * number


def _is_served_from_disk():
    """Runs the kernel as a new process would."""
    compiled = kernel(_triple)
    assert compiled(14) == 42
    return bool(compiled.stats.cache_hits)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


DAMAGE = {
    "emptied": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
    "one bit": lambda data: data[:200] + bytes([data[200] ^ 1]) + data[201:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_kernel_is_compiled_again_and_then_kept(folder, damage):
    assert not _is_served_from_disk()
    (file,) = (path for path in folder.rglob("*") if path.is_file())
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert not _is_served_from_disk()
    assert _is_served_from_disk()


def test_a_change_to_any_source_is_compiled(monkeypatch):
    _is_served_from_disk()
    monkeypatch.setattr(cache, "_DIGEST", "of another release")
    assert not _is_served_from_disk()


@pytest.mark.parametrize("step", [(Path, "write_bytes"), (caching.tempfile, "TemporaryFile")])
def test_kernels_run_when_nothing_can_be_written(step, monkeypatch):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(*step, fail)
    assert not _is_served_from_disk()
    assert not _is_served_from_disk()
