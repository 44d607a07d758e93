"""SHAP values, for all eight estimators."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gputrees.core.arrays import Array
from gputrees.core.host_memory import free_host_bytes
from gputrees.engines.contract import Engine
from gputrees.estimators.devices import Hardware
from gputrees.estimators.progress import progress
from gputrees.explain.shap import ShapPlan
from gputrees.model.fitted import Fit
from gputrees.training.memory import refusal


class Explainable:
    """Adds to `GputreesEstimator`, whose members these are."""

    verbose: int | None
    _fit: Fit
    _mode: Any
    _derived: Callable[..., Any]
    _read_features: Callable[..., Any]
    _hardware: Callable[..., Hardware]

    def _shap_plan(self) -> ShapPlan:
        mode = self._mode  # `voting` can change after a fit.
        return self._derived(f"shap_plan_{mode}", lambda fit: ShapPlan(fit, mode))

    @property
    def expected_value_(self) -> float | np.ndarray:
        """What `shap_values` start from: a number, or one for each of several outputs.

        It is the mean of the leaves by their training weight, which in boosting is the hessian.
        """
        expected = self._shap_plan().expected
        return expected.copy() if len(expected) > 1 else float(expected[0])

    def shap_values(self, X: Any) -> Array:
        """What each column adds to each row's output: its exact path-dependent SHAP value.

        With `expected_value_`, a row's values add up to `predict`, to a tree's or forest's
        `predict_proba`, or to a booster's raw prediction, which is `decision_function` for classes
        and the logarithm of `predict` under a log link. That is before any offset. The classes of
        several label columns lie side by side.

        Returns
        -------
        array of shape (n_rows, n_features) or (n_rows, n_features, n_outputs)
        """
        plan, table, fit = self._shap_plan(), self._read_features(X), self._fit
        shape = table.n_rows, fit.schema.n_columns, fit.n_outputs
        needed = 8 * shape[0] * shape[1] * shape[2]
        if table.gpu is None and needed > 2**20 and needed > (free := free_host_bytes()):
            what = "Keeping {:,} × {:,} × {:,} SHAP values".format(*shape)
            raise refusal(what, needed, free, "the host", "Explain fewer rows at a time.")

        def work(engine: Engine) -> Array:
            with progress(self.verbose, table.n_rows, "row", "Explaining") as report:
                values = plan.values(engine, table, table.gpu is not None, report)
            return values[..., 0] if fit.n_outputs == 1 else values

        # A row visits every split, and that is about as much work as a walk.
        return self._hardware().predict(table, len(fit.model.on_host().nodes) // 2, work)
