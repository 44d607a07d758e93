"""Small jobs, where overheads decide."""

from collections.abc import Iterator
from math import inf

from benchmarks.cases import Result
from benchmarks.markdown import duration, paragraph, summary, table
from benchmarks.ratios import NOT_MEASURED, pairs, quotient, speed_summary
from benchmarks.runner import Runner

ONE_ROW = "predict one row"
SMALL_FIT = "fit 1,000 rows"
FIRST_FIT = "first process: import, compile and fit"
LATER_FIT = "later process: import and fit"
# Each task's probe, training rows, and figure.
TASKS = {
    ONE_ROW: ("one row", 10_000, "row_seconds"),
    SMALL_FIT: ("fit only", 1_000, "fit_seconds"),
    FIRST_FIT: ("start-up", 1_000, "process_seconds"),
    LATER_FIT: ("start-up", 1_000, "process_seconds"),
}


def attempts(runner: Runner, task: str, library: str) -> Iterator[Result]:
    probe, rows, figure = TASKS[task]
    case = runner.case(library, "binary", rows=rows, probe=probe)
    # Empty at the first fit, which fills it for the later one.
    cache = {"NUMBA_CACHE_DIR": str(runner.folder / "numba")} if probe == "start-up" else {}
    for threads in {case.threads} if library == "gputrees" else {1, case.threads}:
        for _ in range(case.repeats if task == LATER_FIT else 1):
            result = runner.run(case._replace(threads=threads), None, **cache)
            result |= {"task": task, "seconds": result.get(figure)}
            yield result


def fastest(runner: Runner) -> Iterator[Result]:
    for task in TASKS:
        peers = {FIRST_FIT: [], LATER_FIT: ["scikit-learn"]}.get(task, ["scikit-learn", "intelex"])
        for library in ("gputrees", *peers):
            yield min(attempts(runner, task, library), key=lambda result: result["seconds"] or inf)


def records(runner: Runner) -> Iterator[Result]:
    for library, variant in (("gputrees", "loaded"), ("gputrees", ""), ("lightgbm", "")):
        fields = {"model": "boosting", "probe": "one record", "threads": 1, "variant": variant}
        yield runner.run(runner.case(library, "binary", rows=10_000, trees=300, **fields))


def latency(runner: Runner) -> None:
    paragraph("Boosting on one record of 22 raw columns, against LightGBM on an encoded row.")
    served = table(["label", "trees", "seconds", "slowest_seconds"], records(runner))
    times = {result["label"]: result.get("seconds") for result in served}
    paragraph("Forests on 28 columns. Each peer runs on one thread and on all; the faster counts.")
    results = table(["task", "label", "trees", "threads", "seconds"], fastest(runner))
    by_task = {task: [result for result in results if result["task"] == task] for task in TASKS}
    peer = ["scikit-learn"]
    first = next((result["seconds"] for result in by_task[FIRST_FIT]), None)
    later = pairs(by_task[LATER_FIT], "seconds", peer).get("binary", (None, None))
    summary(
        *(
            (
                f"one record, {label}, over LightGBM's time",
                quotient(times.get(label), times.get("lightgbm")),
            )
            for label in ("gputrees loaded", "gputrees")
        ),
        ("one row against scikit-learn", speed_summary(by_task[ONE_ROW], "seconds", peer)),
        ("small fit against scikit-learn", speed_summary(by_task[SMALL_FIT], "seconds", peer)),
        ("first process", duration(first) if first else NOT_MEASURED),
        ("later process, over scikit-learn's time", quotient(*later)),
    )
