"""Hands out the trees of a forest in batches, so that fast workers grow more of them."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from distributed import Future, wait

from gputrees.dask.cluster import Cluster
from gputrees.dask.workers import Grown, WorkerGrower

# A second batch keeps a worker busy while its first is fetched. It also keeps Dask from
# dropping that worker's copy of the table as unused.
_BATCHES_PER_WORKER = 2
# Long enough to hide a task's cost, and short enough for the progress bar and for Ctrl-C.
_BATCH_SECONDS = 1.5
_WAIT_SECONDS = 0.5  # between looks for new workers


class _Order(NamedTuple):
    worker: str | None
    start: int


def grow_in_batches(
    cluster: Cluster, grower: Future, start: int, stop: int, report: Callable[[int], None]
) -> Iterator[tuple[Future, Grown]]:
    """Trees `start` to `stop` in order: each batch on the cluster, and its copy on the client."""
    running: dict[Future, _Order] = {}
    finished: dict[int, tuple[Future, Grown]] = {}
    sizes: dict[str | None, float] = {}
    n_ordered = start
    while start < stop:
        threads = cluster.threads()
        loads = Counter(order.worker for order in running.values())
        free = [w for load in range(_BATCHES_PER_WORKER) for w in threads if loads[w] <= load]
        for worker in free:
            if n_ordered == stop:
                break
            # Batches shrink towards the end, so that all the workers finish together.
            share = (stop - n_ordered) / (2 * _BATCHES_PER_WORKER * len(threads))
            n_rounds = max(int(min(sizes.get(worker, 0), share) / threads[worker]), 1)
            last = min(n_ordered + n_rounds * threads[worker], stop)
            future = cluster.submit(WorkerGrower.grow, grower, n_ordered, last, near=worker)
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
