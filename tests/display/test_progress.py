import io
import os
import sys
import threading
from contextlib import redirect_stderr, suppress
from itertools import count

import pytest

from gputrees import GradientBoostingRegressor, RandomForestRegressor
from gputrees.display import progress
from tests.display.models import fit_trips

SHORT, LONG = 3600.0, 0.0  # delays against which any fit is short, or long


def terminal():
    termios = pytest.importorskip("termios")
    reader, writer = os.openpty()
    termios.tcsetwinsize(writer, (24, 80))
    return reader, writer


def heard(channel, kind=RandomForestRegressor, **parameters):
    """What a fit writes to a real terminal or pipe in place of stderr."""
    reader, writer = channel()
    with open(writer, "w", encoding="utf-8") as stream, redirect_stderr(stream):
        fit_trips(kind, **parameters)
    written = b""
    with suppress(OSError):  # A closed terminal ends with an error, not with an empty read.
        while more := os.read(reader, 4096):
            written += more
    os.close(reader)
    return written.decode()


@pytest.mark.parametrize(
    ("channel", "length", "verbose", "is_shown"),
    [
        (terminal, LONG, None, True),
        (terminal, SHORT, None, False),
        (terminal, LONG, 0, False),
        (terminal, LONG, False, False),
        (terminal, SHORT, 1, True),
        (os.pipe, LONG, None, False),
        (os.pipe, SHORT, True, True),
    ],
)
def test_only_a_long_fit_in_a_terminal_shows_a_bar_unless_verbose_overrides(
    monkeypatch, capsys, channel, length, verbose, is_shown
):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", length)
    written = heard(channel, verbose=verbose)
    assert "5/5" in written if is_shown else written == ""
    assert capsys.readouterr().out == ""


def test_a_notebook_shows_a_bar(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", LONG)
    stream = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})()
    monkeypatch.setattr(sys, "stderr", stream)
    GradientBoostingRegressor(5).fit([[0], [1]], [0, 1])
    assert "5/5" in stream.getvalue()


def test_the_bar_first_appears_after_two_seconds(monkeypatch):
    clock = count(step=0.5)
    monkeypatch.setattr("tqdm.std.time", lambda: next(clock))
    first_bar = heard(terminal, GradientBoostingRegressor, n_estimators=10).split("\r")[1]
    assert "4/10" in first_bar  # Each round reads the clock once.
    assert "round" in first_bar


def test_the_bar_leaves_no_thread_running():
    before = set(threading.enumerate())
    with progress.progress(1, 1, "tree") as report:
        report(1)
    assert set(threading.enumerate()) <= before
