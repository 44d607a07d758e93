"""What `keep_targets` adds to the two forest regressors."""

from dataclasses import replace
from typing import Any

import numpy as np

from gputrees.core.arrays import Array, namespace, to_host
from gputrees.core.host_memory import free_host_bytes
from gputrees.core.table import Table
from gputrees.engines.contract import Engine
from gputrees.estimators.base_forest import BaseForestRegressor
from gputrees.estimators.base_tree_or_forest import Job
from gputrees.explain import quantiles as search
from gputrees.model.fitted import Fit
from gputrees.model.kept_targets import KeptTargets, leaves_of
from gputrees.tables import InputTable
from gputrees.training.feature_choice import Source
from gputrees.training.memory import refusal


def _read_quantiles(quantiles: Any) -> np.ndarray:
    found = to_host(quantiles) if hasattr(quantiles, "__cuda_array_interface__") else quantiles
    found = np.asarray(found)
    is_list = found.dtype.kind in "iuf" and found.ndim <= 1 and found.size
    if not (is_list and ((found >= 0) & (found <= 1)).all()):
        raise ValueError(
            f"quantiles must be one or more numbers from 0 to 1, such as [0.05, 0.5, 0.95]. "
            f"Got {quantiles!r:.200}."
        )
    return found.astype(np.float64)


class QuantileForest(BaseForestRegressor):
    keep_targets: bool

    def _kept_so_far(self) -> KeptTargets | None:
        return self._bagged.kept_targets if self._warm_fit() else None

    def _plan(self, source: Source, y: Any, sample_weight: Any) -> Job:
        job = super()._plan(source, y, sample_weight)
        if self.keep_targets:
            if self._warm_fit() and self._kept_so_far() is None:
                raise ValueError(
                    "The trees so far have kept no targets, so a warm start cannot set "
                    "keep_targets=True. Fit with warm_start=False."
                )
            # Twice the leaves, as they are copied once.
            if (needed := 8 * source.n_rows * job.n_trees) > (free := free_host_bytes()):
                what = f"Keeping the leaves of {source.n_rows:,} rows in {job.n_trees:,} trees"
                advice = "Use fewer trees or rows, or set keep_targets=False."
                raise refusal(what, needed, free, "the host", advice)
        return job

    def _grow(self, engine: Engine, table: InputTable, job: Job) -> Fit:
        fit, leaves = super()._grow(engine, table, job), None
        if self.keep_targets and (first := job.start.model.n_trees) < job.n_trees:
            trees = fit.model.on_host().between(first, job.n_trees)
            leaves = leaves_of(engine, trees, job.foundation.features.table(table, job.folds))
        return self._with_targets(fit, job, leaves)

    def _with_targets(self, fit: Fit, job: Job, leaves: np.ndarray | None) -> Fit:
        """`fit` with what it should keep. `leaves` are each row's in the new trees, if any."""
        if not (self.keep_targets and fit.bagged):
            return fit
        kept, rows = self._kept_so_far(), job.plan.sampling.kept_rows
        if leaves is not None:
            new = KeptTargets.of(
                job.plan.y, job.plan.weights, leaves if rows is None else leaves[rows]
            )
            kept = new if kept is None else kept.extended(new)
        return replace(fit, bagged=fit.bagged._replace(kept_targets=kept))

    def predict_quantiles(self, X: Any, quantiles: Any) -> Array:
        """Quantiles of the training targets that share each row's leaves, by their weights.

        This is Meinshausen's quantile regression forest. Each result is one of the targets, and a
        higher quantile is never lower. Only after a fit with `keep_targets=True`.

        Returns
        -------
        array of shape (n_rows, n_quantiles) or (n_rows, n_outputs, n_quantiles)
        """
        fit, kept, shares = self._fitted, self._bagged.kept_targets, _read_quantiles(quantiles)
        if kept is None:
            raise ValueError("Quantiles need the training targets. Fit with keep_targets=True.")

        def compute(engine: Engine, table: Table, on_device: bool) -> Array:
            members = self._derived(
                "members",
                lambda _: [
                    search.Members.of(kept, self.trees_, output, engine.n_threads)
                    for output in range(fit.n_outputs)
                ],
            )
            found = search.predict(engine, fit.model, members, table, shares.ravel(), on_device)
            outputs = [fit.n_outputs] if fit.n_outputs > 1 else []
            return namespace(found).reshape(found, (table.n_rows, *outputs, *shares.shape))

        return self._run(X, compute)
