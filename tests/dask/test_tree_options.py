"""Pruned forests, monotone constraints and several label columns, on a cluster."""

import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
from sklearn.base import clone

import gputrees
from tests.engines.choice import assert_same_trees
from tests.problems import classes_of, frame_of

TABLE, SIGNAL = frame_of(np.random.default_rng(0), 240, ["float64", "few", "float64", "few"], 0.2)
LABELS = np.stack([10 * classes_of(SIGNAL, 3), classes_of(np.sin(SIGNAL), 2)], axis=1)
FOREST = gputrees.RandomForestClassifier(
    25, max_leaf_nodes=9, ccp_alpha=0.004, oob_score=True, random_state=0
)


def test_a_pruned_forest_of_several_label_columns_is_the_local_one(client):
    local, spread = clone(FOREST).fit(TABLE, LABELS), clone(FOREST)
    frame = dask.dataframe.from_pandas(TABLE, npartitions=3)
    gputrees.dask.fit(spread, frame, dask.array.from_array(LABELS, chunks=100))
    assert_same_trees(spread, local)
    np.testing.assert_array_equal(spread.oob_decision_function_, local.oob_decision_function_)
    assert spread._fit.schema.with_missing == local._fit.schema.with_missing == (0, 2)


def test_several_label_columns_are_predicted_lazily():
    matrix = TABLE.to_numpy()
    forest = clone(FOREST).fit(matrix, LABELS)
    frame = dask.dataframe.from_pandas(pd.DataFrame(matrix), npartitions=3)
    for rows in (dask.array.from_array(matrix, chunks=100), frame):
        predicted = gputrees.dask.predict(forest, rows).compute(scheduler="sync")
        np.testing.assert_array_equal(np.asarray(predicted), forest.predict(matrix), strict=True)
        shares = dask.compute(*gputrees.dask.predict_proba(forest, rows), scheduler="sync")
        np.testing.assert_equal(list(map(np.asarray, shares)), forest.predict_proba(matrix))
    assert [each.columns.tolist() for each in shares] == [[0, 10, 20], [0, 1]]


def test_dask_takes_an_unfitted_forest_as_one_value(client):
    assert client.submit(lambda forest: forest.n_estimators, FOREST).result() == 25
    assert dask.delayed(FOREST).fit(TABLE, LABELS).compute(scheduler="sync").n_outputs_ == 2


def test_a_constrained_category_keeps_its_order_across_partitions(client):
    grades = pd.Categorical.from_codes(classes_of(SIGNAL, 4), list("dbeac"), ordered=True)
    table, signs = TABLE.assign(grade=grades), {"grade": 1, "few 1": -1}
    forest = gputrees.RandomForestRegressor(4, monotonic_cst=signs, random_state=0)
    local = clone(forest).fit(table, SIGNAL)
    for rows in (dask.dataframe.from_pandas(table, npartitions=3), table):
        assert gputrees.same_model(gputrees.dask.fit(clone(forest), rows, SIGNAL), local)
