"""Permutation importances on a forest's own out-of-bag rows."""

from typing import Any

import numpy as np
from sklearn.utils import Bunch

from gputrees.core.arrays import to_host
from gputrees.core.table import Table
from gputrees.display.progress import progress
from gputrees.display.wording import column_names
from gputrees.engines.contract import Engine
from gputrees.estimators.base import copy_with, settings_of
from gputrees.estimators.base_forest import BaseForest
from gputrees.explain.permutation import Permutations, Training, check, other_table
from gputrees.fitting.features import choose_features
from gputrees.fitting.settings import ForestSettings, seed_of
from gputrees.fitting.targets import read_forest_outputs
from gputrees.model.fitted import Fit, fit_of
from gputrees.model.used_levels import with_encodings
from gputrees.tables import InputTable, read_table, read_weights
from gputrees.tables.features import unhidden
from gputrees.training.copies import find_copies


def _are_same(one: np.ndarray | None, other: np.ndarray | None) -> bool:
    return np.array_equal(np.asarray(one), np.asarray(other))


def _as_in_training(
    fit: Fit,
    table: InputTable,
    y: np.ndarray,
    weights: np.ndarray | None,
    copies: np.ndarray | None,
) -> tuple[Table, Table]:
    """Read the table as the trees grew on it, and as they score it out of bag.

    The model's own statistics serve for neither, as each row's target has a part in them.
    """
    assert fit.bagged is not None
    rows = fit.bagged.sampling.kept_rows
    features, folds = choose_features(
        table, rows, y, lambda: (y, weights), fit.seed, signs=fit.signs, copies=lambda: copies
    )
    if not (fit.features.statistics or features.statistics):
        return fit.features.table(table), fit.features.table(table)
    if features.identities() != fit.features.identities():
        raise other_table("X, y or sample_weight")
    return features.table(table, folds), features.table(table, unhidden(folds))


def _training(
    settings: ForestSettings, fit: Fit, X: Any, y: Any, sample_weight: Any
) -> tuple[Training, Table]:
    """Check the data. Return it as it is scored, and the table as the trees grew on it."""
    assert fit.bagged is not None
    sampling, kept = fit.bagged.sampling, fit.bagged.sampling.kept
    table = read_table(X, fit.schema, estimator_name=settings.name, is_warm=True)
    fit = with_encodings(fit, table.schema.encodings)
    if table.n_rows != fit.n_rows:
        raise other_table(f"X has {table.n_rows:,} rows, not {fit.n_rows:,}, and so")
    classes, y, weights, _ = read_forest_outputs(settings, y, sample_weight, fit.n_rows)
    n_outputs = y.shape[1] if classes is None else len(classes)
    if n_outputs != fit.n_outputs or not _are_same(classes, fit.classes):
        raise other_table("y")
    if sample_weight is not None and not _are_same(
        np.flatnonzero(np.asarray(weights)), np.arange(fit.n_rows)[kept]
    ):
        raise other_table("sample_weight")
    own_weights = read_weights(sample_weight, fit.n_rows)  # without the classes' weights
    copies = find_copies(table, sampling.kept_rows, y[kept])
    grown_on, scored = _as_in_training(
        fit, table, y[kept], None if weights is None else weights[kept], copies
    )
    return Training(
        fit,
        sampling._replace(copies=copies),
        scored,
        y[kept].reshape(sampling.n_rows, -1),
        np.ones(sampling.n_rows) if own_weights is None else own_weights[kept],
    ), grown_on


def oob_permutation_importance(
    forest: Any, X: Any, y: Any, sample_weight: Any = None, *, random_state: Any = None
) -> Bunch:
    """Breiman's importances: how much each tree's out-of-bag error rises if a column is shuffled.

    The error is the share of wrong classes, or the mean squared error. The result's `importances`
    have a row for each column and a column for each tree that left two or more rows out.
    `importances_mean` and `importances_std` are taken over those trees. `feature_names` and
    `measure` are for `plot_importances`. Data that cannot be those of the fit are a ValueError.

    Parameters
    ----------
    forest : estimator
        A gputrees forest that was fitted with `bootstrap=True`.
    X : table of shape (n_rows, n_features)
        The training table, with its rows in the same order.
    y : array-like
        The training targets.
    sample_weight : array-like of shape (n_rows,) or None, default=None
        The training weights. They also weigh the errors.
    random_state : int, RandomState or None, default=None
        The seed of the shuffles. None takes the forest's.

    Returns
    -------
    sklearn.utils.Bunch
    """
    if not isinstance(forest, BaseForest):
        raise TypeError(
            f"oob_permutation_importance takes a gputrees forest, not {type(forest).__name__}. "
            "For any other model use sklearn.inspection.permutation_importance on held-out rows."
        )
    n_trees = (fit := fit_of(forest)).model.n_trees
    if not (fit.bagged and fit.bagged.sampling.n_draws):
        raise ValueError("No row is out of any tree's bag. Fit the forest with bootstrap=True.")
    settings = settings_of(copy_with(forest, fit, random_state=0))  # No generator is drawn from.
    training, grown_on = _training(settings, fit, X, y, sample_weight)
    seed = fit.seed if random_state is None else seed_of(random_state)
    permutations = Permutations(training, seed)

    def work(engine: Engine) -> np.ndarray:
        check(engine, training._replace(table=grown_on))
        n_passes = n_trees * permutations.n_blocks
        with progress(settings.verbose, n_passes, "tree", "Permuting") as report:
            return permutations.rises(engine, report)

    rises = to_host(settings.hardware.predict(training.table, n_trees, work))
    if not rises.shape[1]:
        raise ValueError(
            "No tree left two rows out of its bag. Use more rows or fewer max_samples."
        )
    # Squares of errors can overflow where the errors do not.
    unit = np.ldexp(1.0, np.frexp(np.abs(rises).max())[1] - 1)
    return Bunch(
        importances_mean=rises.mean(axis=1),
        importances_std=(rises / unit).std(axis=1) * unit,
        importances=rises,
        feature_names=column_names(fit.schema, 2**16),
        measure="mean squared error" if fit.classes is None else "error rate",
    )
