"""What crosses between the host and the device in a fit."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import gputrees
from gputrees.binning import bins
from gputrees.core.arrays import beside
from gputrees.core.hashing import row_lots
from gputrees.engines.cuda.runtime import CupyRuntime
from gputrees.fitting.features import choose_features
from gputrees.fitting.validation import hold_out
from gputrees.model import prediction
from gputrees.tables import blocks, read_training_table
from gputrees.training.feature_choice import FeatureChoice
from gputrees.training.level_statistics import LevelStatistics, draw_folds
from tests.engines.choice import MAKERS, OTHERS
from tests.truth.test_levels import stores

N_ROWS = 3000
_rng = np.random.default_rng(0)
NUMBERS = _rng.normal(size=(N_ROWS, 5))
Y = NUMBERS[:, 0] * NUMBERS[:, 1]
LEVELS = _rng.integers(0, 300, N_ROWS)
TABLES = {
    "float32": (NUMBERS.astype(np.float32), None),
    "big-endian": (NUMBERS.astype(">f8"), None),
    "int16": ((100 * NUMBERS).astype(np.int16), None),
    "an empty column and many levels": (
        np.column_stack([NUMBERS[:, :2], np.full(N_ROWS, np.nan), LEVELS, LEVELS % 3]),
        [3, 4],
    ),
}
FOREST = gputrees.RandomForestRegressor(2, max_depth=3, random_state=0)
BOOSTER = gputrees.GradientBoostingRegressor(2, max_depth=3, random_state=0)


@pytest.fixture
def uploads(monkeypatch):
    """The host arrays of a column's length or more that are sent to the device."""
    found, asarray = [], CupyRuntime.asarray

    def watched(runtime, array):
        if isinstance(array, np.ndarray) and N_ROWS in array.shape:
            found.append(array)
        return asarray(runtime, array)

    monkeypatch.setattr(CupyRuntime, "asarray", watched)
    return found


def assert_the_cpus_model(model, X, y):
    reference = clone(model).set_params(device="cpu", engine="array").fit(X, y)
    assert gputrees.same_model(clone(model).set_params(device="cuda").fit(X, y), reference)


@pytest.mark.gpu
@pytest.mark.parametrize(("X", "categories"), TABLES.values(), ids=TABLES)
@pytest.mark.parametrize("model", [FOREST, BOOSTER], ids=["forest", "booster"])
def test_a_contiguous_table_is_sent_once_as_it_lies(uploads, model, X, categories):
    assert_the_cpus_model(clone(model).set_params(categorical_features=categories), X, Y)
    assert sum(np.shares_memory(array, X) for array in uploads) == 1
    assert all(array.flags.c_contiguous for array in uploads)
    assert sum(array.ndim == 2 and min(array.shape) > 1 for array in uploads) == 1


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (FOREST, NUMBERS[:, :2]),
        (gputrees.RandomForestClassifier(6, class_weight="balanced_subsample"), Y > 1),
        (gputrees.RandomForestClassifier(6, class_weight="balanced_subsample"), NUMBERS[:, :2] > 1),
    ],
    ids=["targets", "balanced bags", "label columns"],
)
def test_a_forests_targets_and_weights_cross_once_each_way(cupy, pretend, model, y):
    model = clone(model).set_params(max_depth=2, random_state=0)
    data = NUMBERS.astype(np.float32), y, np.abs(Y)
    on_device = list(map(cupy.asarray, data))
    with pretend.logging() as log:
        found = clone(model).fit(*on_device)
    assert gputrees.same_model(found, model.set_params(device="cpu", engine="array").fit(*data))
    copies = [each for each in log if each.kind == "copy" and each.n_bytes % N_ROWS == 0]
    routes = [each.name for each in copies]
    # The order of the rows in their strata goes up too.
    assert (routes.count("0 to host"), routes.count("host to 0")) == (2, 3)


@pytest.mark.gpu
def test_a_table_too_large_to_send_whole_goes_by_columns(uploads, monkeypatch):
    monkeypatch.setattr(bins, "_UPLOAD_SHARE", 2**40)
    assert_the_cpus_model(FOREST, NUMBERS, Y)
    assert {array.shape[1] for array in uploads if np.shares_memory(array, NUMBERS)} == {N_ROWS}


FRAME = pd.DataFrame(
    {
        "tiny": (1e-41 * NUMBERS[:, 0]).astype(np.float32),
        "wide": NUMBERS[:, 1],
        "empty": np.nan,
        "shop": [f"shop {level}" if level else None for level in LEVELS],
        "size": pd.Categorical(LEVELS % 3),
    }
)
DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(LEVELS, "D")


@pytest.mark.gpu
@pytest.mark.parametrize(
    "X",
    [FRAME, FRAME.assign(day=DAYS), np.asfortranarray(NUMBERS)],
    ids=["frame", "frame with dates", "column-major array"],
)
def test_columns_are_sent_as_they_lie_and_give_the_cpus_bits(uploads, monkeypatch, X):
    monkeypatch.setattr(blocks, "LEAST_UPLOADED_ROWS", N_ROWS)
    monkeypatch.setattr(prediction, "SMALL_BYTES", 0)
    y = Y + LEVELS % 7
    assert_the_cpus_model(BOOSTER, X, y)
    model = clone(BOOSTER).set_params(device="cpu", engine="array").fit(X, y)
    expected = model.predict(X)
    uploads.clear()
    found = model.set_params(device="cuda", engine="fused").predict(X)
    np.testing.assert_array_equal(found, expected)
    assert [array.shape for array in uploads] == [(N_ROWS,)] * X.shape[1]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("y", "weights"),
    [
        (LEVELS % 2, None),
        (LEVELS % 12, np.abs(Y)),
        (NUMBERS + LEVELS[:, None], np.abs(Y)),
        (np.tile(NUMBERS, 3) + LEVELS[:, None], None),
    ],
    ids=["2 classes", "12 classes", "5 targets", "15 targets"],
)
def test_statistics_of_levels_are_summed_on_the_device_to_the_same_bits(
    cupy, gpu_engine, monkeypatch, y, weights
):
    monkeypatch.setattr(blocks, "LEAST_UPLOADED_ROWS", N_ROWS)
    table, rows = read_training_table(FRAME), np.flatnonzero(NUMBERS[:, 2] < 1)
    statistics = LevelStatistics(
        y[rows], y[rows], None if weights is None else weights[rows], draw_folds(0, len(rows))
    )
    choice, summarize, places = FeatureChoice(statistics, rows, 5), LevelStatistics.summarize, set()
    expected = choice.features(table).statistics

    def watched(self, levels, n_levels):
        places.add(type(levels))
        return summarize(self, levels, n_levels)

    monkeypatch.setattr(LevelStatistics, "summarize", watched)
    with gpu_engine.scope():
        np.testing.assert_equal(choice.features(table, gpu_engine).statistics, expected)
    assert len(expected) > 1
    assert places == {cupy.ndarray}


@pytest.mark.gpu
def test_copies_and_partners_give_the_same_features_on_the_device(gpu_engine, monkeypatch):
    monkeypatch.setattr(blocks, "LEAST_UPLOADED_ROWS", N_ROWS)
    (X, y), rows = stores(1000, 20), np.tile(np.arange(1000), 3)
    table, y = read_training_table(X.iloc[rows]), y[rows, None]
    expected, folds = choose_features(table, None, y, lambda: (y, None), 0)
    with gpu_engine.scope():
        found = choose_features(table, None, y, lambda: (y, None), 0, gpu_engine)
    np.testing.assert_equal((found[0].statistics, found[1]), (expected.statistics, folds))
    np.testing.assert_array_equal(folds, folds[rows])
    assert expected.ordered


@pytest.mark.gpu
def test_a_large_upload_pins_no_host_memory(cupy, gpu_engine):
    pool, values = cupy.get_default_pinned_memory_pool(), np.arange(2**18)
    cupy.cuda.set_pinned_memory_allocator(lambda n_bytes: pytest.fail("Memory was pinned."))
    try:
        uploaded = gpu_engine.asarray(values)
        another = beside(uploaded, values)
    finally:
        cupy.cuda.set_pinned_memory_allocator(pool.malloc)
    np.testing.assert_array_equal([uploaded.get(), another.get()], [values, values])


@pytest.mark.parametrize("name", ["array", *OTHERS])
def test_every_engine_sets_aside_the_rows_of_lowest_lot_in_each_class(name):
    groups = np.r_[_rng.choice([0, 1, 3], 200, p=[0.8, 0.15, 0.05]), 4]
    with (engine := MAKERS[name]()).scope():
        is_held = hold_out(engine, 7, groups, 0.25)
    lots = row_lots(7, np.arange(len(groups)))
    assert not is_held[-1]
    for group in (groups == label for label in (0, 1, 3)):
        assert is_held[group].sum() == np.ceil(group.sum() / 4)
        assert lots[group & is_held].max() < lots[group & ~is_held].min()
