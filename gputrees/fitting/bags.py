"""Decides how a forest draws its bags."""

import numpy as np

from gputrees.fitting.settings import ForestSettings
from gputrees.training.fixed_point import balanced_weights
from gputrees.training.sampling import Sampling
from gputrees.training.strata import Strata, class_means, classes_of, differ_by_class, draw_rates


def _rates(settings: ForestSettings, y: np.ndarray, wanted: np.ndarray) -> np.ndarray | None:
    """Find how often to draw each row, so that it has the `wanted` weight in pure leaves too."""
    before = settings.earlier and settings.earlier.bagged
    if settings.oob_score and before and before.sampling.n_rows == len(y):
        # The score draws the earlier trees' bags again, so all trees must draw alike.
        strata = before.sampling.strata
        return None if strata is None else strata.rates[strata.numbers]
    if not settings.is_classifier:
        return draw_rates(np.zeros(len(y), int), wanted, True) if settings.bootstrap else None
    if settings.bootstrap or settings.class_weight is not None or differ_by_class(y, wanted):
        return draw_rates(classes_of(y), wanted, settings.bootstrap)
    return None


def plan_bags(
    settings: ForestSettings, y: np.ndarray, weights: np.ndarray | None, kept: np.ndarray | None
) -> tuple[Sampling, np.ndarray | None]:
    """Return the sampling of the `kept` rows, and what one draw of each row then weighs.

    A row that is drawn twice as often weighs half as much a draw, so its total stays the same.
    """
    sampling = Sampling(settings.seed, len(y), settings.count_draws(len(y)), kept)
    wanted, balances_each_bag = weights, settings.class_weight == "balanced_subsample"
    if balances_each_bag:
        wanted = balanced_weights(y, slice(None), np.ones(len(y)))
        wanted = wanted if weights is None else wanted * weights
    if wanted is None or not settings.is_forest or (rates := _rates(settings, y, wanted)) is None:
        return sampling, weights
    sampling = sampling._replace(strata=Strata.of(settings.seed, rates))
    if weights is None:
        return sampling, None
    if balances_each_bag:  # That already undoes each class's mean rate.
        rates = rates / class_means(classes_of(y), rates)
    return sampling, weights / rates
