"""What the two executors on a cluster share: work that is divided among the workers by rows."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from distributed import Future

from gputrees.core.trees import Trees
from gputrees.dask import workers
from gputrees.dask.cluster import Cluster
from gputrees.dask.sources import AnyJob, spans
from gputrees.engines.array import ArrayEngine
from gputrees.engines.contract import Engine
from gputrees.engines.hardware import Hardware
from gputrees.model.offsets import values_of
from gputrees.tables.features import Features


class ClusterExecutor:
    def __init__(self, cluster: Cluster, hardware: Hardware) -> None:
        self.cluster, self.hardware = cluster, hardware
        self.engine: Engine = ArrayEngine()

    def leaves(self, job: AnyJob, table: Any, trees: Trees) -> np.ndarray:
        task, sent = partial(workers.leaves, hardware=self.hardware), self.cluster.send(trees)
        features = job.foundation.features
        return self.by_rows(table, features, job.folds, lambda rows, _: (task, sent, rows))

    def read_column(self, table: Any, column: int) -> np.ndarray:
        features = Features(np.array([column]))
        return self.by_rows(table, features, None, lambda rows, _: (values_of, rows))

    def by_rows(
        self,
        table: Any,
        features: Features,
        folds: np.ndarray | None,
        call: Callable[[Future, int], tuple[Any, ...]],
    ) -> np.ndarray:
        """Run the task that `call` gives for each span of rows, and join the results."""
        addresses = list(self.cluster.threads())
        running: deque[Future] = deque()
        results = []
        # An out-of-bag task draws every tree's whole bag again, so tasks are few and large.
        for index, span in enumerate(spans(table.n_rows, len(features), len(addresses))):
            worker = addresses[index % len(addresses)]
            rows = table.rows(features, folds, span, worker)
            running.append(self.cluster.submit(*call(rows, span[0]), near=worker))
            if len(running) > 2 * len(addresses):
                results += self.cluster.gather([running.popleft()])
        return np.concatenate(results + self.cluster.gather(list(running)))
