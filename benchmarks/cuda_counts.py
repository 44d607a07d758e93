"""What can be counted of the CUDA engine with no GPU: its launches, reads and resources.

Runs from a checkout, with the test dependencies and g++: it uses the tests' emulator.
"""

from benchmarks import markdown
from gputrees.engines.contract import BINS_ONLY, RANDOM
from gputrees.engines.cuda.programs import all_programs
from tests.engines.cuda.costs import frontier_costs, round_costs
from tests.engines.cuda.nvrtc import compile_program
from tests.engines.problems import Problem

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


def print_kernels() -> None:
    markdown.paragraph("## Kernels on sm_90")
    markdown.header(["kernel", "switches", "registers", "static shared bytes", "spilled bytes"])
    for program in all_programs():
        switches = " ".join(f"{name}={value}" for name, value in program.switches)
        for name, kernel in sorted(compile_program(program, 90).items()):
            resources = kernel.registers, kernel.shared_bytes, kernel.spill_bytes
            markdown.line([name, switches, *map(str, resources)])


if __name__ == "__main__":
    print("# CUDA engine: counts, not timings")
    print_frontiers()
    print_rounds()
    print_kernels()
