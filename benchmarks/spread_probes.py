"""Measurements on tables that are spread over a local cluster, or too large for their device."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np

from benchmarks import datasets
from benchmarks.cases import Case, Result
from benchmarks.libraries import build
from benchmarks.meters import seconds, watch_memory

N_PARTITIONS, N_COLUMNS = 16, 28
WARM_UP_ROWS = 20_000


@contextmanager
def local_client(n_workers: int) -> Iterator[Any]:
    """Of one-thread processes on loopback."""
    from distributed import Client, LocalCluster

    cluster = LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        # Even with no dashboard the scheduler would take port 8787 for its status pages.
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.ERROR,
    )
    with cluster, Client(cluster) as client:
        yield client


def count_rows(case: Case) -> int:
    return N_PARTITIONS * max(round(case.scale * datasets.GENERATED_ROWS / N_PARTITIONS), 20)


def partition(n_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    return datasets.binary(n_rows, np.random.default_rng(seed))


def spread_table(client: Any, n_rows: int) -> tuple[Any, Any]:
    """The `binary` set as Dask arrays, made on the workers and held evenly by them."""
    import dask.array
    from distributed import wait

    workers, size, tables, targets = list(client.nthreads()), n_rows // N_PARTITIONS, [], []
    for seed in range(N_PARTITIONS):
        place = {"workers": [workers[seed % len(workers)]]}
        both = client.submit(partition, size, seed, **place)
        wait(halves := [client.submit(tuple.__getitem__, both, at, **place) for at in (0, 1)])
        tables.append(dask.array.from_delayed(halves[0], (size, N_COLUMNS), np.float32))
        targets.append(dask.array.from_delayed(halves[1], (size,), np.int32))
    return dask.array.concatenate(tables), dask.array.concatenate(targets)


def boost(client: Any, case: Case, table: tuple[Any, Any], rounds: int) -> float:
    """The seconds of a whole fit, binning included."""
    model = build(case._replace(trees=rounds), is_classification=True)
    if case.library == "xgboost":
        import dask
        from xgboost.dask import DaskXGBClassifier

        model = DaskXGBClassifier(**model.get_params())
        model.client = client
        with dask.config.set({"xgboost.scheduler_address": "127.0.0.1"}):
            return seconds(lambda: model.fit(*table, verbose=False))
    from gputrees.dask import fit

    return seconds(lambda: fit(model, *table, client))


@contextmanager
def warm_cluster(case: Case) -> Iterator[Any]:
    with local_client(case.workers) as client:
        boost(client, case, spread_table(client, WARM_UP_ROWS), 2)
        yield client


def time(case: Case, data: None) -> Result:
    """With `trees=0`, of as many rounds as take a minute."""
    with warm_cluster(case) as client:
        table, rounds = spread_table(client, n_rows := count_rows(case)), case.trees
        if not rounds:
            few, many = (boost(client, case, table, each) for each in (2, 32))
            per_round = max(many - few, many / 4) / 30
            rounds = max(round((60 * min(n_rows / 4e6, 1) - few) / per_round), 10)
        return {"rows": n_rows, "trees": rounds, "fit_seconds": boost(client, case, table, rounds)}


def start_watching(dask_worker: Any) -> None:
    dask_worker.peak_bytes = watch_memory()


def memory(case: Case, data: None) -> Result:
    """The highest peak of any worker, with its partitions of X, which it keeps throughout."""
    with warm_cluster(case) as client:
        client.run(start_watching)
        boost(client, case, spread_table(client, n_rows := count_rows(case)), case.trees)
        peaks = client.run(lambda dask_worker: dask_worker.peak_bytes()).values()
        return {"rows": n_rows, "peak_bytes": None if None in peaks else max(peaks)}


def start_counting(dask_worker: Any) -> None:
    from gputrees.dask.communicator import DaskCommunicator

    send, dask_worker.sent = DaskCommunicator._send, []

    def counted(communicator: DaskCommunicator, parts: dict[int, np.ndarray]) -> Any:
        dask_worker.sent += [part.nbytes for part in parts.values()]
        return send(communicator, parts)

    mock.patch.object(DaskCommunicator, "_send", counted).start()


def traffic(case: Case, data: None) -> Result:
    """The arrays that one worker sends, as a mean over the rounds."""
    with local_client(case.workers) as client:
        client.run(start_counting)
        boost(client, case, spread_table(client, n_rows := count_rows(case)), case.trees)
        sent = max(client.run(lambda dask_worker: dask_worker.sent).values(), key=sum)
    return {
        "rows": n_rows,
        "sent_bytes": sum(sent) / case.trees,
        "messages": len(sent) / case.trees,
    }


def small_device(case: Case, data: datasets.Dataset) -> Result:
    """A forest on a CPU engine that stands in for a device of a quarter of the encoded table."""
    import gputrees
    from gputrees.engines.cpu import CpuEngine

    tables: list[int] = []

    class Device(CpuEngine):
        limit = 2**62

        def free_bytes(self) -> int:
            return min(self.limit, super().free_bytes())

        def alone(self) -> "Device":
            return Device()

        def start(self, table: Any, *rest: Any) -> Any:
            tables.append(sum(array.nbytes for array in table[:5]))
            return super().start(table, *rest)

    def fitted() -> Any:
        forest = build(case, data.is_classification).set_params(max_samples=0.05)
        with mock.patch("gputrees.engines.choice.make_engine", lambda *_: Device(case.threads)):
            return forest.fit(data.X_train, data.y_train)

    whole = fitted()
    Device.limit = tables[-1] // 4
    tables.clear()
    is_same = gputrees.same_model(fitted(), whole)
    return {
        "rows": len(data.y_train),
        "allowed_bytes": Device.limit,
        "table_bytes": max(tables),
        "note": "the same model" if is_same else "ANOTHER MODEL",
    }
