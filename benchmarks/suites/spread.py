"""Tables that no single device holds: boosting over workers, and a forest in loads."""

from collections.abc import Iterator
from typing import Any

from benchmarks.cases import Case, Result
from benchmarks.markdown import megabytes, paragraph, summary, table
from benchmarks.ratios import NOT_MEASURED, median_ratio, quotient
from benchmarks.runner import Runner

ROWS = 4_000_000


def two_against(results: list[Result], library: str, n_workers: int) -> str:
    """How many times as fast our two workers are, turn by turn."""
    ours, theirs = (
        [each.get("fit_seconds") for each in results if (each["library"], each["workers"]) == who]
        for who in (("gputrees", 2), (library, n_workers))
    )
    return median_ratio(theirs, ours, "× as fast")


def spread(runner: Runner) -> None:
    if not runner.wants("gputrees"):
        return

    def case(probe: str, rows: int, **fields: Any) -> Case:
        return runner.case(
            "gputrees", "spread", rows, model="boosting", probe=probe, threads=1, **fields
        )

    def fits() -> Iterator[Result]:
        timed = case("spread time", ROWS, trees=0)
        for _ in range(timed.repeats):
            yield (alone := runner.run(timed))
            timed = timed._replace(trees=alone["trees"] or 10)
            for library in ("gputrees", "xgboost"):
                yield runner.run(timed._replace(library=library, workers=2))

    paragraph(
        "Boosting of depth 6 on 28 float32 columns, on one-thread workers on loopback. The entrants"
        " take `--repeats` turns, as a worker that is slowed by the machine holds up the other."
    )
    timed = table(["label", "workers", "rows", "trees", "fit_seconds"], fits())
    paragraph("The highest peak of a worker beyond its idle size, with its partitions of X.")
    peaks = table(
        ["workers", "rows", "peak_bytes"],
        (runner.run(case("spread memory", ROWS, trees=3, workers=n)) for n in (1, 4)),
    )
    paragraph("What each of two workers sends in a round.")
    few, many = table(
        ["rows", "sent_bytes", "messages"],
        (runner.run(case("spread traffic", n, trees=10, workers=2)) for n in (200_000, 2_000_000)),
    )
    paragraph(
        "A forest with `max_samples=0.05`. A CPU engine stands in for the device, and reports a "
        "quarter of the encoded table as free."
    )
    limited = runner.case("gputrees", "binary", 1_000_000, trees=10, probe="small device")
    (forest,) = table(["rows", "trees", "allowed_bytes", "table_bytes"], [runner.run(limited)])

    memory = quotient(peaks[1].get("peak_bytes"), peaks[0].get("peak_bytes"), "{:.0%}")
    sent = [megabytes(each["sent_bytes"]) for each in (few, many) if "sent_bytes" in each]
    summary(
        ("two workers against one", two_against(timed, "gputrees", 1)),
        ("two workers against xgboost.dask", two_against(timed, "xgboost", 2)),
        ("a worker's peak with four workers against one", memory),
        ("sent in a round, on ten times the rows", " and ".join(sent) or NOT_MEASURED),
        ("a forest on a small device", forest.get("note", NOT_MEASURED)),
    )
