"""Fits on sparse tables of words: beside the peers, and alone on 50 million stored entries."""

from typing import Any

from benchmarks.cases import Case, Result
from benchmarks.markdown import paragraph, summary, table
from benchmarks.ratios import NOT_MEASURED, score_summary, speed_summary
from benchmarks.runner import Runner

SETS = ("counts", "tf-idf", "reviews")
SHAPE = ("dataset", "label", "rows", "columns", "entries", "trees")
COSTS = (*SHAPE, "fit_seconds", "predict_seconds", "entry_bytes", "score")
AT_DEPTH_6: dict[str, Any] = {"model": "boosting", "leaf_rows": 20}
# Each comparison has a title, a peer and the fields of its cases.
COMPARISONS: list[tuple[str, str, dict[str, Any]]] = [
    ("boosting at depth 6", "lightgbm", AT_DEPTH_6),
    ("boosting with 31 leaves", "lightgbm", {"model": "boosting", "leaves": 31}),
    ("forest", "scikit-learn", {"trees": 30}),
]


def measure(runner: Runner, case: Case) -> Result:
    """Run a case, and add its peak memory beyond X and the model, for each stored entry."""
    result = runner.run(case)
    if result.get("peak_bytes") is not None and "model_bytes" in result:
        result["entry_bytes"] = (result["peak_bytes"] - result["model_bytes"]) / result["entries"]
    return result


def sparse(runner: Runner) -> None:
    rows, peaks = [], []
    for title, peer, fields in COMPARISONS:
        paragraph(f"{title.capitalize()}, beside {peer}.")
        cases = [
            runner.case(library, name, **fields)
            for name in runner.sets(SETS)
            for library in ("gputrees", peer)
        ]
        results = table(COSTS, (measure(runner, case) for case in cases))
        rows += [
            (f"{title}: fit against {peer}", speed_summary(results, "fit_seconds", [peer])),
            (f"{title}: prediction", speed_summary(results, "predict_seconds", [peer])),
            (f"{title}: accuracy", score_summary(results, peer)),
        ]
        peaks += [result["entry_bytes"] for result in results if "entry_bytes" in result]
    most = f"{max(peaks):.0f} bytes an entry" if peaks else NOT_MEASURED
    summary(*rows, ("highest peak memory, beyond X and the model", most))


def large(runner: Runner) -> None:
    paragraph("Boosting at depth 6, and then a forest of depth 20. Peak memory is beyond X.")
    cases = [
        runner.case("gputrees", "corpus", trees=10, probe="fit only", repeats=1, **fields)
        for fields in (AT_DEPTH_6, {"forest_depth": 20})
    ]
    columns = [*SHAPE, "model", "fit_seconds", "peak_bytes", "entry_bytes"]
    table(columns, (measure(runner, case) for case in cases))
