"""A forest's training targets, with the leaf that each row reaches in each tree."""

from typing import NamedTuple

import numpy as np

from gputrees.core.arrays import starts_of
from gputrees.core.table import Table
from gputrees.core.trees import Trees
from gputrees.engines.contract import Engine
from gputrees.model.prediction import Model, by_blocks

N_PICKS = 500  # about how many targets the trees together pick for a row. See `explain/pools.py`.


class Calibration(NamedTuple):
    """Says how each target's quantiles are read, as `fitting/calibration.py` found best."""

    pool_rows: np.ndarray  # (n_outputs,) int64: the least size of a pool, or 0 for plain leaves
    # (n_outputs, N_PICKS): the share of new targets up to each of their sorted picks
    coverage: np.ndarray


class KeptTargets(NamedTuple):
    """The training targets, and each tree's leaf for every row of its own fit, drawn or not."""

    targets: np.ndarray  # (n_rows, n_outputs) float64
    weights: np.ndarray  # (n_rows,) float64, positive
    spans: np.ndarray  # (n_trees, 2) int64: each tree's first row, and the end of its rows
    leaves: np.ndarray  # int32: tree after tree, each row's node, counted from the root
    calibration: Calibration | None = None

    @staticmethod
    def of(targets: np.ndarray, weights: np.ndarray | None, leaves: np.ndarray) -> "KeptTargets":
        """Keep the targets of rows that ended in these (n_rows, n_trees) leaves."""
        return KeptTargets(
            np.array(targets, np.float64, order="C"),
            np.ones(len(targets)) if weights is None else np.array(weights, np.float64),
            np.tile(np.array([0, len(targets)], np.int64), (leaves.shape[1], 1)),
            leaves.T.ravel(),
        )

    @property
    def starts(self) -> np.ndarray:
        """Where each tree's `leaves` start, and last their end."""
        return starts_of(self.spans[:, 1] - self.spans[:, 0])

    def extended(self, later: "KeptTargets") -> "KeptTargets":
        """Add the targets of later trees. Rows that equal the last tree's are held only once."""
        first, targets, weights = self.spans[-1, 0], self.targets, self.weights
        pairs = (targets, later.targets), (weights, later.weights)
        if not all(np.array_equal(own[first:], other) for own, other in pairs):
            first = len(targets)
            targets, weights = map(np.concatenate, pairs)
        spans = np.concatenate([self.spans, later.spans + first])
        return KeptTargets(targets, weights, spans, np.concatenate([self.leaves, later.leaves]))


def leaves_of(engine: Engine, trees: Trees, table: Table) -> np.ndarray:
    """Find the (n_rows, n_trees) int32 leaves of the table's rows, on the host."""
    model = Model(trees)
    return by_blocks(
        engine, table, model.n_trees, False, lambda rows, _: model.leaves(engine, rows)
    )
