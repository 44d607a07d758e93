"""The default scores: accuracy for classes, R² for numbers, and NDCG for rankings."""

from typing import Any

import numpy as np
from sklearn.metrics import r2_score

from gputrees.core.arrays import Array, to_host
from gputrees.tables import read_values, read_weights
from gputrees.tables.targets import read_queries
from gputrees.training.queries import mean_ndcg
from gputrees.training.samples import Sample


def _scoring_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    """Scale the weights exactly to at most 1, so that their sums neither overflow nor vanish."""
    weights = read_weights(sample_weight, n_rows)
    return None if weights is None else np.ldexp(weights, -np.frexp(weights.max())[1])


def accuracy(truth: np.ndarray, predicted: np.ndarray, sample_weight: Any = None) -> float:
    """The share of rows whose class indices are all predicted rightly."""
    is_right = (truth == predicted).reshape(len(truth), -1).all(axis=1)
    return float(np.average(is_right, weights=_scoring_weights(sample_weight, len(truth))))


def r_squared(y: Any, predicted: Array, sample_weight: Any) -> float:
    """The R² of the predictions. `y` and `sample_weight` are as the user gave them."""
    truth = read_values(y, len(predicted), True)
    weights = _scoring_weights(sample_weight, len(truth))
    return float(r2_score(truth, to_host(predicted), sample_weight=weights))


def ndcg(y: Any, predicted: np.ndarray, groups: Any, sample_weight: Any, cutoff: int) -> float:
    """The mean NDCG of the queries. `y`, `groups` and `sample_weight` are as the user gave them."""
    truth = read_values(y, len(predicted), False)
    weights = read_weights(sample_weight, len(truth))
    sample = Sample.of(truth, weights, None, read_queries(groups, truth))
    return mean_ndcg(sample, predicted[sample.rows], cutoff)
