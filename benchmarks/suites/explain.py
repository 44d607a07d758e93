"""SHAP values, quantiles and permutation importances."""

from time import monotonic
from typing import Any

from benchmarks.cases import Result
from benchmarks.explaining import OUR_FOREST, QUANTILES
from benchmarks.markdown import paragraph, summary, table, targets
from benchmarks.ratios import loss_summary, speed_summary
from benchmarks.runner import Runner

ROWS = 20_000  # of the generated sets
GPU_ROWS, GPU_SECONDS = 200_000, 30
COLUMNS = ["dataset", "label", "rows", "trees", "threads", "seconds"]


def compare(runner: Runner, sets: list[str], entrants: list[str], **fields: Any) -> list[Result]:
    """An entrant is a library, and perhaps after a space its variant."""
    cases = (
        runner.case(library, name, None if name == "diamonds" else ROWS, variant=variant, **fields)
        for name in runner.sets(sets)
        for library, _, variant in (entrant.partition(" ") for entrant in entrants)
    )
    return table(COLUMNS + ["loss"] * (fields["probe"] == "quantiles"), map(runner.run, cases))


def explain(runner: Runner) -> None:
    paragraph("SHAP values of unlimited trees, for so many held-out rows. shap has one thread.")
    sets, entrants = ["regression", "multiclass"], ["gputrees", "shap"]
    deep = compare(runner, sets, entrants, probe="shap", trees=10, threads=1)

    paragraph("SHAP values of a booster of depth 6.")
    sets, entrants = ["regression", "binary"], ["gputrees", "xgboost"]
    boosted = compare(runner, sets, entrants, probe="shap", model="boosting")

    paragraph(f"A forest's fit and its quantiles {QUANTILES} on held-out rows, with pinball loss.")
    sets, entrants = ["regression", "diamonds"], ["gputrees", "quantile-forest"]
    intervals = compare(runner, sets, entrants, probe="quantiles", trees=50)

    paragraph("Permutation importances. scikit-learn makes one repeat on the training rows.")
    mixed = f"scikit-learn {OUR_FOREST}"
    sets, entrants = ["binary", "diamonds"], ["gputrees", "scikit-learn", mixed]
    permuted = compare(runner, sets, entrants, probe="permutation", trees=40)

    def speed(name: str, results: list[Result], peer: str) -> tuple[str, str]:
        return f"{name} against {peer}", speed_summary(results, "seconds", [peer])

    summary(
        speed("a forest's SHAP values", deep, "shap"),
        speed("a booster's SHAP values", boosted, "xgboost"),
        speed("fit and quantiles", intervals, "quantile-forest"),
        ("pinball loss over its", loss_summary(intervals, "quantile-forest")),
        speed("importances", permuted, "scikit-learn"),
        speed("importances", permuted, mixed),
    )


def on_gpu(runner: Runner) -> None:
    paragraph("With the data on the device. For SHAP values, `rows` are those explained.")
    deadline, results = monotonic() + GPU_SECONDS, []
    for library, probe, model in [
        ("gputrees", "shap", "boosting"),
        ("xgboost", "shap", "boosting"),
        ("gputrees", "shap", "forest"),
        ("gputrees", "permutation", "forest"),
        ("gputrees", "quantiles", "forest"),
    ]:
        trees = 10 if (probe, model) == ("shap", "forest") else 100
        fields = {"probe": probe, "model": model, "device": "cuda", "repeats": 1}
        case = runner.case(library, "regression", GPU_ROWS, trees, **fields)
        results.append(runner.run(case, deadline - monotonic()) | {"task": probe})
    table(["task", "model", "label", "rows", "trees", "seconds"], results)
    speed = speed_summary(results[:2], "seconds", ["xgboost cuda"], "gputrees cuda")
    targets(("a booster's SHAP values against xgboost", speed, "1×"))
