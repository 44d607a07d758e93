"""`fit`: its arguments, and what forests and boosting share."""

from typing import Any, TypeVar

import dask
from distributed import Client, Future

from gputrees.dask.cluster import Cluster, current_client
from gputrees.dask.forests import fit_forest
from gputrees.dask.sources import open_table
from gputrees.estimators.base_tree_or_forest import BaseTreeOrForest

Estimator = TypeVar("Estimator", bound=BaseTreeOrForest)


def fit(
    forest: Estimator, X: Any, y: Any, client: Client | None = None, *, sample_weight: Any = None
) -> Estimator:
    """Fit `forest` on a cluster and return it, bit for bit as `forest.fit` would leave it.

    A failed fit leaves the estimator as it was.

    Parameters
    ----------
    forest : estimator
        A gputrees forest or tree.
    X : table of shape (n_rows, n_features)
        A Dask array or frame, or a table in memory.
    y : array-like
        As for `forest.fit`, in Dask or in memory. It pairs with `X` by position.
    client : distributed.Client or None, default=None
        The cluster's client. None takes the current one.
    sample_weight : array-like of shape (n_rows,) or None, default=None
        Each row's weight, in Dask or in memory. None weighs all alike.

    Returns
    -------
    estimator
    """
    if not isinstance(forest, BaseTreeOrForest):
        raise TypeError(
            f"gputrees.dask.fit takes a gputrees forest or tree, not {type(forest).__name__}. "
            "Boosting cannot be spread by trees, as each round needs the one before: call its "
            "own fit, then use gputrees.dask.predict."
        )
    forest._check_parameters()
    if (client := client or current_client()) is None:
        raise ValueError(
            "gputrees.dask.fit needs a cluster. Start a distributed.Client, or pass one as client."
        )
    with Cluster(client) as cluster:
        # Started first, so that work that they share with X is done once.
        targets = [
            cluster.compute([data])[0] if dask.is_dask_collection(data) else data
            for data in (y, sample_weight)
        ]
        table = open_table(cluster, forest, X)
        targets = [data.result() if isinstance(data, Future) else data for data in targets]
        forest._fit = fit_forest(cluster, forest, table, *targets)
    return forest
