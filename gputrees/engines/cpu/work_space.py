"""Allocates the memory in which one thread searches a forest's nodes."""

from typing import Any, NamedTuple

import numpy as np

from gputrees.engines.cpu.buckets import STRIDE, Scratch
from gputrees.engines.cpu.gains import PREFIX_LENGTH, prefixes_in
from gputrees.engines.cpu.native import aligned_zeros, inline, pointer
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
    constant: Any
    listed: Any
    bundle: Any
    slot_codes: Any
    digits: Any
    lanes: Any
    codes: Any
    slots: Any
    spare: Any


def make_work_space(search: np.ndarray, longest: int, n_features: int) -> WorkSpace:
    """Allocate work space, with a copy of `search`, for nodes of up to `longest` rows."""
    width = int(search["width"][0])
    return WorkSpace(
        search=search.copy(),
        buckets=aligned_zeros(BUNDLE * STRIDE * width),
        counts=np.zeros(BUNDLE * STRIDE, np.int32),
        totals=np.zeros(width + 4),
        passed=np.zeros(width),
        prefix_floats=aligned_zeros((2 + width) * PREFIX_LENGTH).reshape(-1, PREFIX_LENGTH),
        prefix_integers=np.empty((2, PREFIX_LENGTH), np.int64),
        constant=np.zeros((n_features, 2), np.int32),
        listed=np.empty(2 * n_features + 1, np.int64),
        bundle=np.empty(3 * BUNDLE, np.int64),
        slot_codes=np.empty(STRIDE, np.int32),
        digits=np.empty(N_DIGITS, np.int32),
        lanes=aligned_zeros(LANE_FLOATS),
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
        constant=pointer(work.constant),
        listed=pointer(work.listed),
        bundle=pointer(work.bundle),
        slot_codes=pointer(work.slot_codes),
        digits=pointer(work.digits),
        lanes=pointer(work.lanes),
        codes=pointer(work.codes),
        slots=pointer(work.slots),
        spare=pointer(work.spare),
    )
