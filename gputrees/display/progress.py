"""A progress bar for work that takes a while."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

_QUIET_SECONDS = 2.0


class _Bar(tqdm):
    monitor_interval = 0  # tqdm's monitor thread would outlive the fit


def _in_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel.")


@contextmanager
def progress(
    verbose: int | None, total: int, unit: str, title: str = "Fitting"
) -> Iterator[Callable[[int], None]]:
    """Yields a function that hears of finished units. With `verbose` None, only people see it."""
    is_watched = _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())
    if not (is_watched if verbose is None else verbose):
        yield lambda _: None
        return
    delay = 0.0 if verbose else _QUIET_SECONDS
    with _Bar(total=total, unit=unit, desc=title, delay=delay, miniters=0) as bar:
        yield bar.update
