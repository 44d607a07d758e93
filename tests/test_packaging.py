import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_kernel_source_and_the_type_marker(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    packed = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    sources = {path.relative_to(ROOT).as_posix() for path in ROOT.glob("gputrees/**/*.cu*")}
    assert sources and sources | {"gputrees/py.typed"} <= packed
    assert not [name for name in packed if not name.startswith("gputrees")]
