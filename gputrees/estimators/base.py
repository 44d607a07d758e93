"""What all the estimators share."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from gputrees.core.arrays import Array
from gputrees.core.memory import require
from gputrees.core.table import Table
from gputrees.core.trees import Trees
from gputrees.display.progress import progress
from gputrees.display.report import report
from gputrees.engines.contract import VALUES, Engine
from gputrees.engines.hardware import Hardware
from gputrees.estimators import parameter_table, saving
from gputrees.estimators.foreign import refuse_foreign
from gputrees.explain.shap import ShapPlan
from gputrees.explain.shap_rows import ShapRows
from gputrees.fitting.executors import run_locally
from gputrees.fitting.settings import Settings
from gputrees.model import prediction, summaries
from gputrees.model.fitted import Fit
from gputrees.model.offsets import column_offsets
from gputrees.storage.container import PathOrFile
from gputrees.tables import InputTable, read_table

Estimator = TypeVar("Estimator", bound="GputreesEstimator")


class GputreesEstimator(BaseEstimator):
    """An estimator is its parameters and one fitted record, `_fit`.

    A fit replaces that record in one assignment, so a failed fit changes nothing. Each method reads
    it once, so a thread that predicts beside a fit gets the old model's answer or the new one's.
    """

    _fit: Fit
    _parameters: ClassVar[dict[str, parameter_table.Parameter]]
    _task: ClassVar[str]
    device: str
    engine: str
    n_jobs: int | None
    verbose: int | None

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store the `locals()` of `__init__` as they are, as scikit-learn asks."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    @wraps(BaseEstimator.set_params)
    def set_params(self, **params: Any) -> Self:
        what = f"Invalid parameter {{}} for estimator {type(self).__name__}"
        refuse_foreign(type(self), params, self.get_params(deep=False), ValueError, what)
        return super().set_params(**params)

    def __sklearn_is_fitted__(self) -> bool:
        return "_fit" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.multi_output = True
        if tags.classifier_tags:
            tags.classifier_tags.multi_label = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return saving.pickled_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(saving.unpickled_attributes(type(self), state))

    def _settle(self, parameters: dict[str, Any], fitted: Fit | None) -> Settings:
        """Make the family's record of settings from its checked parameters."""
        raise NotImplementedError

    def _fit_locally(self, function: Callable[..., Fit], X: Any, **data: Any) -> Self:
        settings = settings_of(self)
        if self.__sklearn_is_fitted__():
            self._fit.model.leave_devices()
        return set_fit(self, run_locally(function, settings, X, **data))

    @property
    def _fitted(self) -> Fit:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fit

    def _present(self, value: Any, name: str, when: str) -> Any:
        """Return a fitted attribute that only some fits have, or say when they have it."""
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

        A category of many levels or a time may give several features, and a column that can split
        nothing may give none. Everything but `trees_` speaks of columns.
        """
        return self._fitted.features.columns.copy()

    @property
    def impurity_decrease_(self) -> np.ndarray:
        """For each column, the impurity that its splits removed, as a mean over the trees.

        For boosting, that is the hessian-weighted variance of the steps that they explain.
        """
        return self._fitted.cached("impurity_decrease", summaries.impurity_decrease).copy()

    @property
    def feature_importances_(self) -> np.ndarray:
        """`impurity_decrease_` as shares of its sum, or zeros if that is zero."""
        return summaries.importances(self._fitted)

    @property
    def expected_value_(self) -> float | np.ndarray:
        """What `shap_values` start from: a number, or one for each of several outputs.

        It is the mean of the leaves by their training weight, which in boosting is the hessian.
        """
        expected = self._shap_plan(self._fitted).expected
        return expected.copy() if len(expected) > 1 else float(expected[0])

    def shap_values(self, X: Any) -> Array:
        """What each column adds to each row's output: its exact path-dependent SHAP value.

        With `expected_value_`, a row's values add up to `predict`, to a tree's or forest's
        `predict_proba`, or to a booster's raw prediction, which is `decision_function` for classes
        and the logarithm of `predict` under a log link. An `offset_column` gets its own value, and
        any other offset is left out. The classes of several label columns lie side by side.

        Returns
        -------
        array of shape (n_rows, n_features) or (n_rows, n_features, n_outputs)
        """
        return self._explain(fit := self._fitted, self._shap_rows(fit, X))

    def describe(self) -> str:
        """A short report: data, device, size, depth, score and top features.

        The importances of a large forest are estimated from its first trees, as the report says.

        Returns
        -------
        str
        """
        return report(type(self).__name__, self._fitted)

    def save(self, path: PathOrFile) -> None:
        """Write the model for `gputrees.load`. A failed save leaves a path's old file whole."""
        saving.save(self, self._fitted, path)

    @property
    def _mode(self) -> int:
        """How the entries of leaves count in a prediction."""
        return VALUES

    def _shap_plan(self, fit: Fit) -> ShapPlan:
        mode = self._mode  # `voting` can change after a fit.
        return fit.cached(("shap", mode), lambda fit: ShapPlan(fit, mode))

    def _shap_rows(self, fit: Fit, X: Any) -> ShapRows:
        plan, source = self._shap_plan(fit), self._open(fit, X)
        return ShapRows(plan, fit.features.table(source), column_offsets(fit, source))

    def _explain(self, fit: Fit, rows: ShapRows) -> Array:
        if rows.table.gpu is None:
            what = f"Keeping {' × '.join(map('{:,}'.format, rows.shape))} SHAP values"
            require(what, 8 * math.prod(rows.shape), "Explain fewer rows at a time.")

        def work(engine: Engine) -> Array:
            with progress(self.verbose, rows.table.n_rows, "row", "Explaining") as report:
                values = rows.values(engine, report)
            return values[..., 0] if fit.n_outputs == 1 else values

        # A row visits every split, and that is about as much work as a walk.
        n_splits = len(fit.model.on_host().nodes) // 2
        return self._hardware().predict(rows.table, n_splits, work, needs_kernels=True)

    def _hardware(self) -> Hardware:
        # These are checked at each prediction too, as they may be set on a fitted model.
        parameter_table.check(self, "device", "engine", "n_jobs")
        return Hardware(self.engine, self.device, self.n_jobs)

    def _open(self, fit: Fit, X: Any) -> InputTable:
        return read_table(X, fit.schema, estimator_name=type(self).__name__)

    def _read(self, fit: Fit, X: Any) -> Table:
        """Check the rows to predict, and turn their columns into the model's features."""
        return fit.features.table(self._open(fit, X))

    def _run(self, fit: Fit, table: Table, compute: Callable[..., Array], **options: Any) -> Array:
        """Call a function of `model.prediction` on an engine. Its result is where the table is."""
        model, on_device = fit.model, table.gpu is not None
        return self._hardware().predict(
            table,
            model.n_trees,
            lambda engine: compute(engine, model, table, on_device=on_device, **options),
        )

    def _find_leaves(self, fit: Fit, X: Any) -> Array:
        return self._run(fit, self._read(fit, X), prediction.find_leaves)


# Code outside the classes reaches an estimator's state through these and `fit_of`.


def settings_of(estimator: GputreesEstimator) -> Any:
    """Check the estimator's parameters, and settle them for one fit."""
    parameter_table.check(estimator)
    parameters = {name: getattr(estimator, name) for name in estimator._parameters}
    parameters |= {"name": type(estimator).__name__}
    parameters |= {"is_classifier": estimator._task == "classifier"}
    return estimator._settle(parameters, vars(estimator).get("_fit"))


def set_fit(estimator: Estimator, fit: Fit) -> Estimator:
    estimator._fit = fit
    return estimator


def copy_with(estimator: Estimator, fit: Fit, **attributes: Any) -> Estimator:
    """A copy that holds `fit`. It shares all else, and so costs nothing however large that is."""
    other = object.__new__(type(estimator))
    other.__dict__.update(estimator.__dict__ | attributes)
    return set_fit(other, fit)
