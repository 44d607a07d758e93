"""Boosting on one GPU for each worker, with sums by NCCL. Two pretend devices will do."""

import os
import sys
import time
from concurrent.futures import CancelledError
from importlib import import_module

import dask
import pytest
from distributed import Client

import gputrees
from gputrees.dask.nccl import NcclCommunicator
from tests.dask import data
from tests.dask.conftest import local_cluster
from tests.dask.spies import patching, spying
from tests.dask.test_boosting_failures import assert_endless_fit_fails
from tests.engines.choice import fit_on
from tests.engines.test_shards import assert_same_booster

pytestmark = pytest.mark.gpu
X, y = data.numbers()


@pytest.fixture(scope="module")
def gpu_client():
    def show_one_gpu(dask_worker):
        os.environ["CUDA_VISIBLE_DEVICES"] = str(dask_worker.name)

    # Dask's profiler could hold a frame that it samples, and its arrays, as a task ends.
    with dask.config.set({"distributed.worker.profile.enabled": False}):
        cluster = local_cluster(n_workers=2, threads_per_worker=1, processes=True)
    with cluster, Client(cluster, set_as_default=False) as client:
        client.run(show_one_gpu)
        yield client


def leftovers():
    """The open communicators and unused ids, and the bytes that CuPy's pool has taken."""
    pool = import_module("cupy").get_default_memory_pool()
    stand_in = sys.modules.get("pretend_gpu.nccl")  # The real library keeps no list.
    n_open = len(stand_in.communicators) + len(stand_in.unused_ids) if stand_in else 0
    return n_open, pool.total_bytes()


@pytest.mark.two_gpus
@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
def test_gpus_grow_the_model_of_a_cpu_and_no_histogram_visits_the_host(gpu_client, loss):
    model = gputrees.GradientBoostingRegressor(3, loss=loss, max_depth=3, n_iter_no_change=5)
    model.set_params(subsample=0.8, categorical_features=[4], random_state=0, device="cuda")
    target = "gputrees.dask.communicator.DaskCommunicator.sum"
    with spying(gpu_client, target, lambda _, array: array.nbytes) as host_sums:
        gputrees.dask.fit(model, data.as_array(X), y, gpu_client)
        assert max(map(max, host_sums())) <= 1024  # NCCL's id
    assert model.device_ == "cuda:0"
    assert_same_booster(model, fit_on("array", model, X, y))
    assert set(gpu_client.run(leftovers).values()) == {(0, 0)}


def test_a_sum_that_waits_for_a_failed_worker_is_aborted(gpu_client, pretend):
    def fail(_):
        raise MemoryError("no room")

    assert_endless_fit_fails(gpu_client, MemoryError, "no room", fail, device="cuda")
    assert [n_open for n_open, _ in gpu_client.run(leftovers).values()] == [0, 0]


def test_a_fit_that_is_cancelled_just_as_a_sum_begins_keeps_its_communicator(
    cupy, pretend, monkeypatch
):
    class CancelledAfterTheCheck:
        rank, n_workers, is_cancelled = 0, 1, False

        def sum(self, array):
            return array

        def check(self):
            if self.is_cancelled:
                raise CancelledError
            self.is_cancelled = True
            time.sleep(0.1)

    monkeypatch.setattr("gputrees.dask.nccl._WAIT_SECONDS", 0.001)
    with pytest.raises(CancelledError), NcclCommunicator(CancelledAfterTheCheck()) as communicator:
        for _ in range(2):
            communicator.sum(cupy.ones(3))
    assert leftovers()[0] == 0


def test_workers_that_share_a_gpu_need_no_nccl(gpu_client, pretend):
    model = gputrees.GradientBoostingRegressor(2, max_depth=3, random_state=0, device="cuda")
    with (
        patching(gpu_client, "cupy.cuda.nccl.NcclCommunicator", None),
        patching(gpu_client, "cupy.cuda.runtime.getDeviceProperties", lambda _: {"uuid": b"one"}),
    ):
        gputrees.dask.fit(model, X, y, gpu_client)
    assert_same_booster(model, fit_on("array", model, X, y))


def test_workers_without_nccl_are_told_how_to_get_it(gpu_client, pretend):
    model = gputrees.GradientBoostingRegressor(device="cuda")
    with (
        patching(gpu_client, "cupy.cuda.nccl.available", False),
        pytest.raises(RuntimeError, match="pip install nvidia-nccl"),
    ):
        gputrees.dask.fit(model, X, y, gpu_client)
