"""How many threads work on a CPU, and when its kernels are loaded."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import joblib
import numpy as np
import pytest

import gputrees
from gputrees.engines import choice

PREDICT = """
import json, sys, threading
import numpy as np
import gputrees
model, n_calls, n_rows = gputrees.load(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
found = [model.predict_proba(np.full((n_rows, 3), 0.5))[0].tolist() for _ in range(n_calls)]
assert threading.active_count() == 1
print(json.dumps(["numba" in sys.modules, found]))
"""


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(choice, "_usable_cores", lambda _: 8)


@pytest.mark.skipif(joblib.cpu_count() < 2 or sys.platform != "linux", reason="needs two cores")
def test_the_thread_count_follows_the_affinity_at_the_time_of_the_call(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cores, before = os.sched_getaffinity(0), choice.count_threads(None)
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert choice.count_threads(None) == choice.count_threads(-1) == 1
    finally:
        os.sched_setaffinity(0, cores)
    assert choice.count_threads(None) == before > 1


@pytest.mark.usefixtures("eight_cores")
@pytest.mark.parametrize(
    ("setting", "n_threads"), [("3", 3), (" 4,2", 4), ("64", 8), ("", 8), ("0", 8), ("many", 8)]
)
def test_omp_num_threads_limits_only_the_default(monkeypatch, setting, n_threads):
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert list(map(choice.count_threads, (None, 5, -1, -2, -20))) == [n_threads, 5, 8, 7, 1]


@pytest.mark.parametrize(
    ("n_calls", "n_rows", "loads_numba"), [(300, 10, False), (60, 5000, True), (1, 30_000, True)]
)
def test_a_loaded_model_takes_the_kernels_only_for_large_batches(
    tmp_path, n_calls, n_rows, loads_numba
):
    X = np.random.default_rng(0).random((200, 3))
    model = gputrees.GradientBoostingClassifier(10, device="cpu").fit(X, X.sum(axis=1) > 1.5)
    model.save(tmp_path / "model")
    expected = model.predict_proba(np.full((1, 3), 0.5)).tolist() * n_calls
    command = [sys.executable, "-c", PREDICT, tmp_path / "model", str(n_calls), str(n_rows)]
    assert json.loads(subprocess.check_output(command)) == [loads_numba, expected]


@pytest.mark.parametrize(("was_imported", "uses_kernels"), [(False, False), (True, True)])
def test_small_batches_keep_to_the_engine_of_the_first(monkeypatch, was_imported, uses_kernels):
    monkeypatch.setattr(choice, "_serves_without_kernels", False)
    monkeypatch.setattr(choice, "_n_walks_so_far", 0)
    for is_imported in (was_imported, True):
        modules = {"gputrees.engines.cpu": None} if is_imported else {}
        monkeypatch.setattr(choice, "sys", SimpleNamespace(modules=modules))
        assert choice.are_cpu_kernels_worth_loading(300) == uses_kernels
    assert choice.are_cpu_kernels_worth_loading(2**16)


def test_a_warning_from_inside_a_fit_points_at_the_users_line():
    X = np.arange(40.0)[:, None]
    with pytest.warns(UserWarning, match="in every tree's bag") as caught:
        gputrees.RandomForestRegressor(2, oob_score=True, engine="array").fit(X, X[:, 0])
    assert [warning.filename for warning in caught] == [__file__]
