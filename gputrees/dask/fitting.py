"""A forest's fit, with its table encoded, its trees grown and its bags scored on a cluster."""

from collections import deque
from functools import partial
from typing import Any, TypeVar

import dask
import numpy as np
from distributed import Client, Future

from gputrees.dask import workers
from gputrees.dask.batches import grow_in_batches
from gputrees.dask.cluster import Cluster, current_client
from gputrees.dask.partitions import is_partitioned
from gputrees.dask.sources import LocalTable, SpreadTable, spans
from gputrees.dask.workers import Hardware, WorkerGrower
from gputrees.engines.array import ArrayEngine
from gputrees.estimators.base_forest import BaseForest
from gputrees.estimators.base_tree_or_forest import BaseTreeOrForest, Job
from gputrees.estimators.progress import progress
from gputrees.model.fitted import Fit
from gputrees.training.memory import TreeStore

Estimator = TypeVar("Estimator", bound=BaseTreeOrForest)


def fit(
    forest: Estimator, X: Any, y: Any, client: Client | None = None, *, sample_weight: Any = None
) -> Estimator:
    """Fit `forest` on a cluster and return it, bit for bit as `forest.fit` would leave it.

    A failed fit leaves the estimator as it was.

    Parameters
    ----------
    forest : estimator
        A gputrees forest or tree.
    X : table of shape (n_rows, n_features)
        A Dask array or frame, or a table in memory.
    y : array-like
        As for `forest.fit`, in Dask or in memory. It pairs with `X` by position.
    client : distributed.Client or None, default=None
        The cluster's client. None takes the current one.
    sample_weight : array-like of shape (n_rows,) or None, default=None
        Each row's weight, in Dask or in memory. None weighs all alike.

    Returns
    -------
    estimator
    """
    if not isinstance(forest, BaseTreeOrForest):
        raise TypeError(
            f"gputrees.dask.fit takes a gputrees forest or tree, not {type(forest).__name__}. "
            "Boosting cannot be spread by trees, as each round needs the one before: call its "
            "own fit, then use gputrees.dask.predict."
        )
    forest._check_parameters()
    if (client := client or current_client()) is None:
        raise ValueError(
            "gputrees.dask.fit needs a cluster. Start a distributed.Client, or pass one as client."
        )
    with Cluster(client) as cluster:
        # Started first, so that work that they share with X is done once.
        targets = [
            cluster.compute([data])[0] if dask.is_dask_collection(data) else data
            for data in (y, sample_weight)
        ]
        table = (SpreadTable if is_partitioned(X) else LocalTable)(cluster, forest, X)
        targets = [data.result() if isinstance(data, Future) else data for data in targets]
        job = forest._plan(table, *targets)
        fitted, batches = _grow(cluster, forest, table, job)
        if isinstance(forest, BaseForest) and forest.oob_score:
            fitted = _with_out_of_bag(cluster, forest, table, job, fitted, batches)
    forest._fit = fitted
    return forest


def _hardware(forest: BaseTreeOrForest) -> Hardware:
    return Hardware(forest.engine, forest.device, forest.n_jobs)


def _grow(
    cluster: Cluster, forest: BaseTreeOrForest, table: SpreadTable | LocalTable, job: Job
) -> tuple[Fit, list[Future]]:
    """The fit, and the batches of its new trees on the cluster if scoring will need them."""
    first, hardware = job.start.model.n_trees, _hardware(forest)
    if first == job.n_trees:
        return job.with_trees(None, forest.device_), []
    store, batches = TreeStore(ArrayEngine(), job.n_trees - first), []
    with progress(forest.verbose, job.n_trees - first, "tree") as report:
        grower = cluster.submit(
            partial(WorkerGrower, hardware=hardware),
            cluster.send(job.plan),
            table.encode(job, hardware),
        )
        for batch, grown in grow_in_batches(cluster, grower, first, job.n_trees, report):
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
    sampling, addresses = cluster.send(job.plan.sampling), list(cluster.threads())
    task = partial(
        workers.out_of_bag,
        hardware=_hardware(forest),
        n_outputs=fitted.n_outputs,
        mode=forest._mode,
    )
    # Each task draws every tree's whole bag again, so tasks are few and large.
    row_spans = spans(table.n_rows, len(fitted.features), len(addresses))
    running: deque[Future] = deque()
    means = []
    for index, (start, stop) in enumerate(row_spans):
        rows, worker = table.rows(job, start, stop), addresses[index % len(addresses)]
        running.append(cluster.submit(task, trees, rows, sampling, start, near=worker))
        if len(running) > 2 * len(addresses):
            means.append(running.popleft().result())
    means += [future.result() for future in running]
    return forest._score_out_of_bag(fitted, job, np.concatenate(means))
