"""The hardware and the versions behind a run's figures."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path

import psutil

PACKAGES = re.compile(
    r"gputrees|numpy|numba|scikit.learn(.intelex)?|lightgbm|catboost|shap|quantile.forest|dask"
    r"|(xgboost|cupy|cuml)([-_]c\w+)?"
)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def processor() -> str:
    with suppress(OSError, IndexError):
        return re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return platform.processor() or platform.machine()


def graphics_card() -> str:
    """The first NVIDIA card, or "none". Asking CuPy would hold device memory for the whole run."""
    command = ["nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError, IndexError):
        return subprocess.check_output(command, text=True, timeout=20).splitlines()[0]
    return "none"


def describe() -> dict[str, str]:
    memory = psutil.virtual_memory().total / 2**30
    named = ((package.name or "", package) for package in distributions())
    versions = {f"{name} {package.version}" for name, package in named if PACKAGES.fullmatch(name)}
    return {
        "CPU": f"{processor()}, {usable_cores()} cores, {memory:.0f} GiB",
        "GPU": graphics_card(),
        "Versions": ", ".join([f"Python {platform.python_version()}", *sorted(versions)]),
    }
