"""Every program that the engine can compile. Each is compiled when it is first needed."""

from functools import cache
from typing import NamedTuple

from gputrees.engines.contract import ENTROPY, ERRORS, SQUARES
from gputrees.engines.cuda.sources import Program

BOOSTING = Program("boosting.cu")
TRAVERSAL = Program("traversal.cu")
GROWTH = Program("growth.cu")
PARTITION = Program("partition.cu")
PREPARATION = Program("preparation.cu")


class Searches(NamedTuple):
    """The programs of the split search, for one kind of target."""

    histograms: Program
    large: Program
    small: Program


@cache
def searches(one_channel: bool, criterion: int, spills: bool) -> Searches:
    """For the switches, see `gains.cuh` and `search_large.cu`."""
    channels = (("ONE_CHANNEL", int(one_channel)),)
    gains = (*channels, ("CRITERION", criterion))
    return Searches(
        Program("histograms.cu", channels),
        Program("search_large.cu", (*gains, ("SPILLS", int(spills)))),
        Program("search_small.cu", gains),
    )


def all_programs() -> list[Program]:
    kinds = [(True, SQUARES), (False, SQUARES), (False, ENTROPY), (False, ERRORS)]
    variants = [searches(*kind, spills) for kind in kinds for spills in (False, True)]
    return sorted({BOOSTING, TRAVERSAL, GROWTH, PARTITION, PREPARATION}.union(*variants))
