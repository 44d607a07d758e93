"""Counts the boosting rounds that a GPU replays as CUDA graphs, on a card or a pretend one."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any
from unittest import mock

from gputrees.engines.cuda import replay
from gputrees.training.rounds import Round


@contextmanager
def counting_replays() -> Iterator[Counter[str]]:
    """Yield a count of the graphs that are launched inside, of "trees" and of "derivatives"."""
    launches: Counter[str] = Counter()
    record = replay.record

    def record_counted(*arguments: Any) -> replay.Recording | None:
        if (recording := record(*arguments)) is None:
            return None
        kind = "trees" if isinstance(recording.result, Round) else "derivatives"

        def launch() -> None:
            recording.graph.launch()
            launches[kind] += 1

        return recording._replace(graph=SimpleNamespace(launch=launch))

    with mock.patch.object(replay, "record", record_counted):
        yield launches
