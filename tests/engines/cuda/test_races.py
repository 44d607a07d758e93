"""No kernel has a race, by the shadow memory of the PTX interpreter.

Each work drives the engine's own launch code, and must give the array engine's bits.
"""

import re
from collections import defaultdict
from copy import copy
from functools import cache, partial
from importlib.resources import files

import numpy as np
import pytest

import gputrees
from benchmarks.ptx.races import RaceCheckingRuntime, RaceError
from benchmarks.ptx.runtime import H100
from gputrees.engines.contract import (
    ENTROPY,
    ERRORS,
    EXACT,
    POISSON,
    RANDOM,
    SHARES,
    SQUARES,
    VOTES,
)
from gputrees.engines.cuda import CudaEngine, Options
from gputrees.engines.cuda.signatures import kernels_in
from tests.engines import operations
from tests.engines.choice import fit_on, using
from tests.engines.problems import BOOSTING, TARGETS, Problem, assert_same_growth, cases
from tests.engines.test_shards import Threads, fit_on_shards

pytest.importorskip("cupy")

# With few processors, blocks loop over their work. With small blocks and tiles, small data give
# several blocks of several warps, and several tiles to a node.
CARD = H100._replace(n_processors=3)
OPTIONS = Options(
    **{name: 64 for name in Options._fields if name.endswith("threads")},
    least_tile_rows=200,
    most_tile_rows=200,
    blocks_per_processor=1,
    most_chunks=2,
    few_rows=0,
)


def table(n_rows, dtype):
    """Four number columns and a category column, and a target that depends on both kinds."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(n_rows, 4)), rng.integers(0, 9, n_rows)]).astype(dtype)
    return X, X[:, 0] + np.sin(X[:, 4]) + rng.normal(size=n_rows)


COMMON = {"categorical_features": [4], "random_state": 0}


def assert_same_fit(engine, model, X, y):
    fitted = fit_on(engine, model, X, y)
    assert gputrees.same_model(fitted, fit_on("array", model, X, y))
    return fitted


def assert_same_answer(engine, ask):
    with using(engine):
        found = ask()
    with using("array"):
        np.testing.assert_array_equal(found, ask())


def boost(engine):
    X, y = table(1200, np.float32)
    model = gputrees.GradientBoostingClassifier(2, max_depth=3, n_iter_no_change=2, **COMMON)
    model = assert_same_fit(engine, model, X, np.digitize(y, [-1, 1]))
    assert_same_answer(engine, lambda: model.predict_proba(X[:200]))


def boost_best_first(engine):
    """With 20 leaves, a tree's candidates take two warps."""
    X, y = table(400, np.float32)
    model = gputrees.GradientBoostingClassifier(
        1, max_leaf_nodes=20, max_depth=7, max_bins=8, min_samples_leaf=1, **COMMON
    )
    assert_same_fit(engine, model, X, np.digitize(y, [-1, 1]))


def boost_on_shards(engine):
    """With a tree for each of many classes, a frontier needs several blocks of `plan_shard`."""
    X, y = table(200, np.float32)
    y = np.argsort(np.argsort(y)) // 5
    model = gputrees.GradientBoostingClassifier(
        1, max_depth=3, max_bins=8, min_samples_leaf=2, **COMMON
    )
    fitted = fit_on_shards(partial(copy, engine), Threads(2), model, X, y)
    assert gputrees.same_model(fitted, fit_on("array", model, X, y))


def explain_a_forest(engine):
    X, y = table(600, np.float64)
    model = gputrees.RandomForestRegressor(2, max_depth=4, **COMMON)
    model = assert_same_fit(engine, model, X, y)
    assert_same_answer(engine, lambda: model.predict(X))
    assert_same_answer(engine, lambda: model.shap_values(X[:100]))
    assert_same_answer(engine, lambda: gputrees.oob_permutation_importance(model, X, y).importances)


def fit_a_rare_class(engine):
    """The first rows of a node all have one class, and several of its tiles have the other."""
    X, y = table(1200, np.float32)
    is_rare = (y > 2) & (np.arange(len(y)) > 200)
    model = assert_same_fit(engine, gputrees.RandomForestClassifier(2, random_state=0), X, is_rare)
    assert_same_answer(engine, lambda: model.predict_proba(X))


def grow(problem):
    return partial(assert_same_growth, problem=problem)


def walk(mode):
    return partial(operations.assert_same_leaf_totals, mode=mode, skips=True)


WIDE_ROUND = BOOSTING._replace(n_features=28, max_features=28, min_rows_leaf=5, n_trees=1)
# Each work is a function that takes an engine, and the changes to OPTIONS for that engine.
WORKS = {
    "two-classes": (grow(Problem()), {}),
    "two-classes-sorted": (grow(Problem(EXACT)), {"sorted_rows": 100}),
    # Some kernels give a thread a whole root, so only many trees take several blocks.
    "many-trees-in-array-code": (
        grow(Problem(EXACT, n_rows=100, n_trees=140, max_depth=1)),
        {"sorted_rows": 0},
    ),
    "rare-class": (fit_a_rare_class, {}),
    "weighted-classes": (grow(TARGETS["weighted-classes"]), {"warp_shared_bytes": 1000}),
    "weighted-classes-sorted": (grow(TARGETS["weighted-classes"]._replace(search=EXACT)), {}),
    "entropy-spilled": (
        grow(TARGETS["entropy"]._replace(min_rows_leaf=2)),
        {"search_shared_bytes": 1000},
    ),
    "errors-extra-trees": (grow(TARGETS["errors"]._replace(search=RANDOM)), {}),
    "regression-extra-trees": (grow(TARGETS["regression"]._replace(search=RANDOM)), {}),
    "three-targets": (grow(TARGETS["three-targets"]._replace(max_bins=4)), {}),
    "poisson-with-signs": (grow(TARGETS["poisson"]._replace(has_signs=True)), {}),
    "round": (grow(BOOSTING), {}),
    "round-of-plain-columns": (grow(WIDE_ROUND), {}),
    "round-unpadded": (
        grow(BOOSTING._replace(l1=0.5, has_signs=True, min_rows_leaf=2)),
        {"padded_nodes": 0},
    ),
    "round-sorted": (grow(BOOSTING._replace(search=EXACT, max_depth=6, min_rows_leaf=2)), {}),
    "booster-with-categories": (boost, {}),
    "booster-best-first": (boost_best_first, {}),
    "booster-on-shards": (boost_on_shards, {}),
    "explained-forest": (explain_a_forest, {}),
    "level-sums-in-global-memory": (
        partial(operations.assert_same_level_sums, problem=TARGETS["three-targets"]),
        {"search_shared_bytes": 0},
    ),
    "all-trees-at-once": (walk(VOTES), {"few_rows": 1000}),
    "totals-in-global-memory": (walk(SHARES), {"traversal_shared_bytes": 0}),
}


@cache
def contested_in(name, edit=str):
    """Run a work, and return the programs and kernels in which several blocks wrote."""
    work, options = WORKS[name]
    runtime = RaceCheckingRuntime(CARD, edit)
    work(CudaEngine(runtime, OPTIONS._replace(**options)))
    return runtime.contested


def all_contested():
    return set().union(*map(contested_in, WORKS))


def kernel_files():
    folder = files("gputrees.engines.cuda") / "kernels"
    return {path.name: path.read_text(encoding="utf-8") for path in folder.iterdir()}


@pytest.mark.parametrize("name", WORKS)
def test_a_work_has_no_race(name):
    assert contested_in(name)


def test_every_kernel_is_checked_with_several_blocks_that_write():
    declared = {(file, name) for file, text in kernel_files().items() for name in kernels_in(text)}
    checked = {(program.file, name) for program, name in all_contested()}
    assert checked == declared, "A new kernel needs a work in WORKS."


def test_every_switch_is_checked_both_off_and_on():
    values = defaultdict(set)
    for program, _ in all_contested():
        for switch, value in program.switches:
            values[switch].add(value)
    assert values["CRITERION"] == {SQUARES, ENTROPY, ERRORS, POISSON}
    assert [switch for switch, seen in values.items() if len(seen) < 2] == []


def plain_sum(address):
    """A pattern for the atomic addition at this address, and a plain addition to put there."""
    return rf"atomic_?[aA]dd\(({re.escape(address)}[^,;]*),([^;]*)\);", r"*(\1) += \2;"


def barrier(comment, replacement):
    """A pattern for the barrier that has this comment, and what to put there."""
    return rf"__sync\w+\(\);(?=\s*// {comment})", replacement


# For each fault: the change to the source, and the kernel and the race that must be reported.
FAULTS = {
    "plain-root-weight": (plain_sum("root + WEIGHT"), "total_roots", "blocks in global"),
    "plain-left-count": (plain_sum("&note.n_left"), "split_tiles", "blocks in global"),
    "plain-histogram": (plain_sum("sums + field.number"), "fill_histograms", "blocks in global"),
    "no-block-barrier": (
        barrier("The tile is summed", "__syncwarp();"),
        "fill_histograms",
        "warps in shared",
    ),
    "no-warp-barrier": (barrier("The rows are seated", ""), "search_small", "lanes in shared"),
}


@cases("fault", FAULTS)
def test_a_fault_that_is_planted_in_a_real_kernel_is_found(fault):
    (pattern, replacement), kernel, race = fault
    assert any(re.search(pattern, text) for text in kernel_files().values()), "The line is gone."
    with pytest.raises(RaceError, match=f"{kernel} has a race between {race} memory"):
        contested_in("two-classes", partial(re.sub, pattern, replacement))
