"""Boosting with a limit on leaves and none on depth, beside LightGBM's defaults."""

from benchmarks.cases import Result
from benchmarks.markdown import paragraph, summary, table
from benchmarks.ratios import loss_summary, speed_summary
from benchmarks.runner import Runner

LEAVES = 31
# Each set is used at these shares of its usual size, which gives 2,300 to 200,000 training rows.
SHARES = {
    "ames": [1],
    "diamonds": [0.07, 1],
    "flights": [0.1, 0.76],
    "binary": [0.015, 1],
    "regression": [0.1],
    "multiclass": [0.05],
    "letters": [0.25],
}


def _named_by_size(result: Result) -> Result:
    return result | {"dataset": f"{result['dataset']} at {result.get('rows', 0):,} rows"}


def leaves(runner: Runner) -> None:
    paragraph(f"Both libraries have their defaults, with `max_leaf_nodes={LEAVES}` for gputrees.")
    cases = [
        case._replace(scale=case.scale * share)
        for name in runner.sets(list(SHARES))
        for share in SHARES[name]
        for library in ("gputrees", "lightgbm")
        for case in [runner.case(library, name, model="boosting", leaves=LEAVES)]
    ]
    columns = ["dataset", "label", "rows", "columns", "trees", "fit_seconds", "loss"]
    results = list(map(_named_by_size, table(columns, map(runner.run, cases))))
    summary(
        ("fit against LightGBM", speed_summary(results, "fit_seconds", ["lightgbm"])),
        ("loss against LightGBM", loss_summary(results, "lightgbm")),
    )
