"""LambdaMART's derivatives (Burges, 2010), and the NDCG that they raise.

Each of a query's top rows is paired with every row below it. A pair pulls its more relevant row up
and the other down, by the slope of a logistic loss times the NDCG that a swap of the two would
change. Every term is rounded to a multiple of `Queries.unit`, so its sums are exact in any order.
"""

from gputrees.core.arithmetic import LOG2_E, exp, log
from gputrees.core.arrays import Array, arange, flat, lookup, namespace, put, starts_of, sum_by
from gputrees.engines.contract import CLOSENESS, Queries


def _ranked(queries: Queries, raw: Array) -> tuple[Array, Array]:
    """Sort the positions of each query from its highest raw prediction down, and give the ranks."""
    xp = namespace(raw)
    order = xp.argsort(0.0 - raw, stable=True)  # Unlike a negation, this gives no -0.0.
    order = lookup(order, xp.argsort(lookup(queries.numbers, order), stable=True))
    return order, arange(raw, raw.shape[0]) - lookup(queries.starts, queries.numbers)


def _dcgs(queries: Queries, raw: Array, gains: Array, ranks: Array) -> Array:
    """Sum each query's discounted gains, for rows in ranked order. Tied rows share their gains."""
    xp, n_rows = namespace(raw), raw.shape[0]
    runs = starts_of((ranks[1:] == 0) | (raw[1:] != raw[:-1]))
    totals, sizes = (lookup(sum_by(runs, x, n_rows), runs) for x in (gains, xp.ones_like(gains)))
    discounts = lookup(queries.discounts, xp.minimum(ranks, queries.cutoff))
    terms = xp.where(ranks < queries.cutoff, totals / sizes * discounts, 0.0)
    return sum_by(queries.numbers, xp.round(terms / queries.unit), queries.starts.shape[0] - 1)


def dcgs(queries: Queries, raw_predictions: Array) -> Array:
    """Compute each query's discounted cumulative gain, as a whole number of units."""
    raw = lookup(raw_predictions, queries.rows)
    order, ranks = _ranked(queries, raw)
    return _dcgs(queries, lookup(raw, order), lookup(queries.gains, order), ranks)


def pair_sums(queries: Queries, raw_predictions: Array, chunk_size: int) -> Array:
    """Define `Engine.pair_sums`."""
    xp, raw = namespace(raw_predictions), lookup(raw_predictions, queries.rows)
    (order, ranks), n_rows = _ranked(queries, raw), raw.shape[0]
    raw, gains = lookup(raw, order), lookup(queries.gains, order)
    firsts, n_top = lookup(queries.starts, queries.numbers), queries.discounts.shape[0] - 1
    odds = exp(raw - lookup(raw, firsts))
    discounts = lookup(queries.discounts, xp.minimum(ranks, n_top))
    scales = lookup(1.0 / queries.unit / (queries.ideals * queries.unit), queries.numbers)
    gradients, hessians, at_once = xp.zeros_like(raw), xp.zeros_like(raw), chunk_size // n_rows + 1
    for first in range(0, n_top, at_once):
        # A row that is not below this rank is paired with itself, which adds nothing.
        top = first + arange(raw, min(at_once, n_top - first))
        upper = firsts + xp.minimum(top[:, None], ranks)
        changes = (lookup(gains, upper) - gains) * (lookup(discounts, upper) - discounts) * scales
        changes /= 1.0 + CLOSENESS * (lookup(raw, upper) - raw)
        upper_odds = lookup(odds, upper)
        wrong = xp.where(changes > 0.0, odds, upper_odds) / (upper_odds + odds)
        pulls = changes * wrong
        pulls, curves = xp.round(pulls), xp.round(xp.abs(pulls) * (1.0 - wrong))
        gradients += sum_by(flat(upper), flat(pulls), n_rows) - xp.sum(pulls, axis=0)
        hessians += sum_by(flat(upper), flat(curves), n_rows) + xp.sum(curves, axis=0)

    # A query's pull grows only with the logarithm of its pairs', so long ones do not take over.
    totals = sum_by(queries.numbers, xp.abs(gradients), queries.ideals.shape[0])
    totals = xp.maximum(totals, 1.0)
    factors = log(1.0 + totals * queries.unit * CLOSENESS) * LOG2_E / totals
    factors = lookup(factors, queries.numbers)
    losses = lookup(1.0 - _dcgs(queries, raw, gains, ranks) / queries.ideals, queries.numbers)
    rows, found = lookup(queries.rows, order), []
    for terms in (losses, gradients * factors, hessians * factors):
        found.append(xp.empty_like(raw))
        put(found[-1], rows, terms)
    return xp.stack(found)
