"""A boosting round on one worker's rows, with a sum over workers between filling and searching.

It serves only padded frontiers whose nodes all have stored histograms, and reads nothing.
"""

from gputrees.core.arrays import Array
from gputrees.engines.contract import SIZE, TOTAL, WEIGHT
from gputrees.engines.cuda import programs
from gputrees.engines.cuda.growth import CudaGrowth, Frontier
from gputrees.engines.cuda.launcher import blocks_for


class ShardGrowth(CudaGrowth):
    """Grows the trees that every other worker grows too, from this worker's rows."""

    _n_summed = 0  # how many of the stored histograms earlier frontiers have summed

    def _total_roots(self, roots: Array) -> programs.Variant:
        variant = super()._total_roots(roots)
        roots[:, WEIGHT : TOTAL + 1] = self.batch.shard.sum(roots[:, WEIGHT : TOTAL + 1])
        return variant

    def _make_children(self, parents: Frontier, is_last: bool) -> None:
        """Write the children, but list them only once their sizes on all the workers are known."""
        super()._make_children(parents, True)
        self._parents = parents

    def best_splits(self, nodes: Array, depth: int) -> int:
        self._sizes, threads = self.batch.shard.sum(nodes[:, SIZE]), self.options.threads
        if depth:
            self.launcher.launch(
                programs.SHARD,
                "plan_shard",
                blocks_for(self._parents.nodes.shape[0], threads),
                threads,
                *(self.growth, self._parents.struct, self.frontier.struct, self._sizes),
            )
        return super().best_splits(nodes, depth)

    def _search_stored(self) -> None:
        nodes, words = self.frontier.nodes, self.sizing.slot_words
        filled = self.histograms[self._n_summed * words : self.next_slot * words]
        filled[...], self._n_summed = self.batch.shard.sum(filled), self.next_slot
        # The search reads no row, and judges a node by its whole size.
        own_sizes = self.runtime.xp.asarray(nodes[:, SIZE], copy=True)
        nodes[:, SIZE] = self._sizes
        super()._search_stored()
        nodes[:, SIZE] = own_sizes
