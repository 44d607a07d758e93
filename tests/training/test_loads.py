"""Forests on tables that their device cannot hold."""

import re

import numpy as np
import pytest
from sklearn.base import clone

import gputrees as gt
from gputrees.binning.bins import Binning, encode
from gputrees.tables import read_training_table
from gputrees.training.memory import fit_bytes, least_bytes
from tests.engines.choice import MAKERS, assert_same_trees, fit_on

N_ROWS = 3000


def wide_table(n_rows=N_ROWS):
    """Columns of every kind of code: ranks, few values, and levels with and without codes."""
    generator = np.random.default_rng(0)
    X = generator.normal(size=(n_rows, 28))
    y = X[:, 0] + X[:, 5] ** 2 + generator.normal(size=n_rows)
    X[:, 1], X[:, 3] = np.round(X[:, 1]), np.digitize(y + X[:, 3], [0, 1, 2])
    X[:, 6] = generator.integers(300, size=n_rows)
    X[generator.random(X.shape) < 0.05] = np.nan
    X[40:, 9] = np.nan  # Many a bag has no value of it.
    return X, y


X, Y = wide_table()
QUARTER = N_ROWS * (4 * 2 + 24 * 14) // 4  # of the encoded table
SETTINGS = {"max_samples": 0.03, "categorical_features": [3, 6], "random_state": 0}


class SmallDevice:
    """An engine that claims this much memory, and lists the rows of the tables it gets."""

    name = "a small device"

    def __init__(self, engine, free):
        self.engine, self.free, self.table_rows = engine, free, []

    def __getattr__(self, name):
        return getattr(self.engine, name)

    def alone(self):
        return self

    def free_bytes(self):
        return self.free

    def start(self, table, *rest):
        self.table_rows.append(table.bins.shape[1])
        return self.engine.alone().start(table, *rest)


def rare_last_class(y):
    return np.where(np.arange(len(y)) == 7, 9, np.digitize(y, [0, 2]))


FORESTS = {
    "means": (gt.RandomForestRegressor(5, min_weight_fraction_leaf=0.02), X, Y),
    "float32": (gt.RandomForestRegressor(5, max_leaf_nodes=9), X.astype(np.float32), Y),
    "drawn thresholds": (gt.ExtraTreesRegressor(5, bootstrap=True), X, np.c_[Y, Y**2]),
    "balanced bags": (
        gt.RandomForestClassifier(5, class_weight="balanced_subsample"),
        X,
        rare_last_class(Y),
    ),
}


@pytest.mark.parametrize("name", FORESTS)
@pytest.mark.parametrize("engine_name", ["array", "cpu"])
def test_a_small_device_sees_only_bags_and_grows_the_same_forest(engine_name, name):
    forest, table, y = FORESTS[name]
    forest, weights = clone(forest).set_params(**SETTINGS, oob_score=True), np.arange(N_ROWS) % 5
    expected = fit_on(engine_name, forest, table, y, weights)
    small = SmallDevice(MAKERS[engine_name](), QUARTER)
    found = fit_on(small, forest, table, y, weights)
    assert max(small.table_rows) < N_ROWS / 8
    assert_same_trees(found, expected)
    np.testing.assert_array_equal(found._fit.bagged.out_of_bag, expected._fit.bagged.out_of_bag)


@pytest.mark.parametrize(
    ("step", "words"), [("encode_pieces", "Encoding the table"), ("join_pieces", "A load of")]
)
def test_an_allocation_that_fails_all_the_same_is_explained(step, words, monkeypatch):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr(f"gputrees.training.loads.{step}", fail)
    with pytest.raises(MemoryError, match=f"{words}.* ran out of memory.* Use "):
        fit_on(SmallDevice(MAKERS["cpu"](), QUARTER), gt.RandomForestRegressor(2, **SETTINGS), X, Y)


def test_a_device_with_room_gets_the_whole_table():
    roomy = SmallDevice(MAKERS["cpu"](), 2**30)
    fit_on(roomy, gt.RandomForestRegressor(3, **SETTINGS), X, Y)
    assert set(roomy.table_rows) == {N_ROWS}


def test_rows_of_no_weight_take_no_room_on_the_device():
    """It has room for the tenth that has weight, but not for all."""
    small, weights = SmallDevice(MAKERS["cpu"](), 2 * QUARTER), np.arange(N_ROWS) % 10 == 0
    fit_on(small, gt.RandomForestRegressor(3, **SETTINGS), X, Y, weights)
    assert set(small.table_rows) == {N_ROWS // 10}


def normal(n_rows, n_columns):
    return np.random.default_rng(0).normal(size=(n_rows, n_columns))


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: normal(400, 3072).astype(np.float32), id="wide"),
        pytest.param(lambda: np.where((x := normal(60_000, 8)) > 1, np.nan, x), id="missing"),
        pytest.param(lambda: normal(60_000, 8).clip(0), id="half zeros"),
        pytest.param(lambda: normal(60_000, 8).round(3), id="rounded"),
        pytest.param(lambda: (10 * normal(400, 3072)).round(), id="wide, of few values"),
    ],
)
def test_the_first_rows_tell_what_the_encoded_table_takes(make):
    table, binning = read_training_table(make()), Binning(255, False)
    encoded = encode(MAKERS["array"](), table, binning)
    codes = encoded.codes.nbytes + encoded.values.nbytes * (encoded.codes.size > 0)
    needed = max(least_bytes(*encoded.bins_by_row.shape) + codes, encoded.bins.nbytes + 2 * codes)
    assert fit_bytes(MAKERS["array"](), table, binning) == pytest.approx(needed, rel=0.15)


def test_the_plan_counts_the_padding_of_the_cuda_engines_rows():
    table, binning = read_training_table(normal(500, 33)), Binning(255, True)
    engines = MAKERS["emulated"](), MAKERS["array"]()
    padded, plain = (encode(engine, table, binning).bins_by_row.nbytes for engine in engines)
    with_padding, without = (fit_bytes(engine, table, binning) for engine in engines)
    assert with_padding - without == padded - plain > 0


def named_max_samples(fit):
    with pytest.raises(MemoryError, match=r"needs at least.*max_samples=\d+ would fit") as caught:
        fit()
    return int(re.search(r"max_samples=(\d+)", str(caught.value))[1])


def test_the_refusal_of_a_table_names_a_max_samples_that_fits():
    small, forest = SmallDevice(MAKERS["cpu"](), QUARTER), gt.RandomForestRegressor(3)
    n_draws = named_max_samples(lambda: fit_on(small, forest, X, Y))
    fit_on(small, forest.set_params(max_samples=n_draws), X, Y)
    assert N_ROWS / 50 < max(small.table_rows) <= n_draws


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:.*in every tree's bag")
def test_a_quarter_of_the_encoded_table_is_enough_memory_for_a_gpu(cupy):
    generator = np.random.default_rng(0)
    table = generator.normal(size=(40_000, 28)).astype(np.float32)
    y = table[:, 0] + generator.normal(size=len(table)) > 0
    forest = gt.RandomForestClassifier(2, random_state=0, device="cuda")
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(pool.used_bytes() + 6 * table.size // 4)
    try:
        n_draws = named_max_samples(lambda: clone(forest).fit(table, y))
        clone(forest).set_params(max_samples=n_draws).fit(table, y)
        forest.set_params(max_samples=0.05, oob_score=True).fit(table, y)
    finally:
        pool.set_limit(0)
    expected = clone(forest).set_params(device="cpu").fit(table, y)
    assert forest.device_ == "cuda:0" and forest.oob_score_ == expected.oob_score_
    assert_same_trees(forest, expected)
