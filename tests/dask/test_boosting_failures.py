"""A boosting fit that cannot go on ends soon, says why, and leaves nothing on the cluster."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from distributed import get_worker
from sklearn.base import clone

import gputrees
from tests.dask import data
from tests.dask.spies import die_once, held_keys, patching, running_tasks, spying
from tests.engines.test_shards import assert_same_booster

X, y = data.numbers()
ROUND = "gputrees.training.rounds.Booster.grow_round"


def in_third_round(act, rank=1):
    def before(booster, *_):
        if booster.budget.n_rounds == 2 and booster.rows.shard.communicator.rank == rank:
            act(booster)

    return before


def assert_endless_fit_fails(client, error, match, act, device="cpu", after=lambda: None):
    model = gputrees.GradientBoostingRegressor(10**6, max_depth=2, device=device)
    with spying(client, ROUND, in_third_round(act)):
        try:
            with pytest.raises(error, match=match):
                gputrees.dask.fit(model, data.as_array(X), y, client)
        finally:
            after()
    assert not model.__sklearn_is_fitted__()
    assert not running_tasks(client) and not held_keys(client)


def test_a_worker_killed_in_mid_fit_is_named(client, tmp_path):
    message = r"The worker at tcp://127.0.0.1:\d+ (died|is out of reach)"
    assert_endless_fit_fails(client, RuntimeError, message, lambda _: die_once(tmp_path / "killed"))


def test_a_worker_that_falls_silent_is_named(client, tmp_path, monkeypatch):
    def freeze(_):
        (tmp_path / str(os.getpid())).touch()
        psutil.Process().suspend()

    def thaw():
        for process in os.listdir(tmp_path):
            psutil.Process(int(process)).resume()

    look = gputrees.dask.cluster.Cluster._check_workers

    def look_impatiently(*arguments, **keywords):
        if os.listdir(tmp_path):
            monkeypatch.setattr("gputrees.dask.cluster._SILENT_SECONDS", 2)
        look(*arguments, **keywords)

    monkeypatch.setattr("gputrees.dask.cluster.Cluster._check_workers", look_impatiently)
    assert_endless_fit_fails(client, RuntimeError, "silent for 2 seconds", freeze, after=thaw)


def test_a_broken_connection_between_two_live_workers_is_named(client):
    def lose_what_is_sent(booster):
        """The receiver sees the end of the stream, and the sender sees no error."""

        async def write(*_):
            pass

        communicator = booster.rows.shard.communicator
        for comm in communicator._comms.values():
            comm.write = write
            communicator._loop.call_soon_threadsafe(comm.abort)

    with patching(client, "gputrees.dask.communicator._GRACE_SECONDS", 0.2):
        assert_endless_fit_fails(client, RuntimeError, "is out of reach", lose_what_is_sent)


def test_a_worker_that_dask_has_paused_is_named(client, monkeypatch):
    def pause_at(share, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = share

    paused = list(client.nthreads())[:1]
    client.run(pause_at, 1e-9, workers=paused)
    try:
        while client.scheduler_info()["workers"][paused[0]]["status"] != "paused":
            time.sleep(0.02)
        monkeypatch.setattr("gputrees.dask.cluster._SILENT_SECONDS", 3)
        with pytest.raises(RuntimeError, match=f"{paused[0]} has been paused for lack of memory"):
            gputrees.dask.fit(gputrees.GradientBoostingRegressor(), X, y)
    finally:
        client.run(pause_at, 0.8, workers=paused)


def test_an_error_on_one_worker_reaches_the_client_and_stops_the_other(client):
    def fail(_):
        raise MemoryError(f"no room on {get_worker().address}")

    assert_endless_fit_fails(client, MemoryError, "no room on tcp", fail)


def test_ctrl_c_stops_every_worker(client, ctrl_c):
    process = os.getpid()
    assert_endless_fit_fails(
        client, KeyboardInterrupt, None, lambda _: os.kill(process, signal.SIGINT)
    )


def test_two_fits_at_once_share_workers_of_one_thread(client):
    models = [gputrees.GradientBoostingRegressor(9, random_state=0, max_depth=n) for n in (2, 3)]
    with ThreadPoolExecutor(2) as pool:
        fitted = list(pool.map(lambda model: gputrees.dask.fit(model, X, y, client), models))
    for model in fitted:
        assert_same_booster(model, clone(model).fit(X, y))
