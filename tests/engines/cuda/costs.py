"""What a frontier and a boosting round would cost in launches, host reads and allocations."""

from collections import Counter

import numpy as np

from gputrees import GradientBoostingClassifier, GradientBoostingRegressor
from gputrees.engines.cuda import CudaEngine
from gputrees.training.grower import grow
from tests.engines.choice import using
from tests.engines.cuda.emulator import QUICK
from tests.engines.cuda.emulator.counting import CountingRuntime
from tests.engines.problems import Problem, prepare


def frontier_costs(problem: Problem) -> list[tuple[int, Counter]]:
    """The nodes in each frontier, and what it took to split them."""
    runtime = CountingRuntime()
    engine = CudaEngine(runtime, QUICK)
    table, targets, rule, batch = prepare(problem).on(engine)
    frontiers = grow(engine.start(table, targets, rule, batch), batch.roots, rule.max_depth)
    costs = []
    while True:
        with runtime.counting() as counts:
            nodes = next(frontiers, None)
        if nodes is None:
            return costs
        costs.append((len(nodes), counts))


def round_costs(n_classes: int = 2, **parameters) -> dict[str, float]:
    """What each further round adds to a whole fit. No classes means regression."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(300, 3)), rng.integers(0, 5, 300)])
    y = rng.integers(0, n_classes or 9, 300)
    kind = GradientBoostingClassifier if n_classes else GradientBoostingRegressor
    totals = []
    for n_rounds in (2, 6):
        runtime = CountingRuntime()
        with using(CudaEngine(runtime, QUICK)), runtime.counting() as counts:
            kind(n_estimators=n_rounds, random_state=0, **parameters).fit(X, y)
        totals.append(counts)
    return {name: (totals[1][name] - totals[0][name]) / 4 for name in totals[1]}
