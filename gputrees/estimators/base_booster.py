"""What the boosted estimators share."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np

from gputrees.core.arrays import Array, namespace
from gputrees.core.table import Table
from gputrees.engines.contract import VALUES
from gputrees.engines.hardware import deliver
from gputrees.estimators.base import GputreesEstimator, copy_with, set_fit
from gputrees.estimators.scoring import Scorer
from gputrees.estimators.trees import DecisionTreeRegressor
from gputrees.fitting.booster import fit_booster
from gputrees.fitting.settings import BoosterSettings
from gputrees.model import prediction
from gputrees.model.fitted import Bagged, Boosted, Fit
from gputrees.model.offsets import check_offset, column_offsets
from gputrees.model.prediction import Model
from gputrees.tables import read_offsets
from gputrees.tables.containers import on_device
from gputrees.training.sampling import Sampling

# Turns (n_rows, n_outputs) raw predictions into a method's result, while they are on the device.
Finish = Callable[[Fit, Array], Array]
_STAGED_NUMBERS = 2**23  # Staged predictions are worked out for as many rounds as give this many.


def as_raw(fit: Fit, raw_predictions: Array) -> Array:
    return raw_predictions


class BaseBooster(GputreesEstimator):
    # Under scikit-learn's metadata routing, the groups that a search gets reach the fit too.
    __metadata_request__fit: ClassVar = {"groups": True}

    def _settle(self, parameters: dict[str, Any], fitted: Fit | None) -> BoosterSettings:
        if parameters["scoring"] is not None:
            parameters["scoring"] = Scorer(parameters["scoring"], self)
        return BoosterSettings.of(parameters, fitted)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
        callbacks: Any = None,
    ) -> Self:
        """Boost on a table and its targets. A failed fit leaves the estimator as it was.

        The loss on `X_val` and `y_val` is recorded after each round. Without them,
        `n_iter_no_change` sets `validation_fraction` of the rows aside for that.

        Returns
        -------
        self
        """
        data = {name: value for name, value in locals().items() if name != "self"}
        return self._fit_locally(fit_booster, **data)

    @property
    def _boosted(self) -> Boosted:
        return self._present(self._fitted.boosted, "rounds", "after boosting")

    @property
    def n_estimators_(self) -> int:
        """The rounds kept: fewer than `n_estimators` if it stopped early."""
        return self._fitted.n_rounds

    @property
    def n_trees_per_iteration_(self) -> int:
        """The trees in a round."""
        return self._fitted.n_outputs

    @property
    def estimators_(self) -> np.ndarray:
        """(n_rounds, n_trees_in_a_round) objects: each tree as a `DecisionTreeRegressor`.

        It predicts its step over `learning_rate_`. Its weights are hessians, and its leaves record
        no impurity.
        """
        return self._fitted.cached("estimators", self._single_trees)

    def _single_trees(self, fit: Fit) -> np.ndarray:
        assert fit.boosted is not None
        names, trees = DecisionTreeRegressor().get_params(), fit.model.on_host()
        settings = {
            name: value
            for name, value in vars(self).items()
            if name in names and not (isinstance(value, str) and value == "auto")
        }
        trees = trees._replace(
            entry_columns=np.zeros_like(trees.entry_columns),
            entry_values=trees.entry_values / fit.boosted.learning_rate,
            leaf_impurities=np.zeros_like(trees.leaf_weights),
        )
        bagged = Bagged(Sampling(fit.seed, fit.n_rows, None, None))
        plain = replace(
            fit,
            classes=None,
            label_columns=None,
            n_outputs=1,
            criterion="squared_error",
            bagged=bagged,
            boosted=None,
        )
        estimators = np.empty(trees.n_trees, object)
        for index in range(trees.n_trees):
            own = replace(plain, model=Model(trees.between(index, index + 1)))
            estimators[index] = set_fit(DecisionTreeRegressor(**settings), own)
        return estimators.reshape(-1, fit.n_outputs)

    @property
    def learning_rate_(self) -> float:
        """`learning_rate` as a number."""
        return self._boosted.learning_rate

    @property
    def loss_history_(self) -> np.ndarray:
        """The mean training loss before the first round and after each round kept.

        It is squared or absolute error, pinball or Huber loss, half a deviance, log loss or
        1 - NDCG. Under a loss function it is NaN. Of several outputs it is the mean.
        """
        return self._boosted.loss_history

    @property
    def validation_history_(self) -> np.ndarray:
        """The mean validation loss before the first round and after each round run.

        Only after a fit that validated: on `X_val`, or on rows that the model never trained on.
        """
        when = "after a fit with X_val, or with n_iter_no_change and a number as n_estimators"
        return self._present(self._boosted.validation_history, "validation_history_", when)

    @property
    def validation_score_(self) -> np.ndarray:
        """What `scoring` gave at each entry of `validation_history_`."""
        when = "if it has validation_history_, and was fitted with scoring"
        return self._present(self._boosted.validation_scores, "validation_score_", when)

    def truncated(self, n_rounds: int) -> Self:
        """A new estimator that has only the first rounds of this one, and their histories.

        Returns
        -------
        estimator
        """
        fit = self._fitted
        assert fit.boosted is not None
        if not isinstance(n_rounds, Integral) or not 0 <= n_rounds <= fit.n_rounds:
            raise ValueError(
                f"n_rounds must be an int from 0 to the model's {fit.n_rounds:,}. "
                f"Got {n_rounds!r:.40}."
            )
        n_rounds = int(n_rounds)
        histories: dict[str, Any] = {
            name: history[: n_rounds + 1].copy()
            for name in ("loss_history", "validation_history", "validation_scores")
            if (history := getattr(fit.boosted, name)) is not None
        }
        trees = fit.model.on_host().between(0, n_rounds * fit.n_outputs).moved(np.array)
        shorter = replace(fit, model=Model(trees), boosted=fit.boosted._replace(**histories))
        return copy_with(self, shorter, n_estimators=n_rounds)

    def apply(self, X: Any) -> Array:
        """The node at which each row ends in each tree, counted breadth first from its root.

        Returns
        -------
        array of shape (n_rows, n_rounds), with a third axis for classes or several outputs
        """
        leaves = self._find_leaves(fit := self._fitted, X)
        if fit.classes is None and fit.n_outputs == 1:
            return leaves
        return leaves.reshape(len(leaves), fit.n_rounds, fit.n_outputs)

    def _start(self, fit: Fit, X: Any, offset: Any) -> tuple[Table, np.ndarray]:
        """Read the rows, and give their raw predictions before any tree: for all, or for each."""
        check_offset(fit, offset)
        table = self._open(fit, X)
        offsets = read_offsets(
            offset, table.n_rows, fit.n_outputs, fit.link.largest_offset, not fit.has_softmax
        )
        offsets = column_offsets(fit, table) if offsets is None else offsets
        base = fit.baseline if offsets is None else fit.baseline + offsets
        return fit.features.table(table), base

    def _outputs(self, fit: Fit, X: Any, offset: Any, finish: Finish) -> Array:
        table, base = self._start(fit, X, offset)
        finished = partial(finish, fit)
        return self._run(fit, table, prediction.add_up, base=base, mode=VALUES, finish=finished)

    def _staged(self, fit: Fit, X: Any, offset: Any, finish: Finish) -> Iterator[Array]:
        """Yield the result after each round. One pass over the table serves several rounds."""
        (table, base), n_outputs = self._start(fit, X, offset), fit.n_outputs
        add = partial(prediction.add_rounds, finish=partial(finish, fit))
        n_trees = n_outputs * max(_STAGED_NUMBERS // (table.n_rows * n_outputs), 1)
        for first in range(0, fit.model.n_trees, n_trees):
            trees = range(first, min(first + n_trees, fit.model.n_trees))
            found = self._run(fit, table, add, base=base, trees=trees)
            base, width = found[:, -n_outputs:], found.shape[1] - n_outputs
            for stage in namespace(found).split(found[:, :width], len(trees) // n_outputs, axis=1):
                with on_device(table.gpu):  # Not across the yield: the caller may never come back.
                    stage = deliver(stage.copy(), table)
                yield stage
