"""A forest's fit, with its table encoded, its trees grown and its bags scored on a cluster."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np
from distributed import Future

from gputrees.dask import workers
from gputrees.dask.batches import Loads, grow_in_batches
from gputrees.dask.cluster import Cluster
from gputrees.dask.sources import Group, LocalTable, SpreadTable, spans
from gputrees.dask.workers import WorkerGrower
from gputrees.engines.array import ArrayEngine
from gputrees.estimators.base_forest import BaseForest
from gputrees.estimators.base_tree_or_forest import BaseTreeOrForest, Job
from gputrees.estimators.devices import Hardware
from gputrees.estimators.progress import progress
from gputrees.estimators.quantile_forest import QuantileForest
from gputrees.model.fitted import Fit
from gputrees.training.loads import LoadPlan
from gputrees.training.memory import least_bytes, refusal
from gputrees.training.sampling import Sampling
from gputrees.training.tree_store import TreeStore


def fit_forest(
    cluster: Cluster,
    forest: BaseTreeOrForest,
    table: SpreadTable | LocalTable,
    y: Any,
    sample_weight: Any,
) -> Fit:
    keeps_targets = getattr(forest, "keep_targets", False)
    table.let_go(rows=not (keeps_targets or getattr(forest, "oob_score", False)))
    job = forest._plan(table, y, sample_weight)
    fitted, batches = _grow(cluster, forest, table, job)
    if isinstance(forest, BaseForest) and forest.oob_score:
        fitted = _with_out_of_bag(cluster, forest, table, job, fitted, batches)
    if isinstance(forest, QuantileForest) and keeps_targets:
        fitted = _with_targets(cluster, forest, table, job, fitted)
    return fitted


def _plan_loads(
    cluster: Cluster, groups: list[Group], sampling: Sampling, hardware: Hardware
) -> Loads:
    """By the worker with the least room. Refuses a table that fits neither whole nor in loads."""
    sizes = [cluster.submit(workers.joining_bytes, pieces, near=at) for pieces, at in groups]
    needed = sum(cluster.gather(sizes)) + least_bytes(sampling.n_rows, 0)
    rooms = [cluster.submit(workers.free_bytes, hardware, near=at) for at in cluster.threads()]
    plan = LoadPlan(sampling, needed, min(cluster.gather(rooms)))
    if needed > plan.free and not plan.n_trees:
        advice = f"Use fewer rows or columns, or larger workers.{plan.advice}"
        raise refusal("The encoded table", needed, plan.free, "a worker", advice)
    return Loads(groups if plan.n_trees else [], cluster.send(sampling), plan.n_trees)


def _grow(
    cluster: Cluster, forest: BaseTreeOrForest, table: SpreadTable | LocalTable, job: Job
) -> tuple[Fit, list[Future]]:
    """The fit, and the batches of its new trees on the cluster if scoring will need them."""
    trees, hardware = range(job.start.model.n_trees, job.n_trees), forest._hardware()
    if not trees:
        return job.with_trees(None, forest.device_), []
    store, batches = TreeStore(ArrayEngine(), len(trees)), []
    with progress(forest.verbose, len(trees), "tree") as report:
        groups = table.encode(job, job.plan.sampling.kept_rows, hardware)
        table.let_go(columns=True)
        loads = _plan_loads(cluster, groups, job.plan.sampling, hardware)
        grower = cluster.submit(
            partial(WorkerGrower, hardware=hardware, name=uuid4().hex),
            cluster.send(job.plan),
            [] if loads.n_trees else [group.pieces for group in groups],
        )
        del groups
        for batch, grown in grow_in_batches(cluster, grower, trees, loads, report):
            store.add(grown.trees)
            if getattr(forest, "oob_score", False):
                batches.append(batch)
    return job.with_trees(store.trees(), grown.device), batches


def _with_out_of_bag(
    cluster: Cluster,
    forest: BaseForest,
    table: SpreadTable | LocalTable,
    job: Job,
    fitted: Fit,
    batches: list[Future],
) -> Fit:
    trees = cluster.submit(workers.join_batches, cluster.send(job.start.model.on_host()), batches)
    batches.clear()
    sampling = cluster.send(job.plan.sampling)
    task = partial(
        workers.out_of_bag,
        hardware=forest._hardware(),
        n_outputs=fitted.n_outputs,
        mode=forest._mode,
    )
    means = _by_rows(cluster, table, job, lambda rows, start: (task, trees, rows, sampling, start))
    return forest._score_out_of_bag(fitted, job, means)


def _with_targets(
    cluster: Cluster, forest: QuantileForest, table: SpreadTable | LocalTable, job: Job, fitted: Fit
) -> Fit:
    leaves, first = None, job.start.model.n_trees
    if first < job.n_trees:
        trees = cluster.send(fitted.model.on_host().between(first, job.n_trees))
        task = partial(workers.leaves, hardware=forest._hardware())
        leaves = _by_rows(cluster, table, job, lambda rows, _: (task, trees, rows))
    return forest._with_targets(fitted, job, leaves)


def _by_rows(
    cluster: Cluster,
    table: SpreadTable | LocalTable,
    job: Job,
    call: Callable[[Future, int], tuple[Any, ...]],
) -> np.ndarray:
    """The joined results of the task and arguments that `call` gives for each span of rows."""
    addresses = list(cluster.threads())
    # An out-of-bag task draws every tree's whole bag again, so tasks are few and large.
    row_spans = spans(table.n_rows, len(job.foundation.features), len(addresses))
    running: deque[Future] = deque()
    results = []
    for index, (start, stop) in enumerate(row_spans):
        worker = addresses[index % len(addresses)]
        rows = table.rows(job.foundation.features, job.folds, (start, stop), worker)
        running.append(cluster.submit(*call(rows, start), near=worker))
        if len(running) > 2 * len(addresses):
            results.append(running.popleft().result())
    return np.concatenate(results + [future.result() for future in running])
