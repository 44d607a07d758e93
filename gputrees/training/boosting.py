"""Runs boosting rounds until there are enough, or until something stops them."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gputrees.core import hashing
from gputrees.core.arrays import Array
from gputrees.core.trees import Trees
from gputrees.training.boosted_rows import BoostedRows
from gputrees.training.rounds import Booster, Round
from gputrees.training.stopping import RoundReport, Watch
from gputrees.training.tree_store import TreeStore

_SEED_ROUNDS = 512


class Outcome(NamedTuple):
    trees: Trees | None  # the new ones that are kept
    losses: np.ndarray  # before the first of those rounds, and after each
    validation_losses: np.ndarray | None  # of every round that was run
    validation_scores: np.ndarray | None


def _seeds_by_round(booster: Booster, start: int, stop: int) -> Iterator[Array]:
    """Yield the seeds of each round's roots. They are uploaded for many rounds at a time."""
    n_outputs = booster.plan.loss.n_outputs
    for first in range(start * n_outputs, stop * n_outputs, _SEED_ROUNDS * n_outputs):
        end = min(first + _SEED_ROUNDS * n_outputs, stop * n_outputs)
        seeds = booster.engine.asarray(hashing.root_seeds(booster.plan.seed, first, end))
        yield from (seeds[at : at + n_outputs] for at in range(0, end - first, n_outputs))


def boost(
    booster: Booster,
    start: int,
    stop: int,
    watch: Watch | None,
    callbacks: Sequence[Callable[[RoundReport], object]],
    report: Callable[[int, float], None],
) -> Outcome:
    """Run rounds `start` to `stop`, unless the watch or a callback ends them.

    `report` hears of each round, with the watch's figure.
    """
    engine, rows, n_outputs = booster.engine, booster.rows, booster.plan.loss.n_outputs
    seeds = _seeds_by_round(booster, start, stop)
    store = TreeStore((stop - start) * n_outputs, are_alike=False)
    waiting: list[Round] = []
    assembly_bytes = rows.shard.least(booster.budget.assembly_bytes)
    derivatives = rows.derivatives()
    totals, n_rounds, n_bytes = [derivatives.scales[2:3]], 0, 0
    while n_rounds < stop - start and not (watch and watch.says_stop):
        grown = booster.grow_round(next(seeds), derivatives)
        del derivatives
        derivatives = rows.derivatives()
        totals.append(derivatives.scales[2:3])
        if watch:
            booster.add_round(grown, watch.cells, watch.rows)
            watch.measure()
        waiting.append(grown)
        n_rounds += 1
        n_bytes += 8 * grown.nodes.size + 2 * grown.places.size
        del grown
        if n_bytes > assembly_bytes:
            store.add(booster.assemble(waiting))
            waiting, n_bytes = [], 0
        report(1, watch.figure if watch else math.nan)
        if callbacks and _any_stops(callbacks, start + n_rounds, rows, totals[-1], watch):
            break
    if waiting:
        store.add(booster.assemble(waiting))

    n_rounds = watch.rounds_to_keep(n_rounds) if watch else n_rounds
    return Outcome(
        store.trees().between(0, n_rounds * n_outputs) if n_rounds else None,
        rows.mean_losses(engine.xp.concat(totals[: n_rounds + 1])),
        np.array(watch.losses) if watch else None,
        np.array(watch.scores) if watch and watch.stopping.score else None,
    )


def _any_stops(
    callbacks: Sequence[Callable[[RoundReport], object]],
    n_rounds: int,
    rows: BoostedRows,
    total_loss: Array,
    watch: Watch | None,
) -> bool:
    validation = (watch.losses[-1], watch.scores[-1]) if watch else (math.nan, math.nan)
    heard = RoundReport(n_rounds, float(rows.mean_losses(total_loss)[0]), *validation)
    answers = [callback(heard) for callback in callbacks]  # Each hears of the last round too.
    return any(answers)
