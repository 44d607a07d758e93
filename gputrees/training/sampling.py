"""Which rows each tree of a forest sees. Bags are regenerated from the seed, never stored."""

import math
from typing import NamedTuple

import numpy as np

from gputrees.core import hashing
from gputrees.core.arrays import Array, arange, flat, full, lookup, sum_by, to_host, where_true
from gputrees.engines.contract import Engine
from gputrees.training.fixed_point import Room
from gputrees.training.strata import Strata

# The chance that a row is drawn this many times more often than expected is under 1e-35.
_MOST_TIMES_DUE = 32


class Sampling(NamedTuple):
    seed: int
    n_rows: int  # the number of rows of positive weight, among which trees draw
    n_draws: int | None  # None for no bootstrap: a tree sees each row at most once
    kept_rows: np.ndarray | None  # the numbers of those rows in X, if they are not all of them
    strata: Strata | None = None  # if some classes are drawn more often than others
    # `find_copies` of the rows. It changes no bag and is not stored, so it is set for scoring.
    copies: np.ndarray | None = None

    @property
    def kept(self) -> np.ndarray | slice:
        """An index that takes the rows of positive weight from all the rows of X."""
        return slice(None) if self.kept_rows is None else self.kept_rows

    @property
    def room(self) -> Room:
        if self.n_draws is None:
            return Room(self.n_rows, 1)
        rate = math.ceil(3 * self.strata.rates[-1]) if self.strata else 1
        return Room(self.n_draws, _MOST_TIMES_DUE * rate * -(-self.n_draws // self.n_rows))

    @property
    def typical_size(self) -> int:
        """About how many distinct rows a tree sees."""
        if self.strata:
            return self.strata.typical_size(self.n_draws)
        if self.n_draws is None:
            return self.n_rows
        return int(np.ceil(-self.n_rows * np.expm1(-self.n_draws / self.n_rows)))

    def on(self, engine: Engine) -> "Sampling":
        """A sampling for `counts` and `seen` alone, with its rows on the device."""
        strata = self.strata and self.strata._replace(rows=engine.asarray(self.strata.rows))
        copies = None if self.copies is None else engine.asarray(self.copies)
        return self._replace(strata=strata, copies=copies)

    def _bag_seeds(self, start: int, stop: int) -> np.ndarray:
        return hashing.derive(hashing.root_seeds(self.seed, start, stop), hashing.BAG)

    def counts(
        self, engine: Engine, start: int, stop: int, among: np.ndarray | None = None
    ) -> Array:
        """Count how often trees `start` to `stop` draw each row, as (n_trees, n_rows) int32.

        `among` limits the result to those ascending rows, which must include all that are drawn.
        """
        if among is not None:
            bags = (among.searchsorted(np.sort(self._drawn(tree))) for tree in range(start, stop))
            counts = [np.bincount(bag, minlength=len(among)) for bag in bags]
            return engine.asarray(np.array(counts, np.int32))
        if self.strata:
            xp, rows, counts = engine.xp, engine.asarray(self.strata.rows), []
            for seed in self._bag_seeds(start, stop):
                bag = self.strata.drawn(seed[None], self.n_draws, rows)
                counts.append(xp.astype(sum_by(bag, xp.ones_like(bag), self.n_rows), xp.int32))
            return xp.stack(counts)
        seeds = engine.asarray(self._bag_seeds(start, stop))
        if self.n_draws is None:
            return full(seeds, (stop - start, self.n_rows), 1, engine.xp.int32)
        return engine.count_draws(seeds, self.n_rows, self.n_draws)

    def seen(self, engine: Engine, counts: Array) -> Array:
        """Whether the tree of these (1, n_rows) `counts` drew each row or a copy of it.

        Such a row cannot score that tree.
        """
        counts = counts[0, :]
        if self.copies is not None:
            copies = engine.asarray(self.copies)
            counts = lookup(sum_by(copies, counts, self.n_rows), copies)
        return counts > 0

    def _drawn(self, tree: int) -> np.ndarray:
        seed = self._bag_seeds(tree, tree + 1)
        if self.strata:
            return self.strata.drawn(seed, self.n_draws, self.strata.rows)
        if self.n_draws is None:
            return np.arange(self.n_rows)
        return hashing.below(hashing.derive(seed, np.arange(self.n_draws)), self.n_rows)

    def rows_in_bags(self, start: int, stop: int) -> np.ndarray:
        """The ascending rows that any of these trees draws, counted among the kept ones."""
        is_drawn = np.zeros(self.n_rows, bool)
        for tree in range(start, stop):
            is_drawn[self._drawn(tree)] = True
        return np.flatnonzero(is_drawn)

    def samples(self, tree: int) -> np.ndarray:
        """The rows of X that a tree drew, in the order drawn."""
        rows = self._drawn(tree)
        return rows if self.kept_rows is None else self.kept_rows[rows]


def draws_of(engine: Engine, counts: Array) -> tuple[Array, np.ndarray]:
    """Turn (n_trees, n_rows) counts into `Batch.draws`, and say how many each tree has."""
    xp = engine.xp
    n_trees, n_rows = counts.shape
    draws = where_true(flat(counts > 0))
    bounds = xp.searchsorted(draws, arange(counts, n_trees + 1) * n_rows)
    times = xp.astype(lookup(flat(counts), draws), xp.int64)
    if n_trees > 1:
        draws -= draws // n_rows * n_rows
    times <<= 32
    draws += times
    return draws, np.diff(to_host(bounds))
