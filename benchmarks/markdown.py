"""Markdown, printed a row at a time so that an interrupted run keeps what it measured."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from benchmarks.cases import Result


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} µs"


def megabytes(count: float) -> str:
    return f"{count / 1e6:,.1f} MB"


COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "dataset": ("set", str),
    "label": ("library", str),
    "model": ("model", str),
    "task": ("task", str),
    "rows": ("rows", "{:,}".format),
    "columns": ("columns", str),
    "cells": ("cells", "{:,}".format),
    "entries": ("stored entries", "{:,}".format),
    "trees": ("trees", str),
    "replayed_rounds": ("rounds replayed", str),
    "same_fits": ("fits with one model", str),
    "threads": ("threads", str),
    "workers": ("workers", str),
    "out_of_bag": ("out-of-bag", lambda is_on: "yes" if is_on else "no"),
    "seconds": ("time", duration),
    "slowest_seconds": ("slowest", duration),
    "fit_seconds": ("fit", duration),
    "predict_seconds": ("predict", duration),
    "throughput": ("rows × trees / s", lambda rate: f"{rate / 1e6:,.2f} M"),
    "peak_bytes": ("peak memory", megabytes),
    "pickle_bytes": ("pickle", megabytes),
    "model_bytes": ("model size", megabytes),
    "working_bytes": ("beyond X and model", megabytes),
    "entry_bytes": ("peak bytes an entry", "{:.0f}".format),
    "allowed_bytes": ("allowance", megabytes),
    "table_bytes": ("largest table on the device", megabytes),
    "sent_bytes": ("sent", megabytes),
    "messages": ("messages", "{:.0f}".format),
    "score": ("accuracy or R²", "{:.4f}".format),
    "loss": ("loss", "{:.5g}".format),
    "ndcg": ("NDCG@10", "{:.4f}".format),
    "note": ("note", str),
}


def paragraph(text: str) -> None:
    print(f"\n{text}", flush=True)


def line(cells: Iterable[str]) -> None:
    print("| " + " | ".join(cell.replace("|", "/") for cell in cells) + " |", flush=True)


def header(titles: Sequence[str]) -> None:
    print()
    line(titles)
    line("---" for _ in titles)


def table(columns: Sequence[str], results: Iterable[Result]) -> list[Result]:
    """Print each of `results` as it arrives, and return them."""
    columns = [*columns, "note"]
    header([COLUMNS[name][0] for name in columns])
    printed = []
    for result in results:
        if result.get("problem") != "left out":
            shown = result | {"note": result.get("problem") or result.get("note")}
            line("" if shown.get(key) is None else COLUMNS[key][1](shown[key]) for key in columns)
            printed.append(result)
    return printed


def summary(*rows: tuple[str, str]) -> None:
    """Close a suite with what it measured."""
    header(["measure", "result"])
    for row in rows:
        line(row)


def targets(*rows: tuple[str, str, str]) -> None:
    """Close a GPU suite with what it measured, beside what gputrees aims for."""
    header(["measure", "result", "target"])
    for row in rows:
        line(row)
