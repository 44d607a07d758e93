"""The PTX counter counts what a known kernel does, and runs the real ones to the same bits."""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.base import clone

from benchmarks import datasets
from benchmarks.ptx import PtxRuntime, tools, works
from benchmarks.ptx.assembly import assemble
from gputrees.engines.contract import RANDOM
from gputrees.engines.cuda import CudaEngine
from tests.engines.cuda.emulator import QUICK, KernelError
from tests.engines.problems import Problem, assert_same_growth

pytest.importorskip("cupy")

# Even lanes divide a number. All lanes then count themselves in one of four shared words.
HALVING = """
.visible .entry halve(.param .u64 halve_param_0)
{
    .shared .align 4 .b8 words[16];
    ld.param.u64 %rd1, [halve_param_0];
    mov.u32 %r1, %tid.x;
    and.b32 %r2, %r1, 1;
    setp.ne.s32 %p1, %r2, 0;
    @%p1 bra $joined;
    mul.wide.u32 %rd2, %r1, 8;
    add.s64 %rd3, %rd1, %rd2;
    ld.global.f64 %fd1, [%rd3];
    div.rn.f64 %fd2, %fd1, 0d4000000000000000;
    st.global.f64 [%rd3], %fd2;
$joined:
    and.b32 %r3, %r1, 12;
    atom.shared.add.u32 %r4, [%r3], 1;
    ret;
}
"""


def run_ptx(monkeypatch, ptx, numbers):
    monkeypatch.setattr(tools, "ptx_of", str)
    runtime = PtxRuntime()
    runtime.run(SimpleNamespace(source=lambda: ptx), "halve", (1, 64, 0), [numbers])
    return runtime.log[0]


def test_a_known_kernel_is_run_and_counted_rightly(monkeypatch):
    memory = np.ones(68)
    numbers = memory[-memory.ctypes.data % 32 // 8 :][:64]  # They start on a sector.
    launch = run_ptx(monkeypatch, HALVING, numbers)
    assert numbers.tolist() == [0.5, 1.0] * 32
    by_all_lanes, by_even_lanes = 0.5 + 3 + 3, 1 + 2 + 1 + 15 + 1
    assert +launch.counts == {
        "instructions": 2 * (by_all_lanes + by_even_lanes),
        "lanes": 64 * by_all_lanes + 32 * by_even_lanes,
        "fp64": 2 * 8,
        "sectors": 2 * (8 + 8),
        "shared_atomics": 2,
        "conflicts": 2 * 7,
    }
    assert launch.longest_block == 2 * 13


@pytest.mark.parametrize(
    ("address", "fault"), [("[%r3+2]", "misaligned address"), ("[%r3+4]", "illegal address")]
)
def test_an_address_that_a_card_refuses_is_refused(monkeypatch, address, fault):
    with pytest.raises(KernelError, match=fault):
        run_ptx(monkeypatch, HALVING.replace("[%r3]", address), np.ones(64))


def test_a_counted_tree_has_the_array_engines_bits():
    launches = works.WORKS["classification tree"]._replace(n_rows=1500).launches()
    assert {"search_small", "search_large"} <= {launch.kernel for launch in launches}


@pytest.mark.parametrize(
    "problem",
    [Problem(n_classes=5, is_weighted=True, max_bins=2), Problem(RANDOM, n_classes=0, n_outputs=2)],
    ids=["classes-and-sorts", "drawn-thresholds"],
)
def test_the_ptx_grows_the_same_trees_on_every_kind_of_column(problem):
    assert_same_growth(CudaEngine(PtxRuntime(), QUICK), problem)


def test_no_block_of_a_boosting_search_grows_with_the_columns():
    assert works.longest_search(280) < 1.2 * works.longest_search(28)


def test_a_counted_booster_fits_and_predicts_with_the_array_engines_bits():
    X, y = datasets.binary(1500, np.random.default_rng(0))
    model = clone(works.BOOSTER).set_params(n_estimators=4, max_depth=3)
    assert works.counted_fit(model, X, y, works.SMALLER_CARD)
    assert works.counted_prediction(model.fit(X, y), X)


def test_a_counted_model_with_other_bits_is_refused(monkeypatch):
    ptx_of = tools.ptx_of
    monkeypatch.setattr(
        tools, "ptx_of", lambda source: ptx_of(source).replace("cvt.rni.f64.f64", "abs.f64")
    )
    monkeypatch.setattr("benchmarks.ptx.runtime.assemble", assemble.__wrapped__)
    with pytest.raises(AssertionError, match="differently"):
        works.WORKS["boosting round"]._replace(n_rows=300).launches()
