"""Where a fit or a prediction runs, and how its result comes back."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from gputrees.core.arrays import Array, to_host
from gputrees.core.callers import users_stack_level
from gputrees.core.table import Table
from gputrees.engines import choice
from gputrees.engines.contract import Engine
from gputrees.engines.cuda.runtime import give_back_memory

Result = TypeVar("Result")

# Under this many walks, sending host rows to a GPU is not worth the trip.
_LEAST_GPU_WALKS = 2**18


@dataclass(frozen=True)
class Hardware:
    """An estimator's parameters of these names. Each Dask worker reads them for itself."""

    engine: str
    device: str
    n_jobs: int | None

    def make_engine(self, n_threads: int | None, data_gpu: int | None = None) -> Engine:
        """Make an engine for training. It has `n_threads` threads if `n_jobs` is None."""
        gpu = choice.choose_gpu(self.device, data_gpu, is_required=True)
        return choice.make_engine(self.engine, gpu, self.n_jobs or n_threads)

    def prediction_engine(self, table: Table, n_trees: int, needs_kernels: bool = False) -> Engine:
        """A fitted model needs no GPU: without the one it names, it predicts on the CPU."""
        n_walks, kind, gpu = table.n_rows * n_trees, self.engine, None
        if self.device != "auto" or table.gpu is not None or n_walks >= _LEAST_GPU_WALKS:
            gpu = choice.choose_gpu(self.device, table.gpu, is_required=False)
        if gpu is None and kind == "fused" and not needs_kernels:
            kind = kind if choice.are_cpu_kernels_worth_loading(n_walks) else "small"
        return choice.make_engine(kind, gpu, self.n_jobs)

    def fit(self, table: Table, work: Callable[[Engine], Result]) -> Result:
        """Run `work` on the engine for training, and then give back what it took of any GPU."""
        gpu = choice.choose_gpu(self.device, table.gpu, is_required=True)
        try:
            return self._run(choice.make_engine(self.engine, gpu, self.n_jobs), work)
        finally:
            for used in {gpu, table.gpu}:
                if used is not None:
                    give_back_memory(used)

    def predict(
        self,
        table: Table,
        n_trees: int,
        work: Callable[[Engine], Array],
        needs_kernels: bool = False,
    ) -> Array:
        """Run `work` on the engine for predicting, and put its result where the table is.

        `needs_kernels` marks work that NumPy alone is too slow for, even on one row.
        """
        engine = self.prediction_engine(table, n_trees, needs_kernels)
        return self._run(engine, lambda engine: deliver(work(engine), table))

    def _run(self, engine: Engine, work: Callable[[Engine], Result]) -> Result:
        """With device="auto", what a GPU has no room for is done again on the CPU."""
        try:
            with engine.scope():
                return work(engine)
        except MemoryError as error:
            if self.device != "auto" or engine.name == "cpu" or getattr(error, "is_of_host", False):
                raise
            message = f"Using the CPU, as {engine.name} has no room for the job. {error}"
        # Only now has the traceback let go of the job's arrays.
        warnings.warn(message, RuntimeWarning, stacklevel=users_stack_level())
        engine = choice.make_engine(self.engine, None, self.n_jobs)
        with engine.scope():
            return work(engine)


def deliver(result: Array, table: Table) -> Array:
    """Give a NumPy array for a table on the host, and a CuPy array on the GPU of any other.

    The result is finished. So any stream can read it, and the model's copy on the device, whose
    memory may belong to another stream, can be freed.
    """
    if table.gpu is None:
        return to_host(result)
    import cupy

    if isinstance(result, cupy.ndarray) and result.device.id != table.gpu:
        result = to_host(result)  # A copy between devices would wait for neither's stream.
    with cupy.cuda.Device(table.gpu):
        result = cupy.asarray(result)
        cupy.cuda.get_current_stream().synchronize()
    return result
