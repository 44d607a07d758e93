import subprocess
import sys

SCRIPT = """
import sys
import gputrees

assert "dask" not in sys.modules
sys.modules["dask"] = None
try:
    gputrees.dask
except ImportError as error:
    print(error)
"""


def test_dask_is_imported_only_on_use_and_its_absence_gives_the_install_command():
    run = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True)
    assert "pip install" in run.stdout
    assert "[dask]" in run.stdout
