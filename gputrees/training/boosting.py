"""Runs boosting rounds until there are enough, or until a validation loss stops falling."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gputrees.core import hashing
from gputrees.core.arrays import Array
from gputrees.core.trees import Trees
from gputrees.training.memory import TreeStore
from gputrees.training.rounds import Booster, Round
from gputrees.training.stopping import Validation, Watch

_SEED_ROUNDS = 512


class Outcome(NamedTuple):
    trees: Trees | None  # the new ones that are kept
    losses: np.ndarray  # before the first of those rounds, and after each
    validation_losses: np.ndarray | None  # of every round that was run


def _seeds_by_round(booster: Booster, start: int, stop: int) -> Iterator[Array]:
    """A few uploads, and nothing for rounds that early stopping never reaches."""
    n_outputs = booster.plan.loss.n_outputs
    for first in range(start * n_outputs, stop * n_outputs, _SEED_ROUNDS * n_outputs):
        end = min(first + _SEED_ROUNDS * n_outputs, stop * n_outputs)
        seeds = booster.engine.asarray(hashing.root_seeds(booster.plan.seed, first, end))
        yield from (seeds[at : at + n_outputs] for at in range(0, end - first, n_outputs))


def boost(
    booster: Booster,
    start: int,
    stop: int,
    validation: Validation | None,
    report: Callable[[int], None],
) -> Outcome:
    """Run rounds `start` to `stop`. With patience, keep only those up to the best."""
    engine, rows, n_outputs = booster.engine, booster.rows, booster.plan.loss.n_outputs
    seeds = _seeds_by_round(booster, start, stop)
    watch = None if validation is None else Watch(validation)
    store = TreeStore(engine, (stop - start) * n_outputs, are_alike=False)
    waiting: list[Round] = []
    derivatives = rows.derivatives()
    totals, n_rounds, n_bytes = [derivatives.scales[2:]], 0, 0
    while n_rounds < stop - start and not (watch and watch.says_stop):
        grown = booster.grow_round(next(seeds), derivatives)
        del derivatives
        derivatives = rows.derivatives()
        totals.append(derivatives.scales[2:])
        if watch:
            booster.add_round(grown, watch.validation.cells, watch.validation.rows)
            watch.measure()
        waiting.append(grown)
        n_rounds += 1
        n_bytes += 8 * grown.nodes.size + 2 * grown.places.size
        del grown
        if n_bytes > booster.budget.assembly_bytes:
            store.add(booster.assemble(waiting))
            waiting, n_bytes = [], 0
        report(1)
    if waiting:
        store.add(booster.assemble(waiting))

    if watch and watch.validation.patience is not None:
        n_rounds = int(np.argmin(watch.losses[-1 - n_rounds :]))
    return Outcome(
        store.trees().between(0, n_rounds * n_outputs) if n_rounds else None,
        rows.mean_losses(engine.xp.concat(totals[: n_rounds + 1])),
        np.array(watch.losses) if watch else None,
    )
