"""Padded rows, labels in the draws and each shape of a fill all give the array engine's bits."""

import numpy as np
import pytest

from gputrees.binning.bins import Binning, encode
from gputrees.engines.array import ArrayEngine
from gputrees.engines.contract import EXACT
from gputrees.engines.cuda import CudaEngine
from gputrees.engines.cuda.layout import LABEL_SHIFT
from tests.engines.choice import MAKERS
from tests.engines.cuda.emulator import QUICK, EmulatedRuntime, emulated_engine
from tests.engines.problems import (
    BOOSTING,
    TARGETS,
    Problem,
    assert_same_growth,
    cases,
    grown,
    prepare,
)

A100_SHARED_BYTES, T4_SHARED_BYTES = 163 * 1024, 64 * 1024


@pytest.mark.parametrize(
    ("n_features", "row_bytes"), [(1, 1), (3, 4), (5, 8), (16, 16), (28, 32), (33, 64), (96, 96)]
)
def test_only_the_cuda_engine_pads_the_bins_of_a_row(n_features, row_bytes):
    columns = Problem(n_rows=50, n_features=n_features).columns(np.random.default_rng(0))
    padded, plain = (
        encode(engine, columns, Binning(255, False)).bins_by_row
        for engine in (emulated_engine(), MAKERS["cpu"]())
    )
    assert plain.shape == (50, n_features)
    np.testing.assert_array_equal(padded, np.pad(plain, ((0, 0), (0, row_bytes - n_features))))


def carries_labels(ready, **options):
    """Grow the same trees as the array engine, and tell whether the draws carried their labels."""
    engine = emulated_engine(**options)
    for found, wanted in zip(grown(engine, ready), grown(ArrayEngine(), ready), strict=True):
        np.testing.assert_array_equal(found, wanted)
    return "drop_labels" in engine.runtime.launches


SHALLOW = Problem(max_depth=4)


@cases("problem", {"two-classes": SHALLOW, "entropy": TARGETS["entropy"]._replace(max_depth=4)})
def test_draws_carry_the_labels_of_unweighted_classes(problem):
    assert carries_labels(prepare(problem))


def test_array_code_sees_no_labels_in_the_draws_of_the_nodes_that_it_searches():
    assert carries_labels(prepare(SHALLOW._replace(search=EXACT)), sorted_rows=100)


@pytest.mark.parametrize(
    ("times", "has_room"), [(2**LABEL_SHIFT - 1, True), (2**LABEL_SHIFT, False)]
)
def test_a_row_that_is_drawn_too_often_leaves_no_room_for_labels(times, has_room):
    ready = prepare(SHALLOW)
    ready.draws[-1] = times << 32 | ready.draws[-1] % 2**32
    assert carries_labels(ready) == has_room


@pytest.mark.parametrize("sums", [(2, 0), (1, 5)], ids=["weight", "target"])
def test_no_draw_carries_a_label_if_one_label_does_not_tell_its_rows_sums(sums):
    ready = prepare(SHALLOW)
    row = ready.draws[-1] % 2**32
    ready.targets.sums[0, row], ready.targets.labels[row] = sums, 0
    assert not carries_labels(ready)


@pytest.mark.parametrize("most_tile_rows", [64, 8192], ids=["wide-runs", "narrow-runs"])
@pytest.mark.parametrize("n_features", [1, 2, 3, 7, 9, 16, 17, 30, 37])
def test_a_round_fills_any_number_of_columns(n_features, most_tile_rows):
    options = QUICK._replace(least_tile_rows=64, most_tile_rows=most_tile_rows, fill_threads=512)
    engine = CudaEngine(EmulatedRuntime(shared_bytes=A100_SHARED_BYTES), options)
    problem = BOOSTING._replace(n_features=n_features, max_features=n_features, min_rows_leaf=2)
    assert_same_growth(engine, problem._replace(n_trees=1, n_rows=900, max_depth=2, max_bins=40))


@pytest.mark.parametrize(
    ("shared_bytes", "problem"),
    [(A100_SHARED_BYTES, BOOSTING._replace(min_rows_leaf=2)), (T4_SHARED_BYTES, Problem())],
    ids=["a-round-on-an-a100", "two-classes-on-a-t4"],
)
def test_a_fill_of_32_columns_may_take_all_of_a_cards_shared_memory(shared_bytes, problem):
    engine = CudaEngine(EmulatedRuntime(shared_bytes=shared_bytes), QUICK)
    table, targets, rule, batch = prepare(problem._replace(n_features=4)).on(engine)
    growth = engine.start(table, targets, rule, batch)
    growth.best_splits(batch.roots, 0)
    assert engine.runtime.launches["fill_histograms"] == 1
    assert growth.sizing.fill_pitch == 32
    assert growth.sizing.fill_bytes > engine.launcher.max_shared_bytes
