"""What can be counted of the CUDA engine with no GPU: instructions, memory, launches and reads.

Runs from a checkout, with the test dependencies and g++.
"""

import json
from argparse import ArgumentParser
from collections import Counter
from pathlib import Path

import numpy as np
from sklearn.base import clone

from benchmarks import datasets, markdown
from benchmarks.ptx import Launch, works
from gputrees.engines.contract import BINS_ONLY, RANDOM
from gputrees.engines.cuda.layout import WARP
from tests.engines.cuda.costs import frontier_costs, round_costs
from tests.engines.cuda.nvrtc import compile_program
from tests.engines.problems import Problem

COUNTS = {
    "instructions": "instructions",
    "fp64": "FP64",
    "sectors": "sectors",
    "shared_atomics": "shared atomics",
    "conflicts": "their conflicts",
    "global_atomics": "global atomics",
}
COSTS = {"launches": "launches", "reads": "host reads", "allocations": "allocations"}
FOREST = Problem(n_rows=2000, n_features=28, max_features=5)
FRONTIERS = {
    "forest": FOREST,
    "extra trees": FOREST._replace(search=RANDOM),
    "boosting": FOREST._replace(search=BINS_ONLY, boosting=True, max_features=28, max_depth=8),
}
ROUNDS = {
    "squared error": {"n_classes": 0},
    "log loss, 2 classes": {"n_classes": 2},
    "log loss, 7 classes": {"n_classes": 7},
    "log loss, subsample=0.5": {"subsample": 0.5},
    "log loss, a category column": {"categorical_features": [3]},
    "log loss, early stopping": {"n_iter_no_change": 100},
    "absolute error": {"n_classes": 0, "loss": "absolute_error"},
}


def summary(launches: list[Launch], n_units: float) -> dict[str, float]:
    """The counts for each of `n_units`, the most registers, and the longest block."""
    totals = sum((launch.counts for launch in launches), Counter())
    kernels = {(launch.program, launch.kernel) for launch in launches}
    return {name: round(totals[name] / n_units, 2) for name in COUNTS} | {
        "registers": max(compile_program(program, 90)[name].registers for program, name in kernels),
        "longest_block": max(launch.longest_block for launch in launches),
    }


def print_kernels(launches: list[Launch], n_units: float) -> None:
    names = dict.fromkeys(launch.kernel for launch in launches)
    rows = {name: [launch for launch in launches if launch.kernel == name] for name in names}
    markdown.header(["kernel", *COUNTS.values(), "registers", "longest block"])
    for name, some in (rows | {"all": launches}).items():
        markdown.line([name, *(f"{count:,g}" for count in summary(some, n_units).values())])


def count_works() -> dict[str, dict[str, float]]:
    summaries = {}
    for name, work in works.WORKS.items():
        markdown.paragraph(f"## {name}: for each of {work.n_rows:,} rows")
        launches = work.launches()
        print_kernels(launches, work.n_rows)
        summaries[name] = summary(launches, work.n_rows)
    return summaries


def print_walk() -> None:
    n_trees, n_rows = 100, 2**15
    markdown.paragraph(f"## A prediction by {n_trees} trees of depth 8: for each warp and tree")
    X, y = datasets.binary(n_rows, np.random.default_rng(0))
    model = clone(works.BOOSTER).set_params(n_estimators=n_trees, device="cpu").fit(X, y)
    print_kernels(works.counted_prediction(model, X), n_trees * n_rows / WARP)


def print_widths() -> None:
    markdown.paragraph("## The longest block that searches in a boosting round")
    markdown.header(["columns", "longest block"])
    for n_columns in (28, 250, 2000):
        markdown.line([f"{n_columns:,}", f"{works.longest_search(n_columns):,}"])


def print_frontiers() -> None:
    markdown.paragraph("## The most for any frontier below the roots")
    markdown.header(["model", "trees", "nodes", *COSTS.values()])
    for name, problem in FRONTIERS.items():
        for n_trees in (1, 8):
            sizes, costs = zip(*frontier_costs(problem._replace(n_trees=n_trees))[1:], strict=True)
            most = (max(counts[cost] for counts in costs) for cost in COSTS)
            markdown.line(map(str, [name, n_trees, max(sizes), *most]))


def print_rounds() -> None:
    markdown.paragraph("## A boosting round at depth 8")
    markdown.paragraph("Array operations are calls into CuPy from outside the engine's kernels.")
    markdown.header(["fit", *COSTS.values(), "array operations"])
    for name, parameters in ROUNDS.items():
        costs = round_costs(max_depth=8, **parameters)
        markdown.line([name, *(f"{costs[cost]:g}" for cost in (*COSTS, "operations"))])


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.cuda_counts", description=__doc__)
    parser.add_argument("--json", type=Path, help="write the totals of each fit to this file")
    arguments = parser.parse_args()
    print("# CUDA engine: counts, not timings")
    summaries = count_works()
    if arguments.json:
        arguments.json.write_text(json.dumps(summaries, indent=2) + "\n")
    print_walk()
    print_widths()
    print_frontiers()
    print_rounds()


if __name__ == "__main__":
    main()
