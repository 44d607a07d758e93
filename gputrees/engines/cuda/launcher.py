"""Every kernel is launched through here, on a GPU and in tests alike."""

from functools import cache
from typing import Any

from gputrees.engines.cuda.layout import STATIC_SHARED_BYTES, WARP
from gputrees.engines.cuda.runtime import Runtime
from gputrees.engines.cuda.signatures import Parameter, Struct, kernels_in, structs_in
from gputrees.engines.cuda.sources import Program, read

_MAX_BLOCKS = 2**31 - 1
_MAX_THREADS = 1024
_BLOCKS_PER_PROCESSOR = 8
_ITEMS_PER_THREAD = 4  # With fewer, a block spends more on starting and ending than on them.


@cache
def _kernels(file: str) -> dict[str, tuple[Parameter, ...]]:
    return kernels_in(read(file))


@cache
def argument_structs() -> dict[str, tuple[Parameter, ...]]:
    """Read the fields of the structs that kernels take."""
    return structs_in(read("arguments.cuh"))


def blocks_for(n_items: int, per_block: int) -> int:
    """Count the blocks that cover `n_items`."""
    return -(-n_items // per_block)


class Launcher:
    """Checks every argument against the kernel's source, and hands the launch to a runtime."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        # This much dynamic shared memory leaves room for any kernel's own shared variables.
        self.max_shared_bytes = runtime.limits.shared_bytes - STATIC_SHARED_BYTES

    def shares(self, n_jobs: int, n_items: int, n_threads: int) -> int:
        """Choose how many blocks share each of `n_jobs` jobs, to keep the device full."""
        enough = blocks_for(
            _BLOCKS_PER_PROCESSOR * self.runtime.limits.n_processors, max(n_jobs, 1)
        )
        return max(min(enough, blocks_for(n_items, _ITEMS_PER_THREAD * n_threads)), 1)

    def struct(self, type: str, **values: Any) -> Struct:
        """Build a struct of `arguments.cuh`, and check it once for any number of launches."""
        fields = argument_structs()[type]
        names = [field.name for field in fields]
        if values.keys() != set(names):
            raise TypeError(f"{type} has the fields {names}, not {list(values)}.")
        return Struct(type, fields, self._checked(type, fields, [values[name] for name in names]))

    def launch(
        self,
        program: Program,
        kernel: str,
        n_blocks: int,
        n_threads: int,
        *arguments: Any,
        shared_bytes: int = 0,
    ) -> None:
        """Queue `kernel`, unless it has no blocks: CuPy would run one."""
        parameters = _kernels(program.file)[kernel]
        if len(arguments) != len(parameters):
            raise TypeError(f"{kernel} takes {len(parameters)} arguments, not {len(arguments)}.")
        checked = self._checked(kernel, parameters, arguments)
        if not (
            0 <= n_blocks <= _MAX_BLOCKS
            and 0 < n_threads <= _MAX_THREADS
            and n_threads % WARP == 0
            and 0 <= shared_bytes <= self.runtime.limits.shared_bytes
        ):
            raise ValueError(
                f"{kernel} cannot run as {n_blocks} blocks of {n_threads} threads "
                f"with {shared_bytes} bytes of shared memory."
            )
        if n_blocks:
            shape = int(n_blocks), int(n_threads), int(shared_bytes)
            self.runtime.run(program, kernel, shape, checked)

    def _checked(self, owner: str, parameters: tuple[Parameter, ...], values: Any) -> list[Any]:
        array_type = self.runtime.array_type
        return [
            parameter.checked(owner, value, array_type)
            for parameter, value in zip(parameters, values, strict=True)
        ]
