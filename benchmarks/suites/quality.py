"""Default settings on raw tables, beside each peer's defaults."""

from statistics import geometric_mean

from benchmarks.cases import Result
from benchmarks.datasets import QUALITY
from benchmarks.markdown import paragraph, table, targets
from benchmarks.ratios import NOT_MEASURED, pairs
from benchmarks.runner import Runner


def excess(results: list[Result], peer: str, ours: str = "gputrees") -> str:
    """How far our loss lies above the peer's, as a geometric mean."""
    paired = pairs(results, "loss", [peer], ours)
    ratios = {name: own / other for name, (own, other) in paired.items()}
    if not ratios:
        return NOT_MEASURED
    worst = max(ratios, key=ratios.__getitem__)
    return f"{geometric_mean(ratios.values()) - 1:+.1%}; worst {ratios[worst] - 1:+.1%} on {worst}"


def quality(runner: Runner) -> None:
    paragraph(
        "Fifths of the shuffled rows are held out in turn, up to `--repeats` or 10,000 rows."
        " The loss is RMSE, or for classes boosting's log loss and a forest's root Brier score."
        ' "codes" are ordinal codes. LightGBM and CatBoost are told which columns are categories.'
    )

    def compare(model: str, *entrants: str) -> list[Result]:
        cases = [
            runner.case(library, name, model=model, probe="held out", raw=True, variant=variant)
            for name in runner.sets(QUALITY)
            for library, _, variant in (entrant.partition(" ") for entrant in entrants)
        ]
        return table(
            ["model", "dataset", "rows", "label", "fit_seconds", "loss"], map(runner.run, cases)
        )

    boosted = compare("boosting", "gputrees", "gputrees codes", "lightgbm", "catboost")
    bagged = compare("forest", "gputrees", "gputrees codes", "scikit-learn codes")
    targets(
        ("boosting against LightGBM", excess(boosted, "lightgbm"), "−3%; worst +4%"),
        ("boosting against itself on codes", excess(boosted, "gputrees codes"), "0; worst +4%"),
        ("boosting against CatBoost", excess(boosted, "catboost"), ""),
        ("forests against themselves on codes", excess(bagged, "gputrees codes"), "0; worst +4%"),
        ("forests against scikit-learn", excess(bagged, "scikit-learn codes"), "0"),
    )
