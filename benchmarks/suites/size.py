"""gputrees alone as the job grows: more rows, more trees, more workers."""

from collections.abc import Iterator
from typing import Any

from benchmarks.cases import Result
from benchmarks.markdown import megabytes, paragraph, summary, table
from benchmarks.ratios import NOT_MEASURED, median_ratio, quotient
from benchmarks.runner import Runner

KINDS = {"binary": "classifier", "regression-28": "regressor"}
MEMORY = ("dataset", "rows", "trees", "fit_seconds", "model_bytes", "working_bytes")


def working_memory(
    runner: Runner, dataset: str, rows: int, times: int = 1, **fields: Any
) -> Result:
    """Run a fit, and add its peak memory beyond X and the model to the result."""
    case = runner.case("gputrees", dataset, rows, trees=20, probe="fit only", repeats=1, **fields)
    result = runner.run(case._replace(trees=times * case.trees))
    if result.get("peak_bytes") is not None:
        result["working_bytes"] = result["peak_bytes"] - result["model_bytes"]
    return result


def scaling(runner: Runner) -> None:
    if not runner.wants("gputrees"):
        return
    paragraph(
        "Forests on 28 float32 columns. The two sizes take `--repeats` turns, with one fit in each."
    )
    rows, turns = [], [200_000, 2_000_000] * runner.options.repeats
    for name in runner.sets(list(KINDS)):
        fits = table(MEMORY, (working_memory(runner, name, size) for size in turns))
        small, large = ([fit.get("fit_seconds") for fit in fits[at::2]] for at in (0, 1))
        rows.append((f"{KINDS[name]}: fit time on ten times the rows", median_ratio(large, small)))
    # A fit's own memory may grow with its trees, so each size also runs without the score.
    by_trees = table(
        [*MEMORY, "out_of_bag"],
        (
            working_memory(runner, "binary", 200_000, times, out_of_bag=is_on)
            for times in (1, 5)
            for is_on in (False, True)
        ),
    )
    costs = [
        f"{megabytes(on['working_bytes'] - off['working_bytes'])} at {on['trees']} trees"
        for off, on in zip(by_trees[::2], by_trees[1::2], strict=True)
        if "working_bytes" in on and "working_bytes" in off
    ]
    summary(*rows, ("peak added by out-of-bag scoring", "; ".join(costs) or NOT_MEASURED))


def dask(runner: Runner) -> None:
    if not runner.wants("gputrees"):
        return
    paragraph("A forest on a local cluster of one-thread processes, sized to a minute on one.")

    def fits() -> Iterator[Result]:
        case = runner.case("gputrees", "binary", trees=0, probe="cluster", threads=1)
        alone = runner.run(case)
        yield alone
        yield runner.run(case._replace(workers=2, trees=alone["trees"]))

    one, two = table(["workers", "rows", "trees", "fit_seconds"], fits())
    speed_up = quotient(one.get("fit_seconds"), two.get("fit_seconds"), "{:.2f}× as fast")
    summary(("two workers against one", speed_up))


def wide(runner: Runner) -> None:
    paragraph(f"Trees of depth 3 on a memory-mapped uint8 table. 2³¹ is {2**31:,}.")
    case = runner.case("gputrees", "wide", trees=2, probe="wide")
    table(["rows", "cells", "trees", "fit_seconds", "score"], map(runner.run, [case]))
