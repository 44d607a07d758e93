"""The ranker's default settings beside LightGBM's."""

from benchmarks.markdown import paragraph, summary, table
from benchmarks.ranking import NAMES
from benchmarks.ratios import pairs, speed_summary
from benchmarks.runner import Runner


def ranking(runner: Runner) -> None:
    paragraph("Fifths of the queries are held out in turn, `--repeats` times.")
    cases = (
        runner.case(library, name, model="boosting", probe="ranking")
        for name in runner.sets(NAMES)
        for library in ("gputrees", "lightgbm")
    )
    results = table(["dataset", "rows", "label", "fit_seconds", "ndcg"], map(runner.run, cases))
    paired = pairs(results, "ndcg", ["lightgbm"]).items()
    summary(
        *(
            (f"NDCG@10 over LightGBM's on {name}", f"{own - other:+.4f}")
            for name, (own, other) in paired
        ),
        ("the fit against LightGBM", speed_summary(results, "fit_seconds", ["lightgbm"])),
    )
