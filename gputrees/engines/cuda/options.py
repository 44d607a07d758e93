"""Internal settings that divide the work among blocks and batches. None changes a model.

The defaults are reasoned, not tuned. `python -m benchmarks.cuda_profile --sweep` tries others.
"""

from typing import NamedTuple

from gputrees.engines.cuda import layout

_MOST_THREADS = {
    "small_threads": layout.MOST_SMALL_THREADS,
    "search_threads": layout.MOST_SEARCH_THREADS,
    "boosting_search_threads": layout.MOST_SEARCH_THREADS,
    "fill_threads": layout.MOST_FILL_THREADS,
}
# A block of this many runs whatever registers the compiler gave its kernel, up to 128 a thread.
_MOST_OTHER_THREADS = 512


class Options(NamedTuple):
    """Each number of threads is that of one block, and must be a multiple of 32."""

    threads: int = 256  # of kernels with no option of their own
    small_threads: int = 128
    search_threads: int = 128
    fill_threads: int = 1024
    tile_threads: int = 128
    traversal_threads: int = 128
    boosting_search_threads: int = 128
    boosting_tile_threads: int = 256

    medium_rows: int = 256  # the most in a node that has no tiles, and that one warp can search
    sorted_rows: int = 2**16  # the most in a node for the fused exact search
    # A tile is the rows of a node that one block takes. A node of several tiles is huge.
    least_tile_rows: int = 2048
    most_tile_rows: int = 8192
    blocks_per_processor: int = 128  # the most in a grid whose blocks loop over their work
    most_chunks: int = 2048  # of nodes, in numbering a frontier's children

    search_shared_bytes: int = 36 * 1024
    warp_shared_bytes: int = 14 * 1024  # for each warp that searches a medium node
    traversal_shared_bytes: int = 40 * 1024
    histogram_bytes: int = 2**32  # the most for histograms in global memory
    padded_nodes: int = 2**14  # boosting takes fixed shapes if a round then has up to twice as many
    few_rows: int = 2**15  # below this, a prediction walks all its trees at once

    batch_draws: int = 2**27  # the most drawn rows in one batch of trees
    chunk_size: int = 2**24  # the most for the array engine, where it takes over

    def check(self) -> None:
        """Refuse blocks that the kernels were not compiled for."""
        for name, value in self._asdict().items():
            most = _MOST_THREADS.get(name, _MOST_OTHER_THREADS)
            if name.endswith("threads") and (value % layout.WARP or not 0 < value <= most):
                raise ValueError(f"{name} must be a multiple of 32 up to {most}, not {value}.")
