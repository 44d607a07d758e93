"""Runs each case in a fresh process, so that its memory and thread pools are its own."""

import json
import os
import pickle
import subprocess
import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter
from typing import Any

from benchmarks import datasets
from benchmarks.cases import Case, Result
from benchmarks.libraries import MODULES

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Runner:
    """Holds the command line's options, the prepared data sets and the results so far."""

    def __init__(self, options: Namespace, folder: Path, machine: dict[str, str]) -> None:
        self.options = options
        self.folder = folder
        self.machine = machine
        self.suite = ""
        self.results: list[Result] = []

    def sets(self, offered: Sequence[str]) -> list[str]:
        """Those of a suite's sets that were asked for."""
        return [name for name in offered if name in (self.options.sets or offered)]

    def case(
        self, library: str, dataset: str, rows: int | None = None, trees: int = 100, **fields: Any
    ) -> Case:
        """A case under the options: `--scale` multiplies `rows`, and `--trees` replaces `trees`."""
        scale = self.options.scale * (rows / datasets.GENERATED_ROWS if rows else 1)
        fields = {"threads": self.options.threads, "repeats": self.options.repeats} | fields
        return Case(library, dataset, scale=scale, trees=self.options.trees or trees, **fields)

    def wants(self, library: str) -> bool:
        return library in (self.options.only or MODULES)

    def run(self, case: Case, timeout: float | None = None, **environment: str) -> Result:
        """Measure and record `case`. Whatever goes wrong becomes the result's `problem`."""
        result = case._asdict() | {"label": case.label, "suite": self.suite}
        if not self.wants(case.library):
            return result | {"problem": "left out"}
        if find_spec(MODULES[case.library]) is None:
            result["problem"] = "not installed"
        elif timeout is not None and timeout <= 0:
            result["problem"] = "skipped: out of time"
        else:
            result |= self.measure(case, timeout, environment)
        self.results.append(result)
        return result

    def measure(self, case: Case, timeout: float | None, environment: dict[str, str]) -> Result:
        try:
            data_path = self.prepared(case)
        except ImportError as error:
            return {"problem": f"no data: {error}"}
        result_path = self.folder / f"result-{len(self.results)}.json"
        arguments = [json.dumps(case._asdict()), str(data_path), str(result_path)]
        threads = dict.fromkeys(THREAD_VARIABLES, str(case.threads))
        start = perf_counter()
        try:
            process = subprocess.run(
                [sys.executable, "-m", "benchmarks.worker", *arguments],
                cwd=Path(__file__).parent.parent,
                env=os.environ | threads | environment,
                capture_output=True,
                text=True,
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            return {"problem": f"stopped after {timeout:.0f} s"}
        elapsed = perf_counter() - start
        if result_path.exists():
            return json.loads(result_path.read_text()) | {"process_seconds": elapsed}
        if case.library == "gputrees":
            print(process.stderr, file=sys.stderr)
        reason = process.stderr.strip().rpartition("\n")[2][:160]
        return {"problem": f"failed with status {process.returncode}: {reason}"}

    def prepared(self, case: Case) -> Path:
        """The file of the case's data set, made on first use. A probe may bring its own data."""
        path = self.folder / f"{case.dataset}-{case.scale}-{case.raw}.pickle"
        if not path.exists():
            is_known = case.dataset in datasets.NAMES
            data = datasets.load(case.dataset, case.scale, case.raw) if is_known else None
            with path.open("wb") as file:
                pickle.dump(data, file, protocol=5)
        return path

    def save(self) -> None:
        if self.options.json:
            report = {"machine": self.machine, "results": self.results}
            self.options.json.write_text(json.dumps(report, indent=1) + "\n")
