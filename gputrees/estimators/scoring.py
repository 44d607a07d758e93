"""Lets a scikit-learn scorer judge a fit in progress, with no walk through its trees."""

from typing import Any

import numpy as np
from sklearn.metrics import get_scorer

from gputrees.estimators.base import GputreesEstimator, copy_with
from gputrees.model.fitted import Fit
from gputrees.training.samples import Sample


class Scorer:
    """Hands the user's scorer a copy of the estimator that answers from the predictions at hand."""

    def __init__(self, scoring: Any, estimator: GputreesEstimator) -> None:
        self._scorer, self._estimator = get_scorer(scoring), estimator
        function = getattr(scoring, "_score_func", scoring)  # as `make_scorer` keeps it
        name = scoring if isinstance(scoring, str) else getattr(function, "__name__", "")
        sign = "neg_" if getattr(scoring, "_sign", 1) < 0 else ""
        self.name = sign + name if name.isidentifier() else "score"

    def __call__(
        self, so_far: Fit, held: Sample, weights: np.ndarray | None, raw_predictions: np.ndarray
    ) -> float:
        """Score the validation rows. `so_far` is the model before this fit's rounds.

        `weights` are the user's own, for all the rows of the table that has the validation rows.
        """
        rows = held.rows.copy()

        def outputs(fit: Fit, X: Any, offset: Any, finish: Any) -> np.ndarray:
            if X is not rows or offset is not None:
                raise ValueError(
                    "During a fit, a scorer's estimator predicts only the X that the scorer was "
                    "given. Pass that on as it is, and with no offset, which is added already."
                )
            return finish(fit, raw_predictions.copy())

        y = held.y.copy() if so_far.classes is None else so_far.classes[held.y.astype(np.int64)]
        given = {} if weights is None or (weights == 1).all() else {"sample_weight": weights[rows]}
        stand_in = copy_with(self._estimator, so_far, _outputs=outputs)
        result = self._scorer(stand_in, rows, y, **given)
        if np.ndim(result) or np.asarray(result).dtype.kind not in "biuf":
            raise ValueError(f"scoring must return one number, but returned {result!r:.80}.")
        return float(result)
