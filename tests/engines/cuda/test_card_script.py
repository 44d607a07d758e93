"""`ci/gpu`, with a `timeout` that only prints its command, and makes any file of figures."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It is a script for Linux.")

SCRIPT = Path(__file__).parents[3] / "ci/gpu"
SETUP = {"machine", "wheels", "imports"}
PARTS = {
    "times": {"benchmarks", "profile", "explain"},
    "tests": {"warm-gpu", "tests", "memcheck", "racecheck", "cudf"},
    "cores": {"warm-cpu", "cores"},
}
BESIDE = {"memcheck": "tests", "racecheck": "tests"}
SECONDS_TO_KILL = 5
TIMEOUT = """#!/bin/sh
echo "ran $*"
for word; do case $word in *.json) touch "$word" ;; esac; done
"""


def run(folder, *part, status=0):
    """From a checkout that has wheels, on a machine that has every tool."""
    for name, text in {
        "bin/timeout": f"{TIMEOUT}exit {status}",
        "bin/python": "#!/bin/sh",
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
def test_a_part_ends_within_ten_minutes_if_every_task_takes_its_whole_limit(tmp_path, part):
    assert run(tmp_path, part).returncode == 0
    logs = "".join(path.read_text() for path in tmp_path.glob("logs/*.log"))
    limits = {name: int(limit) for name, limit in re.findall(r"== (\S+), for at most (\d+)", logs)}
    assert limits.keys() == SETUP | PARTS[part]
    assert all(limits[name] <= limits[BESIDE[name]] for name in limits.keys() & BESIDE.keys())
    in_turn = limits.keys() - BESIDE.keys()
    assert sum(limits[name] + SECONDS_TO_KILL for name in in_turn) <= 570


def test_the_headline_times_come_first_and_a_task_out_of_time_stops_no_other(tmp_path):
    process = run(tmp_path, status=124)
    failed = re.findall(r"(\S+): FAILED \(out of time\)", process.stdout)
    assert process.returncode == 1
    assert set(failed) == SETUP.union(*PARTS.values())
    assert failed[len(SETUP)] == "benchmarks"


def test_only_the_headline_times_are_printed_and_at_most_eight_files_are_written(tmp_path):
    (printed,) = re.findall(r"^ran .*", run(tmp_path).stdout, re.M)
    assert "-m benchmarks --gpu" in printed
    assert printed in (tmp_path / "logs/times.log").read_text()
    files = [path.name for path in (tmp_path / "logs").iterdir()]
    assert "benchmarks.json" in files and len(files) <= 8


def test_an_unknown_part_is_refused(tmp_path):
    process = run(tmp_path, "test")
    usage = "usage: ci/gpu DIR [times | tests | cores]\n"
    assert (process.returncode, process.stderr) == (2, usage)
