"""Fit, prediction and quality beside the peers, set by set."""

from benchmarks.datasets import STANDARD
from benchmarks.markdown import paragraph, summary, table
from benchmarks.ratios import loss_summary, quotient, score_summary, speed_summary
from benchmarks.runner import Runner

TIMES = ("dataset", "label", "rows", "trees", "fit_seconds", "predict_seconds")
COSTS = (*TIMES, "throughput", "peak_bytes", "pickle_bytes")
SCIKIT_LEARN = ["scikit-learn"]
BOOSTERS = ["xgboost", "lightgbm"]


def forests(runner: Runner) -> None:
    paragraph(
        "Random forests with default settings, which for XGBoost means a depth of 6. Prediction is"
        " on the held-out rows, repeated up to 20,000. Peak memory is the rise during the fit."
    )
    entrants = [(library, "cpu") for library in ("gputrees", "scikit-learn", "intelex", "xgboost")]
    if runner.machine["GPU"] != "none":
        entrants += [("gputrees", "cuda"), ("cuml", "cuda")]
    cases = [
        runner.case(library, name, device=device)
        for name in runner.sets(STANDARD)
        for library, device in entrants
    ]
    results = table([*COSTS, "score"], map(runner.run, cases))
    summary(
        ("fit against scikit-learn", speed_summary(results, "fit_seconds", SCIKIT_LEARN)),
        ("fit against intelex", speed_summary(results, "fit_seconds", ["intelex"])),
        (
            "prediction against scikit-learn",
            speed_summary(results, "predict_seconds", SCIKIT_LEARN),
        ),
        ("score against scikit-learn", score_summary(results, "scikit-learn")),
    )


def exact(runner: Runner) -> None:
    paragraph("One unlimited tree with the exact search. scikit-learn grows it on one thread.")
    cases = [
        runner.case(library, "binary", rows=1_000_000, model="tree")._replace(trees=1)
        for library in ("gputrees", "scikit-learn")
    ]
    results = table([*COSTS, "score"], map(runner.run, cases))
    summary(
        ("fit against scikit-learn", speed_summary(results, "fit_seconds", SCIKIT_LEARN)),
        ("score against scikit-learn", score_summary(results, "scikit-learn")),
    )


def array(runner: Runner) -> None:
    paragraph("Small forests on one thread: the array engine on NumPy beside scikit-learn.")
    cases = [
        runner.case(library, name, trees=20, threads=1, engine=engine)
        for name in runner.sets(STANDARD)
        for library, engine in (("gputrees", "array"), ("scikit-learn", "fused"))
    ]
    results = table([*COSTS, "score"], map(runner.run, cases))
    speed = speed_summary(results, "fit_seconds", SCIKIT_LEARN, ours="gputrees array")
    summary(("fit against scikit-learn", speed))


def boosting(runner: Runner) -> None:
    paragraph(
        "Depth 6, rate 0.1, 255 bins, L2 of 1, leaves down to one row, and no early stopping."
        " XGBoost uses `hist`, and scikit-learn is HistGradientBoosting."
    )
    cases = [
        runner.case(library, name, model="boosting")
        for name in runner.sets(STANDARD)
        for library in ("gputrees", *BOOSTERS, "scikit-learn")
    ]
    results = table([*COSTS, "loss"], map(runner.run, cases))
    summary(
        (
            "fit against the faster of XGBoost and LightGBM",
            speed_summary(results, "fit_seconds", BOOSTERS),
        ),
        ("prediction against XGBoost", speed_summary(results, "predict_seconds", ["xgboost"])),
        ("loss against XGBoost", loss_summary(results, "xgboost")),
        ("loss against LightGBM", loss_summary(results, "lightgbm")),
    )


def frames(runner: Runner) -> None:
    paragraph("What it takes to read a raw frame, beside a forest's whole fit on it.")
    cases = [
        runner.case("gputrees", name, raw=True, probe="fit only")
        for name in runner.sets(["flights", "ames"])
    ]
    fits, shares = table(["dataset", "rows", "trees", "fit_seconds"], map(runner.run, cases)), []
    for case, fit in zip(cases, fits, strict=False):
        reading = runner.run(case._replace(probe="read frame"))
        share = quotient(reading.get("read_seconds"), fit.get("fit_seconds"), "{:.1%}")
        shares.append((f"reading {case.dataset}", reading.get("problem", share)))
    summary(*shares)
