import errno
import os
import subprocess
import sys
from unittest import mock

import pytest

import gputrees
from tests.storage.models import fitted

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")
OLD, NEW = "DecisionTreeRegressor", "RandomForestRegressor"


@pytest.mark.parametrize("step", ["fsync", "replace"])
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(step, error, path):
    path.write_bytes(b"old")
    with mock.patch(f"os.{step}", side_effect=error), pytest.raises(type(error)):
        fitted(NEW).save(path)
    assert path.read_bytes() == b"old"
    assert list(path.parent.iterdir()) == [path]


def test_a_save_that_is_killed_halfway_leaves_the_old_file_whole(path):
    script = """
import sys
import gputrees
from gputrees.storage import atomic, container

def stalling(pieces):
    yield pieces[0]
    print("halfway", flush=True)
    sys.stdin.read()

container.replace_file = lambda path, pieces: atomic.replace_file(path, stalling(pieces))
gputrees.load(sys.argv[1]).save(sys.argv[2])
"""
    fitted(OLD).save(path)
    fitted(NEW).save(source := path.with_name("source"))
    command = [sys.executable, "-c", script, source, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        said = child.stdout.readline()
        child.kill()
        child.wait()
    assert said.strip() == b"halfway"
    assert gputrees.same_model(gputrees.load(path), fitted(OLD))


@posix
def test_a_new_file_follows_the_umask_and_an_old_one_keeps_its_mode(path):
    umask = os.umask(0o027)
    try:
        fitted(OLD).save(path)
        assert path.stat().st_mode & 0o777 == 0o640
        path.chmod(0o664)
        fitted(NEW).save(path)
        assert path.stat().st_mode & 0o777 == 0o664
    finally:
        os.umask(umask)


@posix
def test_saving_to_a_link_replaces_the_file_that_it_points_to(path):
    fitted(OLD).save(path)
    (link := path.with_name("latest")).symlink_to(path.name)
    fitted(NEW).save(str(link))
    assert link.is_symlink()
    assert gputrees.same_model(gputrees.load(path), fitted(NEW))


def test_a_folder_or_a_missing_one_is_an_error_that_names_the_path(tmp_path):
    with pytest.raises(OSError, match="not a regular file"):
        fitted(OLD).save(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"absent.+model'"):
        fitted(OLD).save(tmp_path / "absent" / "model")
    assert not list(tmp_path.iterdir())
