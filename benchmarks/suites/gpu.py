"""Large fits on a GPU, the most telling first, within a fixed time."""

from time import monotonic

from benchmarks.cases import Case, Result
from benchmarks.datasets import GENERATED_ROWS
from benchmarks.markdown import duration, paragraph, table, targets
from benchmarks.ratios import NOT_MEASURED, quotient
from benchmarks.runner import Runner

SUITE_SECONDS = 175
CASE_SECONDS = 70
MILLION = 1_000_000


def plan(runner: Runner) -> dict[str, Case]:
    """The cases in order of importance, as those at the end may find the time used up."""

    def forest(library: str, millions: int, device: str = "cuda", engine: str = "fused") -> Case:
        return runner.case(library, "binary", millions * MILLION, device=device, engine=engine)

    def boosting(library: str, millions: int) -> Case:
        fields = {"model": "boosting", "depth": 8, "device": "cuda"}
        return runner.case(library, "binary", millions * MILLION, 500, **fields)

    return {
        "forest 1M": forest("gputrees", 1),
        "boosting 1M": boosting("gputrees", 1),
        "xgboost 1M": boosting("xgboost", 1),
        "forest 10M": forest("gputrees", 10),
        "scikit-learn 1M": forest("scikit-learn", 1, device="cpu"),
        "boosting 10M": boosting("gputrees", 10),
        "xgboost 10M": boosting("xgboost", 10),
        "cuml 1M": forest("cuml", 1),
        "array 1M": forest("gputrees", 1, engine="array"),
        "cuml 10M": forest("cuml", 10),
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
        "28 float32 columns, already on the device. Forests are unlimited and boosted trees have"
        " depth 8. scikit-learn runs on the CPU."
    )
    deadline = monotonic() + SUITE_SECONDS
    cases, results = plan(runner), {}
    columns = ["model", "label", "rows", "trees", "fit_seconds", "predict_seconds", "throughput"]
    table(
        [*columns, "model_bytes", "score", "loss"],
        (results.setdefault(name, measure(runner, case, deadline)) for name, case in cases.items()),
    )
    times = {name: result.get("fit_seconds") for name, result in results.items()}

    def alone(name: str, target: str) -> tuple[str, str, str]:
        return name, duration(seconds) if (seconds := times[name]) else NOT_MEASURED, target

    def beside(name: str, peer: str, target: str = "") -> tuple[str, str, str]:
        speed_up = quotient(times[peer], times[name], "{:.2f}× as fast")
        return f"{name} against {results[peer]['label']}", speed_up, target

    targets(
        alone("forest 1M", "0.3 s on an H100"),
        alone("forest 10M", "3.5 s on an H100"),
        beside("forest 1M", "scikit-learn 1M", "100× on 16 cores"),
        beside("boosting 1M", "xgboost 1M", "2×"),
        beside("boosting 10M", "xgboost 10M", "2×"),
        beside("forest 1M", "cuml 1M"),
        beside("forest 10M", "cuml 10M"),
        beside("forest 1M", "array 1M"),
    )
