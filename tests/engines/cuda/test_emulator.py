"""The emulator catches faults that are planted in the real kernels."""

import re

import pytest

from gputrees.engines.cuda import CudaEngine
from tests.engines.cuda.emulator import QUICK, EmulatedRuntime, KernelError
from tests.engines.problems import BOOSTING, Problem, assert_same_growth

# Two warps, so that a block's barriers do more than a warp's own meetings.
OPTIONS = QUICK._replace(search_threads=64, tile_threads=64)
PROBLEM = Problem(n_features=4, max_depth=6)


def grow_with(pattern="^$", replacement="", preempt=False, problem=PROBLEM):
    edits = []

    def edit(source):
        edited, count = re.subn(pattern, replacement, source)
        edits.append(count)
        return edited

    try:
        assert_same_growth(CudaEngine(EmulatedRuntime(edit, preempt), OPTIONS), problem)
    finally:
        if pattern != "^$" and not any(edits):
            pytest.fail(f"The source has no {pattern}.")


def without(line):
    return rf"__sync\w+\(\);\s*// {line}"


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (without("Each warp's best is written"), "//"),
        (without("The tile is summed"), "//"),
        (without("The rows are seated"), "//"),
        (r"clear\(words, histogram\.n_words\(\)\);", ""),
        (r"note\.n_left = 0;", ""),
    ],
    ids=["block-barrier", "later-barrier", "warp-barrier", "unset-shared", "unset-global"],
)
def test_a_planted_fault_changes_the_result(pattern, replacement):
    # A missing barrier shows only in some orders of the warps, so many nodes must be large.
    with pytest.raises((AssertionError, KernelError)):
        grow_with(pattern, replacement, problem=PROBLEM._replace(n_rows=2000))


def test_an_overrun_is_an_illegal_address():
    with pytest.raises(KernelError, match="split_tiles: illegal address"):
        grow_with(r"lesser\(own_first \+ run \* WARP, tile\.size - 1\)", "own_first + run * WARP")


@pytest.mark.parametrize(
    "problem",
    [PROBLEM, Problem(n_classes=3, max_bins=2, max_depth=7), BOOSTING._replace(n_features=10)],
    ids=["two-classes", "classes-and-sorts", "boosting"],
)
def test_the_kernels_are_right_when_a_thread_can_lose_its_turn_at_any_store(problem):
    grow_with(preempt=True, problem=problem)


def test_a_lost_atomic_changes_the_result():
    with pytest.raises((AssertionError, KernelError)):
        grow_with(r"atomicAdd\((words \+ .*?\)),\s+(.*)\);", r"*(\1) += \2;", preempt=True)
