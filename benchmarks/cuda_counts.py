"""Counts what the CUDA kernels execute, with no GPU. For the host's share, see `host_counts`.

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
from gputrees.engines.cuda.layout import WARP
from tests.engines.cuda.nvrtc import compile_program

COUNTS = {
    "instructions": "instructions",
    "fp64": "FP64",
    "sectors": "sectors",
    "shared_atomics": "shared atomics",
    "conflicts": "their conflicts",
    "global_atomics": "global atomics",
}


def summary(launches: list[Launch], n_units: float) -> dict[str, float]:
    """Return the counts for each of `n_units`, the most registers, and the longest block."""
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


def print_row_limit() -> None:
    work = works.WORKS["boosting round"]
    markdown.paragraph(f"## boosting round, min_samples_leaf=20: for each of {work.n_rows:,} rows")
    limited = work._replace(model=clone(work.model).set_params(min_samples_leaf=20))
    print_kernels(limited.launches(), work.n_rows)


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


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.cuda_counts", description=__doc__)
    parser.add_argument("--json", type=Path, help="write the totals of each fit to this file")
    arguments = parser.parse_args()
    print("# CUDA engine: counts, not timings")
    summaries = count_works()
    if arguments.json:
        arguments.json.write_text(json.dumps(summaries, indent=2) + "\n")
    print_row_limit()
    print_walk()
    print_widths()


if __name__ == "__main__":
    main()
