"""Hands out the trees of a forest in batches, so that fast workers grow more of them."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from distributed import Future, wait

from gputrees.dask.cluster import Cluster
from gputrees.dask.sources import Group
from gputrees.dask.workers import Grown, WorkerGrower, take_rows
from gputrees.training.sampling import Sampling

_BATCHES_PER_WORKER = 2  # The second keeps a worker busy while its first is fetched.
# Long enough to hide a task's cost, and short enough for the progress bar and for Ctrl-C.
_BATCH_SECONDS = 1.5
_WAIT_SECONDS = 0.5  # between looks for new workers


class _Order(NamedTuple):
    worker: str | None
    start: int


class Loads(NamedTuple):
    """Says where a batch gets its rows, if no worker holds them all. See `training.loads`."""

    groups: list[Group]
    sampling: Future
    n_trees: int  # the most in a load; 0 if each worker holds the whole table

    def fetch(self, cluster: Cluster, start: int, stop: int) -> list[Future]:
        if not self.n_trees:
            return []
        rows = cluster.submit(Sampling.rows_in_bags, self.sampling, start, stop)
        return [cluster.submit(take_rows, pieces, rows, near=at) for pieces, at in self.groups]


def grow_in_batches(
    cluster: Cluster, grower: Future, trees: range, loads: Loads, report: Callable[[int], None]
) -> Iterator[tuple[Future, Grown]]:
    """These trees in order: each batch on the cluster, and its copy on the client."""
    start, stop = trees.start, trees.stop
    anchors: dict[str | None, Future] = {}
    running: dict[Future, _Order] = {}
    finished: dict[int, tuple[Future, Grown]] = {}
    sizes: dict[str | None, float] = {}
    n_ordered = start
    while start < stop:
        threads = cluster.threads()
        n_orders = Counter(order.worker for order in running.values())
        free = [w for n in range(_BATCHES_PER_WORKER) for w in threads if n_orders[w] <= n]
        for worker in free:
            if n_ordered == stop:
                break
            # Batches shrink towards the end, so that all the workers finish together.
            share = (stop - n_ordered) / (2 * _BATCHES_PER_WORKER * len(threads))
            n_rounds = max(int(min(sizes.get(worker, 0), share) / threads[worker]), 1)
            last = min(n_ordered + min(n_rounds * threads[worker], loads.n_trees or stop), stop)
            if worker not in anchors:
                anchors[worker] = cluster.submit(
                    WorkerGrower.anchor, grower, near=worker, only=True
                )
            load = loads.fetch(cluster, n_ordered, last)
            future = cluster.submit(WorkerGrower.grow, grower, n_ordered, last, load, near=worker)
            running[future], n_ordered = _Order(worker, n_ordered), last

        with suppress(TimeoutError):
            wait(list(running), _WAIT_SECONDS, "FIRST_COMPLETED")
        report(0)
        for future in [future for future in running if future.done()]:
            order, grown = running.pop(future), future.result()
            sizes[order.worker] = grown.trees.n_trees * _BATCH_SECONDS / max(grown.seconds, 1e-3)
            finished[order.start] = future, grown
            report(grown.trees.n_trees)
        while start in finished:
            future, grown = finished.pop(start)
            start += grown.trees.n_trees
            yield future, grown
