"""Lets a scikit-learn scorer judge a fit in progress, with no walk through its trees."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer

from gputrees.estimators.fitted_booster import FittedBooster
from gputrees.model.fitted import Fit
from gputrees.training.samples import Sample


def score_of_raw_predictions(
    scoring: Any, estimator: FittedBooster, start: Fit, held: Sample
) -> Callable[[np.ndarray], float]:
    """The scorer gets a copy of the estimator that answers from the raw predictions at hand."""
    scorer, rows = get_scorer(scoring), held.rows.copy()
    y = held.y if start.classes is None else start.classes[held.y.astype(np.int64)]
    weights = {} if (held.weights == 1).all() else {"sample_weight": held.weights}

    def score(raw_predictions: np.ndarray) -> float:
        def outputs(X: Any, offset: Any, is_raw: bool) -> np.ndarray:
            if X is not rows or offset is not None:
                raise ValueError(
                    "During a fit, a scorer's estimator predicts only the X that the scorer was "
                    "given. Pass that on as it is, and with no offset, which is added already."
                )
            return so_far._linked(raw_predictions, is_raw)

        so_far = estimator._copy_with(_fit=start, _outputs=outputs)
        result = scorer(so_far, rows, y.copy(), **weights)
        if np.ndim(result) or np.asarray(result).dtype.kind not in "biuf":
            raise ValueError(f"scoring must return one number, but returned {result!r:.80}.")
        return float(result)

    return score
