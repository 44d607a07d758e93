"""A forest's fit as plain data, which needs only the cells of the table to be run."""

from typing import NamedTuple

import numpy as np

from gputrees.binning.bins import Binning
from gputrees.fitting.warm_start import Foundation
from gputrees.tables.features import Features
from gputrees.training.bagging import ForestPlan


class ForestJob(NamedTuple):
    plan: ForestPlan
    binning: Binning
    features: Features  # that the new trees are trained on
    folds: np.ndarray | None  # of each row, where those features have statistics
    foundation: Foundation
    new_trees: range  # their numbers in the forest
    n_outputs: int
    weights: np.ndarray | None  # of the kept rows. The plan has those of single draws.
    is_trial: bool = False  # The trees only calibrate quantiles, and the forest's own come later.
