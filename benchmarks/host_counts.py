"""What the host does to drive a GPU: `ci/pretend-gpu -m benchmarks.host_counts`."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks import host_time, markdown
from gputrees import GradientBoostingClassifier, GradientBoostingRegressor
from gputrees.engines.contract import BINS_ONLY, RANDOM
from tests.engines.cuda.requests import frontier_requests, round_requests
from tests.engines.problems import Problem

COUNTS = {
    "calls": "Python calls",
    "graphs": "graphs",
    "launches": "kernels",
    "operations": "CuPy operations",
    "reads": "host reads",
    "allocations": "allocations",
}
FOREST = Problem(n_rows=2000, n_features=28, max_features=5)
FRONTIERS = {
    "forest": FOREST,
    "extra trees": FOREST._replace(search=RANDOM),
    "boosting": FOREST._replace(search=BINS_ONLY, boosting=True, max_features=28, max_depth=8),
}
ROUNDS = {
    "squared error": (GradientBoostingRegressor(), 9),
    "log loss, 2 classes": (GradientBoostingClassifier(), 2),
    "log loss, 7 classes": (GradientBoostingClassifier(), 7),
    "log loss, subsample=0.5": (GradientBoostingClassifier(subsample=0.5), 2),
    "log loss, a category column": (GradientBoostingClassifier(categorical_features=[3]), 2),
    "log loss, early stopping": (GradientBoostingClassifier(n_iter_no_change=100), 2),
    "absolute error": (GradientBoostingRegressor(loss="absolute_error"), 9),
    "log loss, 31 leaves at any depth": (GradientBoostingClassifier(max_leaf_nodes=31), 2),
}


def print_frontiers() -> None:
    markdown.paragraph("## The most for any frontier below the roots")
    markdown.header(["model", "trees", "nodes", *COUNTS.values()])
    for name, problem in FRONTIERS.items():
        frontier_requests(problem)  # This compiles.
        for n_trees in (1, 8):
            _, *others = frontier_requests(problem._replace(n_trees=n_trees))
            most = (max(counts[kind] for _, counts in others) for kind in COUNTS)
            markdown.line(map(str, [name, n_trees, max(size for size, _ in others), *most]))


def print_rounds() -> None:
    markdown.paragraph("## Each further boosting round, at depth 8 unless it says otherwise")
    markdown.header(["fit", *COUNTS.values()])
    for name, (model, n_classes) in ROUNDS.items():
        depth = None if model.max_leaf_nodes else 8
        counts = round_requests(model.set_params(max_depth=depth), n_classes)
        markdown.line([name, *(f"{counts[kind]:,.0f}" for kind in COUNTS)])


if __name__ == "__main__":
    print("# The host's share of a GPU job")
    # The clock adds Python calls of its own, so it runs in another process than the counts.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        print_frontiers()
        print_rounds()
        pool.submit(host_time.main).result()
