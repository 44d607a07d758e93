"""The executor that encodes a forest's table, grows its trees and scores its bags on a cluster."""

from functools import partial
from uuid import uuid4

import numpy as np
from distributed import Future

from gputrees.core.memory import require
from gputrees.core.trees import Trees
from gputrees.dask import workers
from gputrees.dask.batches import Loads, grow_in_batches
from gputrees.dask.cluster import Cluster
from gputrees.dask.executor import ClusterExecutor
from gputrees.dask.sources import ClusterTable, Group
from gputrees.dask.workers import WorkerGrower
from gputrees.engines.hardware import Hardware
from gputrees.fitting.executors import Report
from gputrees.fitting.forest_job import ForestJob
from gputrees.fitting.settings import ForestSettings
from gputrees.training.loads import LoadPlan
from gputrees.training.memory import least_bytes
from gputrees.training.sampling import Sampling
from gputrees.training.tree_store import TreeStore


def _plan_loads(
    cluster: Cluster, groups: list[Group], sampling: Sampling, hardware: Hardware
) -> Loads:
    """Size loads for the smallest worker. Refuse a table that fits neither whole nor in loads."""
    sizes = [cluster.submit(workers.joining_bytes, pieces, near=at) for pieces, at in groups]
    needed = sum(cluster.gather(sizes)) + least_bytes(sampling.n_rows, 0)
    rooms = [
        cluster.submit(workers.free_bytes, hardware, needed, near=at) for at in cluster.threads()
    ]
    plan = LoadPlan(sampling, needed, min(cluster.gather(rooms)))
    if not plan.n_trees:
        advice = f"Use fewer rows or columns, or larger workers.{plan.advice}"
        require("The encoded table", needed, advice, plan.free, "a worker")
    return Loads(groups if plan.n_trees else [], cluster.send(sampling), plan.n_trees)


class SpreadForest(ClusterExecutor):
    """A `ForestExecutor`. The workers share out the trees, and then the rows."""

    def __init__(self, cluster: Cluster, settings: ForestSettings) -> None:
        super().__init__(cluster, settings.hardware)
        self.settings = settings
        self._batches: list[Future] = []  # the new trees on the cluster, if scoring will need them

    def grow(self, job: ForestJob, table: ClusterTable, report: Report) -> tuple[Trees, str]:
        cluster, store = self.cluster, TreeStore(len(job.new_trees))
        groups = table.encode(job, job.plan.sampling.kept_rows, self.hardware)
        table.let_go(columns=not job.is_trial)
        loads = _plan_loads(cluster, groups, job.plan.sampling, self.hardware)
        grower = cluster.submit(
            partial(WorkerGrower, hardware=self.hardware, name=uuid4().hex),
            cluster.send(job.plan),
            [] if loads.n_trees else [group.pieces for group in groups],
        )
        del groups
        for batch, grown in grow_in_batches(cluster, grower, job.new_trees, loads, report):
            store.add(grown.trees)
            if self.settings.oob_score and not job.is_trial:
                self._batches.append(batch)
        return store.trees(), grown.device

    def out_of_bag(
        self, job: ForestJob, table: ClusterTable, trees: Trees, mode: int
    ) -> np.ndarray:
        # The new ones among `trees` are on the cluster already.
        earlier, sampling = map(self.cluster.send, (job.foundation.trees, job.plan.sampling))
        joined = self.cluster.submit(workers.join_batches, earlier, self._batches)
        self._batches = []
        task = partial(
            workers.out_of_bag, hardware=self.hardware, n_outputs=job.n_outputs, mode=mode
        )
        features = job.foundation.features
        return self.by_rows(
            table, features, job.folds, lambda rows, start: (task, joined, rows, sampling, start)
        )
