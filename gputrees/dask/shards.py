"""What a worker does in a boosting fit: all the rounds, on its own shard of the rows."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from distributed import get_worker, secede

from gputrees.binning.pieces import Piece, join_pieces
from gputrees.core.memory import require
from gputrees.core.shard import Communicator
from gputrees.core.table import Table
from gputrees.dask.communicator import DaskCommunicator, listen
from gputrees.dask.heap import keeping_freed_blocks
from gputrees.dask.nccl import NcclCommunicator
from gputrees.dask.workers import give_back, joining_bytes
from gputrees.engines.contract import Engine
from gputrees.engines.hardware import Hardware
from gputrees.fitting.boosting_job import BoostingJob, Cells
from gputrees.training.boosting import Outcome
from gputrees.training.memory import free_for

TOPIC = "gputrees"  # of the events by which the first worker tells of its rounds
_REPORT_SECONDS = 0.5


class Run(NamedTuple):
    """Describes one run of rounds. The workers' `addresses` are in the order of their shards."""

    name: str
    addresses: list[str]
    hardware: Hardware
    uses_nccl: bool


def get_ready(hardware: Hardware) -> tuple[str, bytes | None]:
    """Returns the name of this worker's device, and for a GPU what tells it from all others."""
    listen()
    device = hardware.make_engine(1).name
    if device == "cpu":
        return device, None
    import cupy

    return device, cupy.cuda.runtime.getDeviceProperties(int(device[5:]))["uuid"][:16]


def _reporter(run: Run, communicator: DaskCommunicator) -> Callable[[int, float], None]:
    n_rounds, due, worker = 0, 0.0, get_worker()

    def report(n_more: int, figure: float) -> None:
        nonlocal n_rounds, due
        communicator.check()
        n_rounds += n_more
        if communicator.rank == 0 and time.monotonic() > due:
            worker.log_event(TOPIC, [run.name, n_rounds, figure])
            due = time.monotonic() + _REPORT_SECONDS

    return report


def _boost(
    engine: Engine, run: Run, job: BoostingJob, pieces: list[Piece], cells: Cells
) -> Outcome:
    with ExitStack() as stack:
        stack.enter_context(engine.scope())
        what, place = "A worker's share of the table", f"{engine.name} of {get_worker().address}"
        needed = joining_bytes(pieces)
        require(what, needed, "Use more workers.", free_for(engine, needed), place)
        # This empties the list, and so frees what Dask holds as an earlier task's result.
        encoded = join_pieces(engine, pieces, job.plan.n_levels)
        on_host = stack.enter_context(DaskCommunicator(run.name, run.addresses))
        if on_host.n_workers > 1:
            communicator: Communicator = on_host
            if run.uses_nccl:
                communicator = stack.enter_context(NcclCommunicator(on_host))
            job = job.connected_by(communicator)
        stack.enter_context(keeping_freed_blocks())
        return job.run_encoded(engine, encoded, cells, _reporter(run, on_host))


def boost(run: Run, job: BoostingJob, pieces: list[Piece], *cells: Table | None) -> Outcome | None:
    """Every worker grows the same trees, and the first returns them."""
    worker = get_worker()
    # Two fits that each held a thread that the other needs would wait for ever.
    secede()
    engine = run.hardware.make_engine(worker.state.nthreads)
    device = engine.name
    try:
        outcome = _boost(engine, run, job, pieces, Cells(*cells))
    finally:
        del engine
        give_back(device)
    return outcome if worker.address == run.addresses[0] else None
