"""How much of a table a fit reads, and in what pieces."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gputrees import GradientBoostingRegressor
from gputrees.fitting.features import choose_features
from gputrees.tables import blocks, read_training_table
from gputrees.tables.dense import DenseMatrix
from gputrees.training import feature_choice
from gputrees.training.feature_choice import FeatureChoice

N_ROWS = 4000


@pytest.fixture
def numbers(monkeypatch):
    """A matrix with gaps, which is searched for values in windows of about 50 rows."""
    monkeypatch.setattr(feature_choice, "_WINDOW_CELLS", 200)
    random = np.random.default_rng(0)
    return np.where(random.random((N_ROWS, 4)) < 0.3, np.nan, random.normal(size=(N_ROWS, 4)))


def test_early_stopping_adds_no_pass_over_the_table_to_choose_features(numbers, monkeypatch):
    n_cells, rows, columns = [], DenseMatrix.rows, DenseMatrix.columns
    choose, counts = FeatureChoice.of, []

    def counted(block):
        n_cells.append(block.size)
        return block

    def watched(*arguments):
        n_cells.clear()
        features = choose(*arguments)
        counts.append(sum(n_cells))
        return features

    monkeypatch.setattr(DenseMatrix, "rows", lambda *each: counted(rows(*each)))
    monkeypatch.setattr(DenseMatrix, "columns", lambda *each: map(counted, columns(*each)))
    monkeypatch.setattr(FeatureChoice, "of", watched)
    model = GradientBoostingRegressor(2, n_iter_no_change=5, engine="array", random_state=0)
    model.fit(numbers, np.nan_to_num(numbers[:, 0]))
    assert 0 < sum(counts) < numbers.size // 50


@pytest.mark.parametrize("container", [np.asarray, lambda X: pd.DataFrame(X).astype({0: "f4"})])
def test_a_column_is_left_out_only_if_no_training_row_has_a_value(numbers, container):
    rows = np.arange(0, N_ROWS, 2)
    numbers[rows, 1:] = np.nan
    numbers[0, 2] = numbers[rows[-1], 3] = 1.0
    choice = FeatureChoice(None, rows, 4)
    assert_array_equal(choice.features(read_training_table(container(numbers))).columns, [0, 2, 3])


def test_a_block_built_in_strips_is_the_block_built_at_once(numbers, monkeypatch):
    levels = np.arange(N_ROWS) % 97
    source = read_training_table(pd.DataFrame(numbers).assign(shop=pd.Categorical(levels)))
    y = levels[:, None] / 2
    features, folds = choose_features(source, None, y, lambda: (y, None), 0)
    table = features.table(source, folds)
    at_once = table.row_block(7, N_ROWS + 9)
    monkeypatch.setattr(blocks, "_STRIP_CELLS", 1)
    assert_array_equal(table.row_block(7, N_ROWS + 9), at_once, strict=True)
    assert_array_equal(source.row_block(7, N_ROWS + 9)[:, :4], numbers[7:], strict=True)
