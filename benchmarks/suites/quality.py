"""Default settings on raw tables, beside each peer's defaults."""

from collections.abc import Sequence
from statistics import geometric_mean, median

from benchmarks.cases import Result
from benchmarks.datasets import QUALITY
from benchmarks.frames import SPLIT
from benchmarks.markdown import paragraph, summary, table
from benchmarks.ratios import NOT_MEASURED, pairs, speed_summary
from benchmarks.runner import Runner


def excess(results: list[Result], *peers: str, ours: str = "gputrees") -> str:
    """Say how far our loss lies above that of the best of these peers on each set."""
    paired = pairs(results, "loss", peers, ours)
    ratios = {name: own / other for name, (own, other) in paired.items()}
    if not ratios:
        return NOT_MEASURED
    worst = max(ratios, key=ratios.__getitem__)
    mean, middle = (average(ratios.values()) - 1 for average in (geometric_mean, median))
    return f"{mean:+.1%}; median {middle:+.1%}; worst {ratios[worst] - 1:+.1%} on {worst}"


def quality(runner: Runner) -> None:
    paragraph(
        "Fifths of the shuffled rows are held out in turn, up to `--repeats` or 10,000 rows."
        " The loss is RMSE, or for classes boosting's log loss and a forest's root Brier score."
        ' "codes" are ordinal codes. The other boosters are told which columns are categories.'
        ' "auto" is `n_estimators="auto"`. A table that is split by group or by time holds out'
        " new groups or later rows `--repeats` times, and at least twice."
    )

    def compare(sets: Sequence[str], probe: str, model: str, *entrants: str) -> list[Result]:
        cases = [
            runner.case(library, name, model=model, probe=probe, raw=True, variant=variant)
            for name in runner.sets(sets)
            for library, _, variant in (entrant.partition(" ") for entrant in entrants)
        ]
        return table(
            ["model", "dataset", "rows", "label", "fit_seconds", "loss"], map(runner.run, cases)
        )

    auto = "gputrees auto"
    boosted = compare(
        QUALITY, "held out", "boosting", "gputrees", "gputrees codes", auto, "lightgbm", "catboost"
    )
    auto_speed = speed_summary(boosted, "fit_seconds", ["catboost"], auto)
    bagged = compare(
        QUALITY, "held out", "forest", "gputrees", "gputrees codes", "scikit-learn codes"
    )
    peers = "lightgbm", "xgboost"
    split = compare(SPLIT, "split", "boosting", "gputrees", auto, *peers, "catboost")
    summary(
        ("boosting against LightGBM", excess(boosted, "lightgbm")),
        ("its fit against LightGBM", speed_summary(boosted, "fit_seconds", ["lightgbm"])),
        ("boosting against itself on codes", excess(boosted, "gputrees codes")),
        ("boosting against CatBoost", excess(boosted, "catboost")),
        ('"auto" against CatBoost', excess(boosted, "catboost", ours=auto)),
        ('the fit of "auto" against CatBoost', auto_speed),
        ("forests against themselves on codes", excess(bagged, "gputrees codes")),
        ("forests against scikit-learn", excess(bagged, "scikit-learn codes")),
        ("by group or time, against the better of LightGBM and XGBoost", excess(split, *peers)),
        ("by group or time, against CatBoost", excess(split, "catboost")),
        (
            'by group or time, "auto" against the better of the two',
            excess(split, *peers, ours=auto),
        ),
    )
