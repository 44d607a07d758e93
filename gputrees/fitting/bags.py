"""Decides how a forest draws its bags."""

import numpy as np

from gputrees.fitting.settings import ForestSettings
from gputrees.training.fixed_point import balanced_weights
from gputrees.training.sampling import Sampling
from gputrees.training.strata import Strata, draw_rates


def plan_bags(
    settings: ForestSettings, y: np.ndarray, weights: np.ndarray | None, kept: np.ndarray | None
) -> tuple[Sampling, np.ndarray | None]:
    """Return the sampling of the `kept` rows, and what one draw of each row then weighs.

    A class that is drawn twice as often weighs half as much a draw, so its total stays the same.
    """
    sampling = Sampling(settings.seed, len(y), settings.count_draws(len(y)), kept)
    wanted, balances_each_bag = weights, settings.class_weight == "balanced_subsample"
    if balances_each_bag:
        wanted = balanced_weights(y, slice(None), np.ones(len(y)))
        wanted = wanted if weights is None else wanted * weights
    if wanted is None or not (settings.is_classifier and settings.is_forest):
        return sampling, weights
    rates = draw_rates(y, wanted, settings.class_weight is not None, settings.bootstrap)
    if rates is None:
        return sampling, weights
    sampling = sampling._replace(strata=Strata.of(settings.seed, rates))
    return sampling, weights if balances_each_bag else wanted / rates
