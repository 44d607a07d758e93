import subprocess
import sys
import zipfile
from pathlib import Path

import gputrees

ROOT = Path(__file__).parents[1]


def test_the_wheel_has_the_packages_version_every_kernel_source_and_the_type_marker(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = tmp_path.glob(f"gputrees-{gputrees.__version__}-*.whl")
    packed = set(zipfile.ZipFile(wheel).namelist())
    sources = {path.relative_to(ROOT).as_posix() for path in ROOT.glob("gputrees/**/*.cu*")}
    assert sources and sources | {"gputrees/py.typed"} <= packed
    assert not [name for name in packed if not name.startswith("gputrees")]
