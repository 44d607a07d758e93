"""The float32 screen never turns away a split that could win or tie, however the sums cancel."""

from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.ptx import PtxRuntime
from gputrees.engines.array import ArrayEngine, gains
from gputrees.engines.contract import BINNED, EXACT, L2
from gputrees.engines.cuda import programs
from gputrees.engines.cuda.programs import Variant
from tests.engines.problems import BOOSTING, Problem, grown, prepare

N_CASES = 2**15
# A lane group of four owns one split, and asks whether it passes once `bars` has been reached.
KERNEL = """
extern "C" __global__ void screen(const int64* lefts, const int64* alls, const double* l2s,
                                  const double* bars, int n_channels, bool* passes) {
  const int64 split = thread_in_grid() / 4;
  lefts += split * (1 + n_channels);
  alls += split * (1 + n_channels);
  Screen screen(alls[0], l2s[split], n_channels);
  screen.raise(LaneGroup{4}, bars[split]);
  passes[split] = screen.passes(lefts[0], [&](auto take) {
    for (int channel = 1; channel <= n_channels; ++channel) take(lefts[channel], alls[channel]);
  });
}
"""


def whole(rng, most_bits, shape=N_CASES):
    """Whole numbers of every length."""
    return np.floor(2.0 ** rng.uniform(0, most_bits, shape))


def hard_splits(variant, n_channels):
    """Sides of any weights, whose means differ by any share of themselves down to none."""
    rng, bits = np.random.default_rng(0), 51 if variant.wide_weights else 30
    left, right, shape = whole(rng, bits), whole(rng, bits), (n_channels, N_CASES)
    l2 = whole(rng, 200) * 2.0 ** rng.choice([0, -60, -300, -1100], N_CASES) * variant.is_boosting
    alls = whole(rng, bits, shape) * rng.choice([-1, 0, 1], shape, p=[0.45, 0.1, 0.45])
    lefts = np.rint(alls * ((left + l2) / (left + right + 2 * l2)))
    lefts += (whole(rng, bits, shape) - 1) * rng.choice([-1, 1], shape) // whole(rng, bits)
    sides = gains.Side(left, lefts), gains.Side(right, alls - lefts)
    exact = gains.squares(*sides, l2, whole(rng, bits) if variant.has_l1 else None)
    return np.vstack([left, lefts]), np.vstack([left + right, alls]), l2, exact


def screened(variant, n_channels, bar_over_gain=1.0, edit=str):
    """Which splits pass, as NVRTC's PTX computes it with float32 subnormals flushed."""
    pytest.importorskip("cupy")
    lefts, alls, l2, exact = hard_splits(variant, n_channels)
    source = edit(programs.searches(variant, 0, False).small._replace(file="screen.cuh").source())
    passes = np.zeros(N_CASES, bool)
    sums = [np.ascontiguousarray(each.T, np.int64) for each in (lefts, alls)]
    arguments = [*sums, l2, exact * bar_over_gain, np.int32(n_channels), passes]
    program = SimpleNamespace(source=lambda: source + KERNEL)
    PtxRuntime().run(program, "screen", (N_CASES // 64, 256, 0), arguments)
    return passes


NARROW = Variant(wide_weights=False, wide_totals=False)
each_variant = pytest.mark.parametrize(
    "variant", [NARROW, Variant(), Variant(is_boosting=True)], ids=["narrow", "wide", "l2"]
)


@each_variant
@pytest.mark.parametrize("n_channels", [1, 3, 100])
def test_a_split_that_ties_with_the_best_passes(variant, n_channels):
    assert screened(variant, n_channels).all()


def test_a_split_whose_gain_under_l1_ties_with_the_best_passes():
    assert screened(Variant(is_boosting=True, has_l1=True), 1).all()


@each_variant
def test_many_splits_just_under_the_best_are_turned_away(variant):
    assert screened(variant, 1, bar_over_gain=1.01).mean() < 0.85


@pytest.mark.parametrize(
    ("part", "without"),
    [
        ("+ magnitude(to_float(all)) * SLACK", ""),
        ("1.0f - SLACK - share", "1.0f - share"),
        ("lesser((float)gain, 0x1p127f)", "(float)gain"),
        ("lesser((float)l2, 0x1p100f)", "(float)l2"),
    ],
    ids=["cancelling-sums", "cancelling-weights", "overflowing-gain", "overflowing-l2"],
)
def test_the_cases_need_each_part_of_the_bound(part, without):
    passes = screened(Variant(is_boosting=True), 1, edit=lambda text: text.replace(part, without))
    assert not passes.all()


@pytest.mark.parametrize("search", [BINNED, EXACT])
@pytest.mark.parametrize("mean_bits", [20, 38])
def test_targets_that_differ_only_in_their_last_bits_grow_the_same_trees(
    make_engine, search, mean_bits
):
    ready = prepare(Problem(search, n_classes=0))
    sums = ready.targets.sums
    sums[:, :, 1] = np.rint(sums[:, :, 1] / np.abs(sums[:, :, 1]).max() * 3) + 2**mean_bits
    np.testing.assert_equal(grown(make_engine(), ready), grown(ArrayEngine(), ready))


@pytest.mark.parametrize("l2", [0.0, 2.0**-140, 2.0**70, 2.0**200])
def test_hessians_of_every_size_grow_the_same_round_under_any_l2(make_engine, l2):
    ready = prepare(BOOSTING)
    sums = ready.targets.sums
    sums[:, :, 0] = whole(np.random.default_rng(0), 42, sums.shape[:2]) * (sums[:, :, 0] > 0)
    ready.limits[:, L2] = l2
    np.testing.assert_equal(grown(make_engine(), ready), grown(ArrayEngine(), ready))
