"""What all eight estimators share."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from gputrees.core import hashing
from gputrees.core.arrays import Array
from gputrees.core.table import Table
from gputrees.core.trees import MAX_TREE_NODES, Trees
from gputrees.engines.contract import SQUARES, VALUES, Engine, Rule
from gputrees.estimators import parameter_table, parameters
from gputrees.estimators.devices import Hardware
from gputrees.estimators.report import Describable
from gputrees.estimators.saving import Savable
from gputrees.estimators.shap_values import Explainable
from gputrees.model import prediction, summaries
from gputrees.model.fitted import Fit
from gputrees.model.foundation import Foundation
from gputrees.tables import (
    InputTable,
    Schema,
    is_sparse,
    read_table,
    read_training_table,
    shape_of,
)
from gputrees.tables.features import Features
from gputrees.tables.signs import check_orders, read_signs
from gputrees.training.memory import refuse_shape


class GputreesEstimator(Savable, Describable, Explainable, BaseEstimator):
    """Its whole fitted state is `_fit`, set in one step, so a failed fit changes nothing."""

    _fit: Fit
    max_depth: int | None
    min_samples_leaf: Any
    max_features: float | str | None
    max_bins: int | None
    categorical_features: Any
    monotonic_cst: Any
    random_state: Any
    device: str
    engine: str
    n_jobs: int | None
    verbose: int | None

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store the `locals()` of `__init__` as they are, as scikit-learn asks."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def __sklearn_is_fitted__(self) -> bool:
        return "_fit" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    @property
    def _fitted(self) -> Fit:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fit

    def _derived(self, name: str, derive: Callable[[Fit], Any]) -> Any:
        fit = self._fitted
        if name not in fit.derived:
            fit.derived[name] = derive(fit)
        return fit.derived[name]

    def _present(self, value: Any, name: str, when: str) -> Any:
        """A fitted attribute that only some fits have."""
        if value is None:
            raise AttributeError(f"{type(self).__name__} has {name} only {when}.")
        return value

    @property
    def n_features_in_(self) -> int:
        """The number of columns."""
        return self._fitted.schema.n_columns

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The columns' names, if all are strings."""
        names = self._fitted.schema.names
        when = "after a fit on columns with string names"
        return np.array(self._present(names, "feature_names_in_", when), object)

    @property
    def max_features_(self) -> int:
        """`max_features` as a count."""
        return self._fitted.max_features

    @property
    def device_(self) -> str:
        """Where the fit ran: "cpu", or such as "cuda:0"."""
        return self._fitted.device

    @property
    def trees_(self) -> Trees:
        """Every tree, as the flat NumPy arrays that `gputrees.core.trees` defines."""
        return self._fitted.model.on_host()

    @property
    def feature_columns_(self) -> np.ndarray:
        """The column from which each feature of `trees_` is read.

        A category of many levels gives several features, and a column that can split nothing
        may give none. Everything but `trees_` speaks of columns.
        """
        return self._fitted.features.columns.copy()

    @property
    def impurity_decrease_(self) -> np.ndarray:
        """For each column, the impurity that its splits removed, as a mean over the trees.

        For boosting, that is the hessian-weighted variance of the steps that they explain.
        """
        return self._derived("impurity_decrease", summaries.impurity_decrease).copy()

    @property
    def feature_importances_(self) -> np.ndarray:
        """`impurity_decrease_` as shares of its sum, or zeros if that is zero."""
        decrease = self.impurity_decrease_
        return decrease / (decrease.sum() or 1.0)

    def _check_parameters(self) -> None:
        parameter_table.check(self)

    def _warm_fit(self) -> Fit | None:
        """The fit that the next one builds on."""
        is_warm = getattr(self, "warm_start", False) and self.__sklearn_is_fitted__()
        return self._fit if is_warm else None

    def _start_fit(self, X: Any) -> InputTable:
        self._check_parameters()
        n_rows, n_columns = shape_of(X)
        n_stored = None if is_sparse(X) else n_columns
        refuse_shape(n_rows, n_stored, lambda: self._hardware().make_engine(None))
        if self._warm_fit():
            return self._read(X, is_warm=True)
        return read_training_table(X, self.categorical_features, self.monotonic_cst)

    def _finish_fit(self, table: InputTable, work: Callable[[Engine], Fit]) -> Self:
        self._fit = self._hardware().fit(table, work, vars(self).get("_fit"))
        return self

    def _hardware(self) -> Hardware:
        # Checked at each prediction too, as they may be set on a fitted model.
        parameter_table.check(self, "device", "engine", "n_jobs")
        return Hardware(self.engine, self.device, self.n_jobs)

    def _foundation(
        self, n_trees: int, n_outputs: int, criterion: str, schema: Schema, features: Features
    ) -> Foundation:
        """The trees to build on, checked against those to come: none but in a warm start."""
        earlier = self._warm_fit()
        if earlier is None:
            return Foundation(None, schema, features)
        if n_trees < earlier.model.n_trees:
            raise ValueError(
                "With warm_start=True, n_estimators cannot be less than the model already has."
            )
        if (n_outputs, criterion) != (earlier.n_outputs, earlier.criterion):
            raise ValueError(
                f"A warm start must keep the model's {earlier.n_outputs} outputs and "
                f"{earlier.criterion!r}, but has {n_outputs} and {criterion!r}."
            )
        return Foundation(earlier, schema, features)

    def _signs(self, schema: Schema, has_one_output: bool) -> np.ndarray | None:
        """`monotonic_cst` by column, checked against the targets and any earlier trees."""
        if self.monotonic_cst is not None and not has_one_output:
            raise ValueError(
                "monotonic_cst needs one target or two classes, and y has more. Fit a model for "
                "each, or leave it out."
            )
        signs, earlier = read_signs(self.monotonic_cst, schema), self._warm_fit()
        if signs is None:
            return None
        if earlier:
            kept = 0 if earlier.signs is None else earlier.signs
            if len(new := np.flatnonzero((signs != 0) & (signs != kept))):
                raise ValueError(
                    f"{schema.title(new[0])} has a monotone constraint that the model's trees so "
                    "far were not held to. Fit afresh, with warm_start=False."
                )
        check_orders(signs, schema)
        return signs

    def _seed(self) -> int:
        earlier = self._warm_fit()
        if earlier and not isinstance(self.random_state, int | np.integer):
            return earlier.seed
        return parameters.seed_of(self.random_state)

    def _rule(
        self, search: int, n_rows: int, n_features: int, seed: int, least_split: float
    ) -> Rule:
        min_rows_split = max(parameters.count_rows(least_split, n_rows), 2)
        depth = parameters.UNLIMITED if self.max_depth is None else int(self.max_depth)
        min_rows_leaf = min(parameters.count_rows(self.min_samples_leaf, n_rows), n_rows)
        if 2 * min(n_rows // min_rows_leaf, 2 ** min(depth, 31)) - 1 > MAX_TREE_NODES:
            raise ValueError(
                f"A tree on {n_rows:,} rows could pass the limit of {MAX_TREE_NODES:,} nodes. "
                "Set max_depth to 30 or less, or min_samples_leaf to 2 or more."
            )
        return Rule(
            search=search,
            criterion=SQUARES,
            # A root needs its totals, so depth 0 is one frontier at which nothing is large enough.
            max_depth=min(max(depth, 1), parameters.UNLIMITED),
            min_rows_split=min_rows_split if depth else parameters.UNLIMITED,
            min_rows_leaf=min_rows_leaf,
            max_features=parameters.count_features(self.max_features, n_features),
            boosting=False,
            feature_orders=hashing.feature_orders(seed, n_features),
        )

    @property
    def _mode(self) -> int:
        """How the entries of leaves count in a prediction."""
        return VALUES

    def _read(self, X: Any, is_warm: bool = False) -> InputTable:
        schema, name = self._fitted.schema, type(self).__name__
        return read_table(X, schema, estimator_name=name, is_warm=is_warm)

    def _read_features(self, X: Any) -> Table:
        return self._fitted.features.table(self._read(X))

    def _run(self, X: Any, compute: Callable[[Engine, Table, bool], Array]) -> Array:
        """`compute(engine, table, on_device)`, with its result where X is."""
        table, n_trees = self._read_features(X), self._fit.model.n_trees
        return self._hardware().predict(
            table, n_trees, lambda engine: compute(engine, table, table.gpu is not None)
        )

    def _find_leaves(self, X: Any) -> Array:
        model = self._fitted.model
        return self._run(X, lambda engine, *rest: prediction.find_leaves(engine, model, *rest))
