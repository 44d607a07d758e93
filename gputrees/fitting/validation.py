"""Sets rows aside for a booster to stop by."""

import numpy as np

from gputrees.engines.contract import Engine
from gputrees.fitting.booster_data import Problem
from gputrees.fitting.settings import BoosterSettings
from gputrees.fitting.targets import check_for_loss
from gputrees.training.stopping import hold_out


def setting_aside(settings: BoosterSettings, problem: Problem, engine: Engine) -> Problem:
    """Move a share of the training rows to `held`, unless there are too few."""
    strata = (problem.training.y * settings.is_classifier).astype(np.int64)
    is_held = hold_out(engine, settings.seed, strata, settings.validation_fraction)
    if not is_held.any():
        return problem
    training, held = problem.training.where(~is_held), problem.training.where(is_held)
    try:
        check_for_loss(settings.loss, training)
    except ValueError as error:
        message = f"Once rows are set aside to stop by: {error} Pass X_val and y_val."
        raise ValueError(message) from error
    return problem._replace(training=training, held=held)
