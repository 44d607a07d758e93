"""The executor that runs boosting rounds on a cluster, each worker on its shard of the rows."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import uuid4

from distributed import Future

from gputrees.dask import shards, workers
from gputrees.dask.cluster import Cluster
from gputrees.dask.executor import ClusterExecutor
from gputrees.dask.nccl import check_nccl
from gputrees.dask.partitions import is_partitioned
from gputrees.dask.sources import ClusterTable, LocalTable, SpreadValidation
from gputrees.fitting.boosting_job import BoostingJob
from gputrees.fitting.executors import Report
from gputrees.fitting.settings import BoosterSettings
from gputrees.tables import Schema, read_table
from gputrees.training.boosting import Outcome
from gputrees.training.samples import Sample

_NO_WORKER_SECONDS = 45


def refuse_what_cannot_spread(settings: BoosterSettings, callbacks: Any) -> None:
    if settings.is_ranker:
        raise ValueError(
            f"{settings.name} cannot be spread over workers, as they would divide the rows of a "
            "query. Call its own fit. gputrees.dask.predict takes the fitted model."
        )
    for is_set, what, why in [
        (settings.max_bins is None, "max_bins=None", "an exact search sorts all of a node's rows"),
        (callable(settings.loss), "A function as loss", "it may need all the rows at once"),
        (settings.scoring is not None, "scoring", "a scorer needs all the predictions at once"),
        (bool(callbacks), "callbacks", "they would run on the workers, and not in this process"),
    ]:
        if is_set:
            raise ValueError(
                f"{what} cannot be spread over workers: {why}. Leave that out, or call the "
                "estimator's own fit."
            )


def _in_own_spans(sample: Sample, n_shards: int) -> list[tuple[Sample, tuple[int, int]]]:
    """Give each shard the span of the table that holds its rows, and count them from there."""
    return [
        (own._replace(rows=own.rows - own.rows[0]), (int(own.rows[0]), int(own.rows[-1]) + 1))
        for own in sample.in_shards(n_shards)
    ]


class SpreadBoosting(ClusterExecutor):
    """A `BoostingExecutor`. It depends on each worker that is there when it is made."""

    def __init__(self, cluster: Cluster, settings: BoosterSettings) -> None:
        super().__init__(cluster, settings.hardware)
        self.settings = settings
        cluster.client.wait_for_workers(1, _NO_WORKER_SECONDS)
        self.addresses = list(cluster.client.nthreads())
        cluster.depend_on(self.addresses)
        self.device, self.uses_nccl = self._get_ready()

    def _on_each(self, task: Callable[[], Any]) -> list[Any]:
        return self.cluster.gather([self.cluster.submit(task, near=at) for at in self.addresses])

    def _get_ready(self) -> tuple[str, bool]:
        """The first worker's device, and whether NCCL is to carry the sums."""
        devices, cards = zip(*self._on_each(partial(shards.get_ready, self.hardware)), strict=True)
        # Engines on CPUs and on GPUs lay histograms out differently.
        if "cpu" in devices and set(devices) != {"cpu"}:
            raise RuntimeError(
                f"The worker at {self.addresses[devices.index('cpu')]} has no usable GPU, and "
                'others have. Boosting needs workers of one kind: remove it, or set device="cpu".'
            )
        # NCCL takes no two workers that share a card.
        if uses_nccl := len(set(cards)) == len(cards) > 1:
            self._on_each(check_nccl)
        return devices[0], uses_nccl

    def open_validation(self, X: Any, schema: Schema) -> SpreadValidation | LocalTable:
        if is_partitioned(X):
            return SpreadValidation(self.cluster, X, schema, self.settings.name)
        return LocalTable(self.cluster, read_table(X, schema, estimator_name=self.settings.name))

    def _encoded_shards(
        self, job: BoostingJob, table: ClusterTable, parts: list[Sample]
    ) -> list[Future]:
        """Collect each worker's rows of every group of columns, which is then let go."""
        cluster, rows = self.cluster, job.training.rows
        groups = table.encode(job, rows if len(rows) < table.n_rows else None, self.hardware)
        collected = []
        for address, part in zip(self.addresses, parts, strict=False):
            span = slice(part.shard.first_row, part.shard.first_row + len(part.y))
            cuts = [cluster.submit(workers.take_rows, each, span, near=at) for each, at in groups]
            collected.append(cluster.submit(workers.collect, cuts, near=address))
        return collected

    def _submit(
        self, job: BoostingJob, table: ClusterTable, held_table: Any, run: shards.Run
    ) -> list[Future]:
        cluster, n_shards, start = self.cluster, len(run.addresses), job.foundation.features
        training = _in_own_spans(job.training, n_shards)
        held = _in_own_spans(job.held, n_shards) if job.held else [(None, (0, 0))] * n_shards
        pieces = self._encoded_shards(job, table, [part for part, _ in training])
        inputs = []
        for at, (part, span), (held_part, held_span) in zip(
            run.addresses, training, held, strict=True
        ):
            is_warm, held_rows = job.new_rounds.start > 0, held_table.rows
            cells = (
                table.rows(start, job.folds, span, at) if is_warm else None,
                held_rows(start, None, held_span, at) if held_part and is_warm else None,
                held_rows(job.features, None, held_span, at) if held_part else None,
            )
            own = job._replace(training=part, held=held_part, folds=None)
            inputs.append((cluster.send(own, at), pieces.pop(0), *cells))
        if job.is_last:
            table.let_go(columns=True, rows=True)
        # A task that has begun waits for the others, so none begins before all can.
        cluster.wait([each for own in inputs for each in own if each is not None])
        task = partial(shards.boost, run)
        return [
            cluster.submit(task, *own, near=at)
            for at, own in zip(run.addresses, inputs, strict=True)
        ]

    def _watcher(self, run: shards.Run, report: Report) -> Callable[..., bool]:
        """Reports the rounds since the last look, and tells whether they have begun."""
        n_reported = 0

        def look(n_known: int = 0, last: float = math.nan) -> bool:
            nonlocal n_reported
            events = self.cluster.client.get_events(shards.TOPIC)
            heard = [news for _, (name, *news) in events if name == run.name]
            n_heard, figure = heard[-1] if heard else (0, math.nan)
            n_rounds = max(n_reported, n_known, n_heard)
            report(n_rounds - n_reported, figure if math.isnan(last) else last)
            n_reported = n_rounds
            return n_rounds > 0

        return look

    def boost(
        self, job: BoostingJob, table: ClusterTable, held: Any, report: Report
    ) -> tuple[Outcome, str]:
        # No shard is empty, though a node may have no rows in one.
        n_shards = min(len(job.training.y), len((job.held or job.training).y))
        run = shards.Run(uuid4().hex, self.addresses[:n_shards], self.hardware, self.uses_nccl)
        running = self._submit(job, table, held, run)
        self.cluster.wait(running, look := self._watcher(run, report))
        outcome = running[0].result()
        losses = outcome.validation_losses
        look(len(outcome.losses) - 1, math.nan if losses is None else losses[-1])
        return outcome, self.device
