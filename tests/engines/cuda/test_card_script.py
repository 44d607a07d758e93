"""`ci/gpu`, with a `timeout` that runs nothing."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It is a script for Linux.")

SCRIPT = Path(__file__).parents[3] / "ci/gpu"
SETUP = {"machine", "wheels", "imports", "warm-gpu", "warm-cpu"}
PARTS = {
    "tests": {"tests", "memcheck", "racecheck"},
    "times": {"benchmarks", "explain", "profile", "cores"},
}
BESIDE = {"warm-cpu": "warm-gpu", "memcheck": "tests", "racecheck": "tests"}
SECONDS_TO_KILL = 5


def run(folder, *part, status=0):
    """From a checkout that has wheels, on a machine that has every tool."""
    for name, text in {
        "bin/timeout": f"#!/bin/sh\nexit {status}",
        "bin/python": "#!/bin/sh\necho yes",
        "bin/compute-sanitizer": "",
        "wheels/any.whl": "",
        "ci/gpu": SCRIPT.read_text(),
    }.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    settings = {"PATH": f"{folder}/bin:{os.environ['PATH']}", "PYTHON": "python"}
    command = [folder / "ci/gpu", folder / "logs", *part]
    return subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)


@pytest.mark.parametrize("part", PARTS)
def test_a_part_ends_within_ten_minutes_if_every_step_takes_its_whole_limit(tmp_path, part):
    assert run(tmp_path, part).returncode == 0
    logs = "".join(path.read_text() for path in tmp_path.glob("logs/*.log"))
    limits = {name: int(limit) for name, limit in re.findall(r"== (\S+), for at most (\d+)", logs)}
    assert limits.keys() == SETUP | PARTS[part]
    assert all(limits[name] <= limits[BESIDE[name]] for name in limits.keys() & BESIDE.keys())
    in_turn = limits.keys() - BESIDE.keys()
    assert sum(limits[name] + SECONDS_TO_KILL for name in in_turn) <= 570


def test_the_tests_come_first_and_a_step_out_of_time_stops_no_other(tmp_path):
    process = run(tmp_path, status=124)
    failed = re.findall(r"(\S+): FAILED \(out of time\)", process.stdout)
    assert process.returncode == 1
    assert set(failed) == SETUP | PARTS["tests"] | PARTS["times"]
    assert set(failed[-len(PARTS["times"]) :]) == PARTS["times"]


def test_an_unknown_part_is_refused(tmp_path):
    process = run(tmp_path, "test")
    assert (process.returncode, process.stderr) == (2, "usage: ci/gpu DIR [tests | times]\n")
