"""Grows one batch of trees in array code, with `search.py` and `partition.py`."""

from gputrees.core.arrays import Array, full, lookup, put, runs, starts_of, sum_by, where_true
from gputrees.engines.array.partition import partition
from gputrees.engines.array.rows import Amounts, Rows
from gputrees.engines.array.search import Search, Splits
from gputrees.engines.array.sparse import SparseSearch, cells_per_row
from gputrees.engines.contract import (
    N_NODE_FIELDS,
    PURE,
    SIZE,
    TEST,
    TOTAL,
    WEIGHT,
    Batch,
    EncodedTable,
    Rule,
    Targets,
)


class ArrayGrowth:
    limits_leaves = False

    def __init__(
        self, table: EncodedTable, targets: Targets, rule: Rule, batch: Batch, chunk_size: int
    ) -> None:
        if not batch.shard.is_whole:  # All the workers must cut the search up alike.
            chunk_size = batch.shard.least(chunk_size)
        search = Search if table.sparse is None else SparseSearch
        self.search = search(table, targets, rule, batch, chunk_size)
        if table.sparse is not None:  # A partition goes through all the stored cells of its rows.
            chunk_size = chunk_size // cells_per_row(table.sparse) + 1
        self.xp = self.search.xp
        self.targets, self.rule, self.batch, self.chunk_size = targets, rule, batch, chunk_size

    def _total_roots(self, roots: Array) -> None:
        for run in runs(roots[:, SIZE], self.chunk_size):
            rows = Rows.of(roots[run, :], self.batch.draws)
            amounts, n_roots = Amounts.of(rows, self.targets), rows.nodes.shape[0]
            roots[run, WEIGHT] = sum_by(rows.owners, amounts.weights, n_roots)
            if amounts.targets:
                roots[run, TOTAL] = sum_by(rows.owners, amounts.targets[0], n_roots)
        roots[:, WEIGHT : TOTAL + 1] = self.batch.shard.sum(roots[:, WEIGHT : TOTAL + 1])

    def _are_pure(self, nodes: Array) -> Array:
        xp, labels = self.xp, self.targets.labels
        are_pure = full(nodes, nodes.shape[0], False, xp.bool)
        if labels.shape[1]:
            with_rows = where_true(nodes[:, SIZE] > 0)
            for run in runs(lookup(nodes[:, SIZE], with_rows), self.chunk_size):
                rows = Rows.of(lookup(nodes, with_rows[run]), self.batch.draws)
                found = lookup(labels, rows.numbers)
                changes = starts_of(xp.any(found[1:, :] != found[:-1, :], axis=1))
                bounds = starts_of(rows.nodes[:, SIZE])
                is_same = lookup(changes, bounds[:-1]) == lookup(changes, bounds[1:] - 1)
                put(are_pure, with_rows[run], is_same)
        return are_pure

    def best_splits(self, nodes: Array, depth: int) -> Splits | None:
        if depth == 0:
            self._total_roots(nodes)
        are_pure = self._are_pure(nodes)
        nodes[:, TEST] = self.xp.where(are_pure, PURE, nodes[:, TEST])
        is_large = self.batch.shard.sum(nodes[:, SIZE]) >= self.rule.least_rows
        return self.search.best_splits(nodes, where_true(~are_pure & is_large))

    def partition(self, nodes: Array, splits: Splits | None, depth: int) -> Array:
        children = [full(nodes, (0, N_NODE_FIELDS), 0, self.xp.int64)]
        if splits is not None:
            reader, search, draws = self.search.reader, self.rule.search, self.batch.draws
            for run in runs(lookup(nodes[:, SIZE], splits.node) + 1, self.chunk_size):
                some = Splits(*(field[run] for field in splits))
                children.append(partition(reader, search, draws, nodes, some, 2 * run.start))
        return self.xp.concat(children)

    def draws(self) -> Array:
        return self.batch.draws
