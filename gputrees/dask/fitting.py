"""Fits an estimator by the same functions as its own `fit`, with an executor on a cluster."""

from typing import Any

import dask
from distributed import Client, Future

from gputrees.dask.boosting import SpreadBoosting, refuse_what_cannot_spread
from gputrees.dask.cluster import Cluster, current_client
from gputrees.dask.forests import SpreadForest
from gputrees.dask.sources import open_table
from gputrees.estimators.base import Estimator, GputreesEstimator, set_fit, settings_of
from gputrees.fitting.booster import fit_booster
from gputrees.fitting.forest import fit_forest
from gputrees.fitting.settings import BoosterSettings


def fit(
    forest: Estimator,
    X: Any,
    y: Any,
    client: Client | None = None,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    groups: Any = None,
    X_val: Any = None,
    y_val: Any = None,
    sample_weight_val: Any = None,
    offset_val: Any = None,
    callbacks: Any = None,
) -> Estimator:
    """Fit an estimator on a cluster and return it, bit for bit as its own `fit` would leave it.

    A failed fit leaves the estimator as it was.

    Parameters
    ----------
    forest : estimator
        A gputrees forest, tree or booster.
    X : table of shape (n_rows, n_features)
        A Dask array or frame, or a table in memory.
    y : array-like
        As for the estimator's `fit`, in Dask or in memory. It pairs with `X` by position.
    client : distributed.Client or None, default=None
        The cluster's client. None takes the current one.
    sample_weight : array-like of shape (n_rows,) or None, default=None
        Each row's weight, in Dask or in memory. None weighs all alike.
    offset : array-like or None, default=None
        For a booster, as in its `fit`. It may be in Dask, as may the next five.
    groups : array-like of shape (n_rows,) or None, default=None
        For a booster, as in its `fit`.
    X_val : table or None, default=None
        For a booster, rows to validate on.
    y_val : array-like or None, default=None
        Their targets.
    sample_weight_val : array-like or None, default=None
        Their weights.
    offset_val : array-like or None, default=None
        Their offsets.
    callbacks : None, default=None
        Refused, as the rounds run on the workers.

    Returns
    -------
    estimator
    """
    if not isinstance(forest, GputreesEstimator):
        raise TypeError(
            f"gputrees.dask.fit takes a gputrees estimator, not {type(forest).__name__}."
        )
    settings, data = settings_of(forest), {"y": y, "sample_weight": sample_weight}
    for_boosting = {
        "offset": offset,
        "groups": groups,
        "y_val": y_val,
        "sample_weight_val": sample_weight_val,
        "offset_val": offset_val,
    }
    if is_booster := isinstance(settings, BoosterSettings):
        refuse_what_cannot_spread(settings, callbacks)
        data |= for_boosting
    elif any(value is not None for value in (X_val, callbacks, *for_boosting.values())):
        raise TypeError("offset, groups, callbacks and validation data are only for boosting.")
    if (client := client or current_client()) is None:
        raise ValueError(
            "gputrees.dask.fit needs a cluster. Start a distributed.Client, or pass one as client."
        )
    with client.as_current(), Cluster(client) as cluster:
        # These start first, so that work that they share with X is done once.
        data = {name: _started(cluster, value) for name, value in data.items()}
        boosting = SpreadBoosting(cluster, settings) if is_booster else None
        table = open_table(cluster, settings, X)
        # Their futures go now, so that no worker holds them whole for longer.
        data = {name: _fetched(cluster, value) for name, value in data.items()}
        if boosting:
            fitted = fit_booster(settings, table, boosting, X_val=X_val, callbacks=None, **data)
        else:
            table.let_go(rows=not (settings.keep_targets or settings.oob_score))
            fitted = fit_forest(settings, table, SpreadForest(cluster, settings), **data)
    return set_fit(forest, fitted)


def _started(cluster: Cluster, value: Any) -> Any:
    return cluster.compute([value])[0] if dask.is_dask_collection(value) else value


def _fetched(cluster: Cluster, value: Any) -> Any:
    return cluster.gather([value])[0] if isinstance(value, Future) else value
