"""Grows one batch of trees node by node. This serves forests, and any exact search."""

import numpy as np

from gputrees.engines.contract import N_NODE_FIELDS, SIZE, Batch, EncodedTable, Rule, Targets
from gputrees.engines.cpu import frontier
from gputrees.engines.cpu.buckets import CLASSES, PAIRS, TARGETS
from gputrees.engines.cpu.gains import NODE_SEARCH
from gputrees.engines.cpu.partition import N_SPLIT_FIELDS, make_children
from gputrees.engines.cpu.thread_pool import ThreadPool
from gputrees.engines.cpu.work_space import WorkSpace, make_work_space

_TASKS_PER_THREAD = 64


def children_of(nodes: np.ndarray, splits: np.ndarray) -> np.ndarray:
    children = np.empty((2 * len(nodes), N_NODE_FIELDS), np.int64)
    return children[: make_children(nodes, splits, children)]


def signs_of(table: EncodedTable, rule: Rule) -> np.ndarray:
    return np.zeros(len(table.columns), np.int64) if rule.signs is None else rule.signs


class NodeGrowth:
    """A `Growth` in which each node is searched and partitioned by a single thread."""

    limits_leaves = False

    def __init__(
        self, threads: ThreadPool, table: EncodedTable, targets: Targets, rule: Rule, batch: Batch
    ) -> None:
        self.threads, self.batch = threads, batch
        amounts = np.empty((len(batch.draws), 2))
        frontier.weigh_draws(batch.roots, batch.draws, *targets, amounts)
        n_sums = targets.n_classes or targets.sums.shape[2]
        self.search = np.zeros(1, NODE_SEARCH)
        self.search["kind"] = kind = (
            CLASSES if targets.n_classes else TARGETS if n_sums > 2 else PAIRS
        )
        self.search["width"] = 2 if kind == PAIRS else (n_sums + 3) & ~3
        self.search["n_channels"] = n_sums - 1
        self.search["criterion"], self.search["min_rows"] = rule.criterion, rule.min_rows_leaf
        least = rule.least_rows
        self.fit = (
            (table.bins, table.bins_by_row, table.codes, table.columns, table.values),
            (batch.draws, amounts, batch.limits, batch.places, *targets[:2], rule.feature_orders),
            (rule.search, rule.max_features, least, int(rule.boosting), signs_of(table, rule)),
        )
        self.cost = 2 * len(batch.draws) * rule.max_features
        self.longest, self.n_features = int(batch.roots[:, SIZE].max()), len(table.columns)
        self.work: dict[int, WorkSpace] = {}

    def _work(self, thread: int) -> WorkSpace:
        if thread not in self.work:
            self.work[thread] = make_work_space(self.search, self.longest, self.n_features)
        return self.work[thread]

    def _split_nodes(self, board: np.ndarray, thread: int, tasks: tuple[object, ...]) -> int:
        return frontier.split_nodes(board, self._work(thread), tasks, self.fit)

    def best_splits(self, nodes: np.ndarray, depth: int) -> np.ndarray:
        """Find the splits, and move the rows of each split node in the same pass."""
        splits = np.empty((len(nodes), N_SPLIT_FIELDS), np.int64)
        task_nodes = len(nodes) // (_TASKS_PER_THREAD * self.threads.size) + 1
        self.threads.run(
            lambda board, thread: self._split_nodes(board, thread, (nodes, splits, task_nodes)),
            self.cost,
            -(-len(nodes) // task_nodes),
        )
        return splits

    def partition(self, nodes: np.ndarray, splits: np.ndarray, depth: int) -> np.ndarray:
        return children_of(nodes, splits)

    def draws(self) -> np.ndarray:
        return self.batch.draws
