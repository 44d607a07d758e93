"""Time gputrees beside each installed peer, and print the figures as Markdown."""

import shlex
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import datasets, frames, machine, markdown
from benchmarks.libraries import MODULES
from benchmarks.ranking import NAMES as QUERY_SETS
from benchmarks.runner import Runner
from benchmarks.suites import (
    cores,
    explain,
    gpu,
    latency,
    leaves,
    peers,
    quality,
    ranking,
    size,
    sparse,
    spread,
)

DEFAULT_SUITES = {
    "forests": peers.forests,
    "exact": peers.exact,
    "array": peers.array,
    "boosting": peers.boosting,
    "leaves": leaves.leaves,
    "sparse": sparse.sparse,
    "frames": peers.frames,
    "quality": quality.quality,
    "ranking": ranking.ranking,
    "explain": explain.explain,
    "latency": latency.latency,
    "scaling": size.scaling,
    "dask": size.dask,
    "spread": spread.spread,
}
SUITES = DEFAULT_SUITES | {
    "wide": size.wide,
    "sparse-large": sparse.large,
    "gpu": gpu.gpu,
    "explain-gpu": explain.on_gpu,
    "cores": cores.cores,
}


def names_from(known: Collection[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        for name in text.split(","):
            if name not in known:
                raise ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
        return text.split(",")

    return names


def parse(arguments: Sequence[str]) -> Namespace:
    parser = ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    suites = f"any of {', '.join(SUITES)} (default: all but the last five)"
    add("suites", nargs="*", type=names_from(SUITES), metavar="suite", help=suites)
    known = (*datasets.NAMES, *frames.SPLIT, *QUERY_SETS)
    sets = f"for the suites that go set by set: some of {','.join(known)}"
    add("--sets", type=names_from(known), help=sets)
    add("--scale", type=float, default=1.0, help="multiplies the rows; real sets only shrink")
    add("--trees", type=int, help="trees or rounds for all libraries (default: 100 in most suites)")
    add("--threads", type=int, default=machine.usable_cores(), help="default: all usable cores")
    add("--repeats", type=int, default=3, help="short cases take the best of so many (default: 3)")
    add("--only", type=names_from(MODULES), metavar="LIB,...", help=f"some of {','.join(MODULES)}")
    add("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    add("--gpu", action="store_true", help="run the gpu suite, instead of the default ones")
    options = parser.parse_intermixed_args(arguments)
    for name in ("scale", "trees", "threads", "repeats"):
        if (value := getattr(options, name)) is not None and not value > 0:
            parser.error(f"--{name} must be above 0, not {value}")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: the folder {options.json.parent} does not exist")
    chosen = ["gpu"] * options.gpu + [name for names in options.suites for name in names]
    options.suites = list(dict.fromkeys(chosen or DEFAULT_SUITES))
    return options


def main(arguments: Sequence[str]) -> int:
    """Run the suites. The status is 1 if gputrees itself failed in a case."""
    options = parse(arguments)
    facts = machine.describe() | {
        "Threads": str(options.threads),
        "Command": f"`{shlex.join(['python', '-m', 'benchmarks', *arguments])}`",
    }
    print("# Benchmarks")
    markdown.paragraph("\n".join(f"- {name}: {fact}" for name, fact in facts.items()))
    with TemporaryDirectory(prefix="gputrees-benchmarks-") as folder:
        runner = Runner(options, Path(folder), facts)
        for runner.suite in options.suites:
            markdown.paragraph(f"## {runner.suite}")
            try:
                SUITES[runner.suite](runner)
            finally:
                runner.save()
    own = [result for result in runner.results if result["library"] == "gputrees"]
    return int(any(result.get("problem", "").startswith("failed") for result in own))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
