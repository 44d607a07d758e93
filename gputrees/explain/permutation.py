"""Breiman's importances: how each tree's out-of-bag error rises when a column is shuffled.

The rows are shuffled once. In each tree, an out-of-bag row then takes a column from the one that
lies a random number of rows further on. So no row gets its own value back, and memory is read in
order.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gputrees.core import hashing
from gputrees.core.arithmetic import exponent_above, power_of_two
from gputrees.core.arrays import Array, lookup, to_host, where_true
from gputrees.core.keys import keys_of
from gputrees.core.split_sums import Rounders
from gputrees.core.table import Table
from gputrees.core.threads import run_in_order
from gputrees.core.trees import Nodes, Trees
from gputrees.engines.contract import Engine, Trial
from gputrees.model.fitted import Fit
from gputrees.model.leaf_outputs import ballots, winners
from gputrees.model.prediction import Model, cells_of, find_leaves
from gputrees.training.sampling import Sampling

# A large table is dealt into random blocks of rows, and columns are permuted within each. These
# numbers shape the result, so they must not depend on the device or its memory.
_BLOCK_CELLS, _MOST_BLOCKS, _LEAST_BLOCK_ROWS = 2**24, 16, 1024


class Training(NamedTuple):
    """A forest and what it was trained on."""

    fit: Fit
    sampling: Sampling
    table: Table  # its features, with each row's out-of-fold statistics
    truth: np.ndarray  # (sampling.n_rows, n_targets): values or classes
    weights: np.ndarray  # (sampling.n_rows,)

    def tree(self, number: int) -> Trees:
        return self.fit.model.on_host().between(number, number + 1)

    @property
    def rows(self) -> np.ndarray:
        kept = self.sampling.kept_rows
        return np.arange(self.sampling.n_rows) if kept is None else kept


def other_table(name: str) -> ValueError:
    return ValueError(
        f"{name} is not what this forest was trained on. Out-of-bag rows are known by their "
        "numbers, so pass the X, y and sample_weight of the fit, in the same order, and keep them "
        "through any warm start. For other rows use sklearn.inspection.permutation_importance."
    )


def _suits_leaves(training: Training, tree: Trees, leaves: np.ndarray, truth: np.ndarray) -> bool:
    """Whether in-bag rows with these targets could have given their leaves' entries."""
    nodes, n_outputs = Nodes(tree.nodes), training.fit.n_outputs
    numbers = np.flatnonzero(~nodes.is_split)
    held = numbers.repeat(nodes.n_entries[numbers]) * n_outputs + tree.entry_columns
    if training.fit.classes is not None:
        return np.array_equal(np.unique(leaves[:, None] * n_outputs + truth), held)
    positions = (leaves[:, None] * n_outputs + np.arange(n_outputs)).ravel()
    lowest, highest = (np.full(len(tree.nodes) * n_outputs, end) for end in (np.inf, -np.inf))
    np.minimum.at(lowest, positions, truth.ravel())
    np.maximum.at(highest, positions, truth.ravel())
    lowest, highest, means = lowest[held], highest[held], tree.entry_values
    slack = 2.0**-40 * np.maximum(np.abs(lowest), np.abs(highest))
    return bool(((lowest - slack <= means) & (means <= highest + slack)).all())


def check(engine: Engine, training: Training) -> None:
    """Raise if the table or targets are not those of the fit.

    The in-bag rows of the first and the last tree must fill the leaves as they did in training.
    """
    last = training.fit.model.n_trees - 1
    for number in {0, last}:
        tree = training.tree(number)
        in_bag = to_host(training.sampling.counts(engine, number, number + 1))[0] > 0
        leaves = find_leaves(engine, Model(tree), training.table)[training.rows[in_bag], 0]
        counts = np.bincount(leaves, minlength=len(tree.nodes))[~Nodes(tree.nodes).is_split]
        if not np.array_equal(counts, tree.leaf_rows):
            raise other_table("X")
        # Monotone bounds move leaves off their rows, and a warm start may have dropped some.
        has_plain_leaves = number == last and training.fit.signs is None
        if has_plain_leaves and not _suits_leaves(training, tree, leaves, training.truth[in_bag]):
            raise other_table("y")


class _Block(NamedTuple):
    """Some rows in their shuffled order, on the engine's device. See `Trial`."""

    numbers: Array  # each row's number among those that trees can draw
    keys: Array
    truth: Array
    weights: Array


class Permutations:
    def __init__(self, training: Training, seed: int) -> None:
        self._training, fit, truth = training, training.fit, training.truth
        lots = hashing.permutation_lots(seed, len(truth) + fit.model.n_trees)
        self._shuffled, self._shifts = lots[: len(truth)].argsort(kind="stable"), lots[len(truth) :]
        n_blocks = -(-len(truth) * len(fit.features) // _BLOCK_CELLS)
        self.n_blocks = max(min(n_blocks, _MOST_BLOCKS, len(truth) // _LEAST_BLOCK_ROWS), 1)
        self._weights = np.ldexp(training.weights, -np.frexp(training.weights.max())[1])
        if strata := training.sampling.strata:
            # A heavy row is out of fewer bags, so it counts for more where it is.
            chances = strata.chances_out(training.sampling.n_draws)
            self._weights *= (chances.min() / chances)[strata.numbers]
        self._rounders = Rounders.of(truth.size, len(truth))
        # A trial caps each error at 1. That suits classes, but values must be scaled to stay below.
        self._origin, self._unit = np.zeros(truth.shape[1]), 1.0
        if fit.classes is None:
            self._origin = truth.min(axis=0)
            widest = (truth.max(axis=0) - self._origin).max(keepdims=True)
            self._unit = float(power_of_two(exponent_above(widest))[0])

    def _block(self, engine: Engine, numbers: np.ndarray) -> _Block:
        training, order = self._training, numbers.argsort()
        keys = keys_of(cells_of(engine, training.table, training.rows[numbers[order]]))
        return _Block(
            engine.asarray(numbers),
            lookup(keys, engine.asarray(order.argsort())),
            engine.asarray((training.truth[numbers] - self._origin) / self._unit),
            engine.asarray(self._weights[numbers]),
        )

    def _with_answers(self, tree: Trees) -> Trees:
        """Rewrite a tree's entries as the predictions that a `Trial` compares with the truth."""
        fit = self._training.fit
        if fit.classes is None:
            means = tree.entry_values.reshape(-1, fit.n_outputs)
            return tree._replace(entry_values=((means - self._origin) / self._unit).ravel())
        starts, answers = ballots(fit, tree), np.zeros(len(tree.entry_values))
        at = starts[: -1 : fit.n_label_columns, None] + np.arange(fit.n_label_columns)
        answers[at.ravel()] = tree.entry_columns[winners(starts, tree.entry_values)]
        return tree._replace(entry_values=answers)

    def _try(
        self, engine: Engine, sampling: Sampling, block: _Block, number: int
    ) -> tuple[int, np.ndarray, Array]:
        """Permute each column of one tree, on those of a block's rows that are out of its bag.

        Returns the tree's number, the columns that it uses, and split sums: the rise in error for
        each of those columns, and lastly the weight of the rows.
        """
        xp, fit, tree = engine.xp, self._training.fit, self._training.tree(number)
        counts = sampling.counts(engine, number, number + 1)
        if int(xp.count_nonzero(counts)) != tree.leaf_rows.sum():
            raise other_table("X")
        rows = where_true(~lookup(sampling.seen(engine, counts), block.numbers))
        is_used = np.zeros(len(fit.features) + 1, bool)
        is_used[Nodes(tree.nodes).features] = True
        columns = np.unique(fit.features.columns[is_used[:-1]])
        sums = np.zeros((2, len(columns) + 1))
        if rows.shape[0] > 1:
            parts = self._rounders.split(lookup(block.weights, rows))
            sums[:, -1] = to_host(xp.stack([xp.sum(part) for part in parts]))
        if rows.shape[0] > 1 and len(columns):
            trial = Trial(
                self._with_answers(tree).moved(engine.asarray),
                engine.asarray(columns.searchsorted(fit.features.columns)),
                len(columns),
                block.keys,
                block.truth,
                block.weights,
                self._rounders,
            )
            shift = 1 + int(self._shifts[number]) % (rows.shape[0] - 1)
            sums[:, :-1] = to_host(engine.error_rises(trial, rows, shift))
        return number, columns, sums

    def rises(self, engine: Engine, report: Callable[[int], None]) -> np.ndarray:
        """Return the rise in mean error, as (n_columns, n_trees with rows out of their bag)."""
        fit, n_targets = self._training.fit, self._training.truth.shape[1]
        sampling = self._training.sampling.on(engine)
        found: dict[int, tuple[np.ndarray, np.ndarray]] = {}

        def take(outcome: tuple[int, np.ndarray, np.ndarray]) -> None:
            number, columns, sums = outcome
            found[number] = columns, sums + (found[number][1] if number in found else 0.0)
            report(1)

        for numbers in np.array_split(self._shuffled, self.n_blocks):
            work = partial(self._try, engine.alone(), sampling, self._block(engine, numbers))
            run_in_order(work, range(fit.model.n_trees), take, engine.n_threads)
            del work  # before the next block is read
        tried = [(columns, sums.sum(axis=0)) for columns, sums in found.values() if sums.any()]
        rises = np.zeros((fit.schema.n_columns, len(tried)))
        for at, (columns, totals) in enumerate(tried):
            rises[columns, at] = totals[:-1] / (totals[-1] * n_targets) * self._unit * self._unit
        return rises
