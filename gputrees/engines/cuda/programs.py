"""Every program that the engine can compile. Each is compiled when it is first needed."""

from functools import cache
from typing import NamedTuple

from gputrees.engines.cuda.sources import Program

BOOSTING = Program("boosting.cu")
DESCEND = Program("descend.cu")
GROWTH = Program("growth.cu")
PARTITION = Program("partition.cu")
PREPARATION = Program("preparation.cu")


class Searches(NamedTuple):
    """The programs of the split search, for one kind of target."""

    histograms: Program
    large: Program
    small: Program


@cache
def searches(one_channel: bool, spills: bool) -> Searches:
    """For the switches, see `scores.cuh` and `search_large.cu`."""
    channels = ("ONE_CHANNEL", int(one_channel))
    return Searches(
        Program("histograms.cu", (channels,)),
        Program("search_large.cu", (channels, ("SPILLS", int(spills)))),
        Program("search_small.cu", (channels,)),
    )


def all_programs() -> list[Program]:
    flags = (True, False)
    variants = {program for one in flags for spills in flags for program in searches(one, spills)}
    return sorted({BOOSTING, DESCEND, GROWTH, PARTITION, PREPARATION, *variants})
