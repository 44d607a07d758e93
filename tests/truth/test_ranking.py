"""A ranker, held to the order that generated the data, on queries that it never saw."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import ndcg_score

import gputrees as gt

SIZE = 15


def searches(seed, n_queries):
    """Some users grade everything highly, and they see the sellers of high number.

    So a seller's mean grade says little of how it ranks within a query.
    """
    random, n_rows = np.random.default_rng(seed), n_queries * SIZE
    groups = np.repeat(np.arange(n_queries), SIZE)
    kindness = random.integers(4, size=n_queries)[groups]
    sellers, numbers = 25 * kindness + random.integers(25, size=n_rows), random.normal(size=n_rows)
    merit = np.sin(sellers * 7.0) + 0.7 * np.abs(numbers)
    grades = np.digitize(merit + random.normal(0, 0.5, n_rows), [0.5, 1.2, 2]) + kindness
    X = pd.DataFrame({"seller": pd.Categorical(sellers), "number": numbers})
    return X, grades, groups, merit


def ndcg(y, predicted):
    return ndcg_score(2.0 ** y.reshape(-1, SIZE) - 1, predicted.reshape(-1, SIZE), k=10)


@pytest.mark.parametrize("order", ["shuffled", "best first", "worst first"])
def test_new_queries_are_ranked_almost_as_well_as_by_the_truth_in_any_row_order(order):
    (X, y, groups, _), (X_new, y_new, _, merit) = searches(0, 500), searches(1, 1000)
    keys = {"shuffled": np.random.default_rng(0).random(len(y)), "best first": -y, "worst first": y}
    rows = np.argsort(keys[order])
    model = gt.GradientBoostingRanker(40, random_state=0)
    model.fit(X.iloc[rows], y[rows], groups=groups[rows])
    blind, best = ndcg(y_new, 0 * merit), ndcg(y_new, merit)
    assert ndcg(y_new, model.predict(X_new)) > best - 0.1 * (best - blind)


def test_the_ndcg_of_the_queries_that_were_set_aside_is_that_of_new_ones():
    (X, y, groups, _), (X_new, y_new, *_) = searches(0, 1000), searches(1, 1000)
    model = gt.GradientBoostingRanker(100, n_iter_no_change=10, validation_fraction=0.5)
    model.set_params(random_state=0).fit(X, y, groups=groups)
    reported = 1 - model.validation_history_[model.n_estimators_]
    assert reported == pytest.approx(ndcg(y_new, model.predict(X_new)), abs=0.01)
