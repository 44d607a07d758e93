"""The CPU engine on one core, on four and on all of them."""

from benchmarks.markdown import paragraph, summary, table
from benchmarks.ratios import quotient
from benchmarks.runner import Runner

ROWS = 500_000


def cores(runner: Runner) -> None:
    paragraph("Unlimited forests and boosted trees of depth 6, on 28 float32 columns.")
    most = runner.options.threads
    counts, rows = sorted({1, min(4, most), most}), []
    for model in ("forest", "boosting"):
        # A forest's threads take whole trees, so each needs some.
        trees = max(2 * most, 16) if model == "forest" else 100
        cases = (
            runner.case("gputrees", "binary", ROWS, trees, model=model, threads=n_threads)
            for n_threads in counts
        )
        columns = ["model", "rows", "trees", "threads", "fit_seconds", "predict_seconds"]
        alone, *others = table(columns, map(runner.run, cases))
        for result in others:
            speed_up = quotient(alone.get("fit_seconds"), result.get("fit_seconds"), "{:.2f}×")
            rows.append((f"{model} fit on {result['threads']} threads against one", speed_up))
    summary(*rows)
