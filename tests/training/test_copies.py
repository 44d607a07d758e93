"""Which equal rows count as copies."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

from gputrees.tables import read_training_table
from gputrees.tables.dense import DenseMatrix
from gputrees.training.copies import find_copies

CONTAINERS = {
    "array": np.asarray,
    "float32": lambda X: np.asfortranarray(X, np.float32),
    "sparse": csr_array,
    "frame": lambda X: pd.DataFrame(X).astype({0: "category", 1: "f4"}),
    "with an identifier": lambda X: (
        pd.DataFrame(X).assign(id=np.arange(len(X)).astype(str)).astype({"id": "category"})
    ),
}


def copies_of(X, y, rows=None):
    return find_copies(read_training_table(X), rows, y if rows is None else y[rows])


@settings(max_examples=25)
@given(st.integers(0, 99), st.integers(30, 400), st.sampled_from(list(CONTAINERS)), st.booleans())
def test_copies_share_a_number_in_any_container(seed, n_copies, container, has_all_rows):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(-9, 9, (500, 9)).astype(float), rng.integers(0, 2, (500, 2))
    X[X == 5] = np.nan
    drawn = rng.permutation(np.r_[:500, rng.integers(0, 500, n_copies)])
    rows = None if has_all_rows else np.arange(9, len(drawn))
    found = copies_of(CONTAINERS[container](X[drawn]), y[drawn], rows)
    assert_array_equal(found, pd.factorize(drawn if has_all_rows else drawn[rows])[0])


def test_rows_that_few_values_make_equal_are_not_copies():
    rng = np.random.default_rng(0)
    store, day, coin = (rng.integers(0, n, 3000) for n in (300, 2, 2))
    assert copies_of(store[:, None], coin) is None
    assert copies_of(store[:, None], store % 2) is None
    assert copies_of(np.c_[store, day], store % 2 ^ day) is None
    grid = rng.uniform(-2, 2, (3000, 2)).round()
    assert copies_of(grid, grid.sum(axis=1) + rng.normal(size=3000) / 2 > 0) is None
    # A store's own size and age make its rows no less likely to be equal.
    assert copies_of(np.c_[store, rng.normal(size=(300, 2))[store]], coin) is None


def test_a_common_kind_of_row_is_not_taken_for_copies():
    X = np.random.default_rng(0).normal(size=(300, 4))
    found = copies_of(np.r_[X, X, np.zeros((200, 4))], np.r_[X[:, 0], X[:, 0], np.zeros(200)])
    assert_array_equal(found, np.r_[:300, :500])


@pytest.mark.parametrize("n_copies", [0, 100])
def test_only_two_columns_of_most_rows_are_read(n_copies, monkeypatch):
    X = np.random.default_rng(0).normal(size=(20_000, 30))
    X[:, :20], X[:n_copies] = X[:, :20] > 0, X[500 : 500 + n_copies]
    X[500 : 500 + n_copies] = X[:n_copies]
    table, columns, sizes = read_training_table(X), DenseMatrix.columns, []

    def counted(*arguments):
        for block in columns(*arguments):
            sizes.append(block.size)
            yield block

    monkeypatch.setattr(DenseMatrix, "columns", counted)
    assert (find_copies(table, None, np.zeros(len(X))) is None) == (n_copies == 0)
    assert sum(sizes) < 3.5 * len(X)
