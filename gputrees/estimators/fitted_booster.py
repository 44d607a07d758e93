"""What a boosted estimator offers once it is fitted: its records and its predictions."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from gputrees.core.arrays import Array, namespace
from gputrees.core.table import Table
from gputrees.engines.contract import VALUES, Engine
from gputrees.estimators.base import GputreesEstimator
from gputrees.estimators.devices import deliver
from gputrees.estimators.trees import DecisionTreeRegressor
from gputrees.model import prediction
from gputrees.model.fitted import Bagged, Boosted, Fit
from gputrees.model.prediction import Model
from gputrees.tables import read_offsets
from gputrees.training.sampling import Sampling


class FittedBooster(GputreesEstimator):
    def _copy_with(self, **attributes: Any) -> Self:
        """A copy that shares all else, and so costs nothing however large the model is."""
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__ | attributes)
        return other

    @property
    def _boosted(self) -> Boosted:
        return self._present(self._fitted.boosted, "rounds", "after boosting")

    @property
    def n_estimators_(self) -> int:
        """The rounds kept: fewer than `n_estimators` if it stopped early."""
        return self._fitted.model.n_trees // self._fit.n_outputs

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
        return self._derived("estimators", self._single_trees)

    def _single_trees(self, fit: Fit) -> np.ndarray:
        names, trees = DecisionTreeRegressor().get_params(), fit.model.on_host()
        settings = {
            name: value
            for name, value in vars(self).items()
            if name in names and not (isinstance(value, str) and value == "auto")
        }
        trees = trees._replace(
            entry_columns=np.zeros_like(trees.entry_columns),
            entry_values=trees.entry_values / self.learning_rate_,
            leaf_impurities=np.zeros_like(trees.leaf_weights),
        )
        bagged = Bagged(Sampling(fit.seed, fit.n_rows, None, None))
        plain = replace(
            fit, classes=None, n_outputs=1, criterion="squared_error", bagged=bagged, boosted=None
        )
        estimators = np.empty(trees.n_trees, object)
        for index in range(trees.n_trees):
            estimators[index] = DecisionTreeRegressor(**settings)
            estimators[index]._fit = replace(plain, model=Model(trees.between(index, index + 1)))
        return estimators.reshape(-1, fit.n_outputs)

    @property
    def learning_rate_(self) -> float:
        """`learning_rate` as a number."""
        return self._boosted.learning_rate

    @property
    def loss_history_(self) -> np.ndarray:
        """The mean training loss before the first round and after each round kept.

        It is squared or absolute error, pinball or Huber loss, half a deviance, or log loss. Under
        a loss function it is NaN.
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
        fit, boosted, most = self._fitted, self._boosted, self.n_estimators_
        if not isinstance(n_rounds, Integral) or not 0 <= n_rounds <= most:
            raise ValueError(
                f"n_rounds must be an int from 0 to the model's {most:,}. Got {n_rounds!r:.40}."
            )
        n_rounds = int(n_rounds)
        histories: dict[str, Any] = {
            name: history[: n_rounds + 1].copy()
            for name in ("loss_history", "validation_history", "validation_scores")
            if (history := getattr(boosted, name)) is not None
        }
        trees = fit.model.on_host().between(0, n_rounds * fit.n_outputs).moved(np.array)
        shorter = replace(fit, model=Model(trees), boosted=boosted._replace(**histories))
        return self._copy_with(n_estimators=n_rounds, _fit=shorter)

    def apply(self, X: Any) -> Array:
        """The node at which each row ends in each tree, counted level by level from its root.

        Returns
        -------
        array of shape (n_rows, n_rounds), or a classifier's (n_rows, n_rounds, n_trees_in_a_round)
        """
        leaves, fit = self._find_leaves(X), self._fit
        if fit.classes is None:
            return leaves
        return leaves.reshape(len(leaves), self.n_estimators_, fit.n_outputs)

    def _start_of(self, offset: Any, n_rows: int) -> np.ndarray:
        """The raw predictions before any tree: for all rows, or with offsets for each."""
        fit = self._fit
        offsets = read_offsets(offset, n_rows, fit.n_outputs, fit.link.largest_offset)
        return fit.baseline if offsets is None else fit.baseline + offsets

    def _linked(self, raw_predictions: Array, is_raw: bool) -> Array:
        outputs = raw_predictions if is_raw else self._fit.link.inverse(raw_predictions.T).T
        return namespace(outputs).asarray(outputs, copy=True)

    def _outputs(self, X: Any, offset: Any, is_raw: bool) -> Array:
        model = self._fitted.model

        def compute(engine: Engine, table: Table, on_device: bool) -> Array:
            start = self._start_of(offset, table.n_rows)
            raw_predictions = prediction.add_up(engine, model, table, start, VALUES, on_device)
            return self._linked(raw_predictions, is_raw)

        return self._run(X, compute)

    def _staged(self, X: Any, offset: Any, is_raw: bool) -> Iterator[Array]:
        table = self._read_features(X)
        trees, n_outputs = self.trees_, self._fit.n_outputs
        start = np.broadcast_to(self._start_of(offset, table.n_rows), (table.n_rows, n_outputs))
        engine = self._hardware().prediction_engine(table, trees.n_trees)
        with engine.scope():
            cells = engine.asarray(table.row_block(0, table.n_rows))
            raw_predictions = engine.asarray(start.copy())
        for first in range(0, trees.n_trees, n_outputs):
            with engine.scope():  # Not across the yield: the caller may never come back.
                one_round = trees.between(first, first + n_outputs).moved(engine.asarray)
                engine.add_leaves(one_round, cells, raw_predictions, VALUES)
                outputs = deliver(self._linked(raw_predictions, is_raw), table)
            yield outputs
