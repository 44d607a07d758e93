"""A progress bar for work that takes a while."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from gputrees.display.wording import number

_QUIET_SECONDS = 2.0


class _Bar(tqdm):
    monitor_interval = 0  # tqdm's monitor thread would outlive the fit


def _in_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel.")


@contextmanager
def progress(
    verbose: int | None, total: int, unit: str, title: str = "Fitting", measure: str = ""
) -> Iterator[Callable[..., None]]:
    """Yield a function that hears of finished units, and of the latest value of the `measure`.

    With `verbose` None, the bar shows only where a person is watching.
    """
    is_watched = _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())
    if not (is_watched if verbose is None else verbose):
        yield lambda *_: None
        return
    delay = 0.0 if verbose else _QUIET_SECONDS
    with _Bar(total=total, unit=unit, desc=title, delay=delay, miniters=0) as bar:

        def report(n_finished: int, figure: float = math.nan) -> None:
            if not math.isnan(figure):
                bar.set_postfix_str(f"{measure} {number(figure)}", refresh=False)
            bar.update(n_finished)

        yield report
