"""The shadow memory reports exactly those pairs of accesses that CUDA leaves unordered."""

from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.ptx import tools
from benchmarks.ptx.races import RaceCheckingRuntime, RaceError
from benchmarks.ptx.runtime import H100

N_BLOCKS, N_THREADS = 2, 64
FENCES = {
    "nothing": "",
    "vote": "vote.sync.any.pred %p2, %p1, -1;",
    "half-warp": "and.b32 %half, %tid.x, 16;\nshl.b32 %mask, 65535, %half;\nbar.warp.sync %mask;",
    "warp": "bar.warp.sync -1;",
    "block": "bar.sync 0;",
}
OPCODES = {
    "read": "ld{space}.u{bits} %value, {address};",
    "write": "st{space}.u{bits} {address}, 1;",
    "atomic": "atom{space}.add.u{bits} %value, {address}, 1;",
}
# A generic address is that of shared memory here, but the instruction does not say so.
SPACES = {
    "global": (".global", "ld.param.u64 %base, [probe_param_0];"),
    "shared": (".shared", "mov.u64 %base, words;"),
    "generic": ("", "cvta.shared.u64 %base, words;"),
}


class Access(NamedTuple):
    """One thread uses some bytes. Then all the threads pass a fence."""

    thread: int  # in the grid
    use: str
    fence: str = "nothing"
    n_bytes: int = 4
    index: int = 0  # in units of `n_bytes`

    @property
    def bytes(self):
        return set(range(self.index * self.n_bytes, (self.index + 1) * self.n_bytes))


class Probe(NamedTuple):
    """A program whose source is already PTX."""

    space: str
    accesses: tuple[Access, ...]

    def source(self):
        suffix, find_base = SPACES[self.space]
        lines = [".shared .align 8 .b8 words[16];", find_base]
        lines.append("mad.lo.u32 %thread, %ctaid.x, %ntid.x, %tid.x;")
        for thread, use, fence, n_bytes, index in self.accesses:
            address = f"[%base+{index * n_bytes}]"
            opcode = OPCODES[use].format(space=suffix, bits=8 * n_bytes, address=address)
            lines += [f"setp.eq.u32 %p1, %thread, {thread};", f"@%p1 {opcode}", FENCES[fence]]
        return "\n".join([".entry probe(.param .u64 probe_param_0)", "{", *lines, "ret;", "}"])

    def run(self):
        runtime = RaceCheckingRuntime(H100)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(tools, "ptx_of", str)
            runtime.run(self, "probe", (N_BLOCKS, N_THREADS, 0), [np.zeros(2, np.int64)])
        return runtime

    def races(self):
        """The scope of each race, from the definition: by looking at every pair of accesses."""
        for (start, one), (stop, other) in combinations(enumerate(self.accesses), 2):
            fences = {access.fence for access in self.accesses[start:stop]}
            if not one.bytes & other.bytes or one.use == other.use != "write":
                continue
            if one.thread // N_THREADS != other.thread // N_THREADS:
                if self.space == "global":
                    yield "blocks"
            elif one.thread // 32 != other.thread // 32:
                if "block" not in fences:
                    yield "warps"
            elif one.thread != other.thread and not fences & {"warp", "block"}:
                yield "lanes"


def assert_right_verdict(probe):
    if scopes := "|".join(probe.races()):
        space = "global" if probe.space == "global" else "shared"
        with pytest.raises(RaceError, match=f"between ({scopes}) in {space} memory"):
            probe.run()
    else:
        probe.run()


@pytest.mark.parametrize("space", SPACES)
def test_two_accesses_race_just_where_cuda_leaves_them_unordered(space):
    for other, uses, fence in product([0, 1, 32, 64], product(OPCODES, repeat=2), FENCES):
        for first, second in ((0, other), (other, 0)):
            accesses = Access(first, uses[0], fence), Access(second, uses[1])
            assert_right_verdict(Probe(space, accesses))


@st.composite
def accesses(draw):
    use = draw(st.sampled_from(["read", *OPCODES]))  # Reads let a probe run on to later accesses.
    n_bytes = draw(st.sampled_from([4, 8] if use == "atomic" else [1, 2, 4, 8]))
    thread, fence = draw(st.sampled_from([0, 1, 32, 33, 64, 96])), draw(st.sampled_from([*FENCES]))
    return Access(thread, use, fence, n_bytes, draw(st.integers(0, 8 // n_bytes - 1)))


@given(st.sampled_from([*SPACES]), st.lists(accesses(), min_size=2, max_size=6).map(tuple))
def test_accesses_of_any_widths_race_just_where_cuda_leaves_them_unordered(space, accesses):
    assert_right_verdict(Probe(space, accesses))


@pytest.mark.parametrize("writer", [0, 1])
def test_either_of_two_readers_races_with_the_other_when_it_writes(writer):
    with pytest.raises(RaceError, match="between lanes"):
        Probe("shared", (Access(0, "read"), Access(1, "read"), Access(writer, "write"))).run()


def test_a_read_of_a_word_is_remembered_for_each_of_its_bytes():
    with pytest.raises(RaceError, match=r"read: ld.global.u32\n  write: st.global.u8"):
        Probe("global", (Access(0, "read"), Access(64, "write", n_bytes=1, index=3))).run()


@pytest.mark.parametrize(
    ("space", "thread", "use", "is_contested"),
    [
        ("global", 64, "write", True),
        ("global", 64, "atomic", True),
        ("global", 64, "read", False),
        ("global", 32, "write", False),
        ("shared", 64, "write", False),
    ],
)
def test_a_launch_is_contested_if_two_blocks_write_global_memory(space, thread, use, is_contested):
    probe = Probe(space, (Access(0, "write"), Access(thread, use, index=1)))
    assert bool(probe.run().contested) == is_contested
