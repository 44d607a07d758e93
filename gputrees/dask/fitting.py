"""`fit`: its arguments, and what forests and boosting share."""

from typing import Any, TypeVar

import dask
from distributed import Client, Future

from gputrees.dask.boosting import SpreadFit, refuse_what_cannot_spread
from gputrees.dask.cluster import Cluster, current_client
from gputrees.dask.forests import fit_forest
from gputrees.dask.sources import open_table
from gputrees.estimators.base_booster import BaseBooster
from gputrees.estimators.base_tree_or_forest import BaseTreeOrForest

Estimator = TypeVar("Estimator", bound=BaseTreeOrForest | BaseBooster)


def fit(
    forest: Estimator,
    X: Any,
    y: Any,
    client: Client | None = None,
    *,
    sample_weight: Any = None,
    offset: Any = None,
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
        For a booster, as in its `fit`. It may be in Dask, as may the next four.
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
    if not isinstance(forest, BaseTreeOrForest | BaseBooster):
        raise TypeError(
            f"gputrees.dask.fit takes a gputrees estimator, not {type(forest).__name__}."
        )
    forest._check_parameters()
    if isinstance(forest, BaseBooster):
        refuse_what_cannot_spread(forest, callbacks)
    elif not (offset is X_val is y_val is sample_weight_val is offset_val is callbacks is None):
        raise TypeError("offset, callbacks and validation data are only for boosting.")
    if (client := client or current_client()) is None:
        raise ValueError(
            "gputrees.dask.fit needs a cluster. Start a distributed.Client, or pass one as client."
        )
    with client.as_current(), Cluster(client) as cluster:
        # Started first, so that work that they share with X is done once.
        columns = [
            cluster.compute([data])[0] if dask.is_dask_collection(data) else data
            for data in (y, sample_weight, offset, y_val, sample_weight_val, offset_val)
        ]

        def fetched() -> list[Any]:
            """Taken off the list, so that no worker holds them whole for longer."""
            taken = [columns.pop(0) for _ in columns[:]]
            return [cluster.gather([c])[0] if isinstance(c, Future) else c for c in taken]

        if isinstance(forest, BaseBooster):
            forest._fit = SpreadFit(cluster, forest, X).fit(X_val, *fetched())
        else:
            table = open_table(cluster, forest, X)
            forest._fit = fit_forest(cluster, forest, table, *fetched()[:2])
    return forest
