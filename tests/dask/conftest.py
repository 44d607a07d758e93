import logging

import dask
import pytest
from distributed import Client, LocalCluster


def local_cluster(protocol="tcp://", **size):
    return LocalCluster(
        protocol=protocol,
        host="127.0.0.1" if protocol == "tcp://" else None,
        dashboard_address=None,
        worker_dashboard_address=None if protocol == "tcp://" else "127.0.0.1:0",
        # Even with no dashboard the scheduler would take port 8787 for its status pages.
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
        **size,
    )


@pytest.fixture(scope="package")
def shared_client():
    cluster = local_cluster(n_workers=2, threads_per_worker=1, processes=True)
    # Some time after one death, the cluster gives up a worker that it finds absent, even if that
    # one is only restarting after a second death.
    patience = dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    with patience, cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def client(shared_client):
    """The cluster at full strength, as the current client."""
    shared_client.wait_for_workers(2, timeout=60)
    with shared_client.as_current():
        yield shared_client
