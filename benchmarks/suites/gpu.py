"""Times large fits on a GPU within a fixed time, the most telling first."""

from time import monotonic
from typing import Any

from benchmarks.cases import Case, Result
from benchmarks.datasets import GENERATED_ROWS
from benchmarks.markdown import duration, paragraph, table, targets
from benchmarks.ratios import NOT_MEASURED, quotient
from benchmarks.runner import Runner

SUITE_SECONDS = 310
CASE_SECONDS = 80
MILLION = 1_000_000


def plan(runner: Runner) -> dict[str, Case]:
    """List the cases in order of importance, as those at the end may find the time used up."""

    def case(library: str, millions: int, trees: int = 100, **fields: Any) -> Case:
        fields = {"probe": "checked fit", "device": "cuda", "columns": 28} | fields
        return runner.case(library, "binary", millions * MILLION, trees, **fields)

    def boosting(millions: int, columns: int, rounds: int, depth: int) -> dict[str, Case]:
        fields = {"model": "boosting", "columns": columns, "depth": depth}
        return {
            f"{name} {millions}M": case(library, millions, rounds, **fields)
            for name, library in (("boosting", "gputrees"), ("xgboost", "xgboost"))
        }

    return {
        "forest 1M": case("gputrees", 1),
        # The fastest peers publish their times on these two shapes.
        **boosting(16, columns=128, rounds=100, depth=8),
        **boosting(11, columns=28, rounds=500, depth=10),
        **boosting(1, columns=28, rounds=500, depth=8),
        "forest 1M from NumPy": case("gputrees", 1, variant="from NumPy"),
        "scikit-learn 1M": case("scikit-learn", 1, device="cpu"),
        "cuml 1M": case("cuml", 1),
        "forest 10M": case("gputrees", 10),
        **boosting(10, columns=28, rounds=500, depth=8),
        "array 1M": case("gputrees", 1, engine="array"),
        "cuml 10M": case("cuml", 10),
    }


def measure(runner: Runner, case: Case, deadline: float) -> Result:
    """Run `case`. The slow entrants grow fewer trees, and their time is scaled up."""
    fewer = {"scikit-learn": case.threads, "gputrees cuda array": 10}
    trees = min(case.trees, fewer.get(case.label, case.trees))
    timeout = min(CASE_SECONDS, deadline - monotonic())
    result = runner.run(case._replace(trees=trees), timeout)
    result.setdefault("rows", round(case.scale * GENERATED_ROWS))
    if trees < case.trees and "fit_seconds" in result:
        factor = case.trees / trees
        result["note"] = f"times scaled up from {trees} trees, which the score is for"
        result["trees"] = case.trees
        result["fit_seconds"] *= factor
        result["predict_seconds"] *= factor
    runner.save()
    return result


def gpu(runner: Runner) -> None:
    paragraph(
        "Columns are float32, and already on the device unless they come from NumPy. Forests are"
        " unlimited. Boosted trees have depth 8, or 10 on 11M rows, and every round but the first"
        " should be replayed as a CUDA graph. scikit-learn runs on the CPU."
    )
    deadline = monotonic() + SUITE_SECONDS
    cases, results = plan(runner), {}
    columns = ["model", "label", "rows", "columns", "trees", "fit_seconds", "predict_seconds"]
    table(
        [*columns, "replayed_rounds", "same_fits", "model_bytes", "score", "loss"],
        (results.setdefault(name, measure(runner, case, deadline)) for name, case in cases.items()),
    )
    times = {name: result.get("fit_seconds") for name, result in results.items()}

    def alone(name: str, target: str) -> tuple[str, str, str]:
        return name, duration(seconds) if (seconds := times[name]) else NOT_MEASURED, target

    def beside(name: str, peer: str, target: str = "") -> tuple[str, str, str]:
        speed_up = quotient(times[peer], times[name], "{:.2f}× as fast")
        return f"{name} against {results[peer]['label']}", speed_up, target

    targets(
        alone("forest 1M", "0.2 s on an H100"),
        alone("boosting 16M", "2 s on an H100"),
        alone("boosting 11M", "2.5 s on an H100"),
        beside("boosting 16M", "xgboost 16M", "3×"),
        beside("boosting 11M", "xgboost 11M", "3×"),
        beside("boosting 1M", "xgboost 1M", "2×"),
        beside("boosting 10M", "xgboost 10M", "2×"),
        alone("forest 1M from NumPy", "0.4 s on an H100"),
        alone("forest 10M", "3.5 s on an H100"),
        beside("forest 1M", "scikit-learn 1M", "100× on 16 cores"),
        beside("forest 1M", "cuml 1M"),
        beside("forest 10M", "cuml 10M"),
        beside("forest 1M", "array 1M"),
    )
