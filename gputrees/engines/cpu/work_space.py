"""Allocates the memory in which one thread searches a forest's nodes."""

from typing import Any, NamedTuple

import numpy as np

from gputrees.engines.cpu.buckets import STRIDE, Scratch
from gputrees.engines.cpu.gains import PREFIX_LENGTH, prefixes_in
from gputrees.engines.cpu.native import inline, pointer
from gputrees.engines.cpu.search import BUNDLE, LOOKAHEAD
from gputrees.engines.cpu.slots import CODE_PADDING, N_DIGITS
from gputrees.engines.cpu.small import LANE_FLOATS


class WorkSpace(NamedTuple):
    """One thread's `NODE_SEARCH` record, and the arrays that its `Scratch` points to."""

    search: Any
    buckets: Any
    counts: Any
    totals: Any
    passed: Any
    prefix_floats: Any
    prefix_integers: Any
    bundle: Any
    slot_codes: Any
    digits: Any
    lanes: Any
    codes: Any
    slots: Any
    spare: Any


def make_work_space(search: np.ndarray, longest: int) -> WorkSpace:
    """Allocate work space, with a copy of `search`, for nodes of up to `longest` rows."""
    width = int(search["width"][0])
    return WorkSpace(
        search=search.copy(),
        buckets=np.zeros(BUNDLE * STRIDE * width),
        counts=np.zeros(BUNDLE * STRIDE, np.int32),
        totals=np.zeros(width + 4),
        passed=np.zeros(width),
        prefix_floats=np.zeros((2 + width, PREFIX_LENGTH)),
        prefix_integers=np.empty((2, PREFIX_LENGTH), np.int64),
        bundle=np.empty(3 * BUNDLE, np.int64),
        slot_codes=np.empty(STRIDE, np.int32),
        digits=np.empty(N_DIGITS, np.int32),
        lanes=np.zeros(LANE_FLOATS),
        codes=np.empty(longest + CODE_PADDING, np.int32),
        slots=np.empty(longest, np.uint8),
        spare=np.empty(3 * longest + LOOKAHEAD, np.int64),
    )


@inline
def scratch_in(work: WorkSpace) -> Scratch:
    return Scratch(
        buckets=pointer(work.buckets),
        counts=pointer(work.counts),
        totals=pointer(work.totals),
        passed=pointer(work.passed),
        prefixes=prefixes_in(work.prefix_floats, work.prefix_integers),
        bundle=pointer(work.bundle),
        slot_codes=pointer(work.slot_codes),
        digits=pointer(work.digits),
        lanes=pointer(work.lanes),
        codes=pointer(work.codes),
        slots=pointer(work.slots),
        spare=pointer(work.spare),
    )
