"""Arranges a ranker's rows by query, with the gains and discounts of their NDCG."""

import numpy as np

from gputrees.core import hashing
from gputrees.core.arithmetic import LN2, exact_sum, exp, log, quantum
from gputrees.core.arrays import starts_of
from gputrees.engines.array.ranking import dcgs
from gputrees.engines.contract import Queries
from gputrees.training.copies import renumbered
from gputrees.training.samples import Sample

# Rows this far below the cutoff are still paired with all those below them, as they may yet rise.
_MORE_RANKS = 20


def can_be_ranked(sample: Sample) -> np.ndarray:
    """For each row, whether its query has rows of different relevance."""
    assert sample.groups is not None
    groups, one_of = sample.groups, np.empty(sample.groups.max() + 1)
    one_of[groups] = sample.y
    return (np.bincount(groups, sample.y != one_of[groups]) > 0)[groups]


def _gains(y: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return 2**y - 1 as a share of the query's highest, or 1 if the query has no relevant row."""
    highest = np.zeros(groups.max() + 1)
    np.maximum.at(highest, groups, y)
    floor = exp(-highest * LN2)[groups]
    gains = exp((y - highest[groups]) * LN2) - floor
    return np.divide(gains, 1.0 - floor, out=np.ones(len(y)), where=floor < 1.0)


def leads(sample: Sample) -> np.ndarray:
    """How far each row's gain lies above the mean of its query."""
    assert sample.groups is not None
    groups, gains = sample.groups, _gains(sample.y, sample.groups)
    return gains - np.bincount(groups, gains)[groups] / np.bincount(groups)[groups]


def queries_of(sample: Sample, cutoff: int) -> Queries:
    """Arrange the rows on the host, for an NDCG of the first `cutoff` ranks."""
    assert sample.groups is not None
    groups = renumbered(sample.groups)
    # Tied rows rank in this order. It is shuffled, as that of a table may follow the relevance.
    rows = np.argsort(hashing.row_lots(0, np.arange(len(groups))), kind="stable")
    rows = rows[np.argsort(groups[rows], kind="stable")]
    sizes, numbers = np.bincount(groups), groups[rows]
    starts, longest = starts_of(sizes), int(sizes.max())
    n_top = min(cutoff + _MORE_RANKS, longest)
    unit = float(quantum(np.ones(1), 2 * n_top * longest)[0])
    gains = np.round(_gains(sample.y, groups)[rows] / unit) * unit
    discounts = LN2 / log(np.arange(n_top + 1) + 2.0)
    queries = Queries(rows, numbers, starts, gains, None, discounts, min(cutoff, n_top), unit)
    return queries._replace(ideals=dcgs(queries, sample.y))


def loss_shares(queries: Queries, weights: np.ndarray) -> np.ndarray:
    """Factors for the rows' weights, with which a query weighs as one of its rows does on average.

    The total weight stays the same.
    """
    shares = np.empty(len(weights))
    shares[queries.rows] = 1.0 / np.diff(queries.starts)[queries.numbers]
    return shares * (exact_sum(weights) / exact_sum(weights * shares))


def mean_ndcg(sample: Sample, predicted: np.ndarray, cutoff: int) -> float:
    """The mean over the queries, each of which weighs the mean of its rows' weights."""
    queries = queries_of(sample, cutoff)
    totals = np.bincount(queries.numbers, sample.in_shares().weights[queries.rows])
    ndcgs = dcgs(queries, predicted) / queries.ideals
    return float(np.average(ndcgs, weights=totals / np.diff(queries.starts)))
