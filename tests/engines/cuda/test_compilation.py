"""NVRTC takes every kernel, and lays out its parameters as the launcher does."""

import pytest

from gputrees.engines.contract import ENTROPY, ERRORS, POISSON
from gputrees.engines.cuda import programs
from gputrees.engines.cuda.launcher import argument_structs
from gputrees.engines.cuda.layout import STATIC_SHARED_BYTES
from gputrees.engines.cuda.programs import Variant
from gputrees.engines.cuda.signatures import kernels_in, layout_of
from gputrees.engines.cuda.sources import Program
from tests.engines.cuda.emulator.build import library_of
from tests.engines.cuda.nvrtc import compile_program

cupy = pytest.importorskip("cupy")

NARROW = Variant(wide_weights=False, wide_totals=False)
CLASSES = Variant(one_channel=False, has_classes=True)
BOOSTING = Variant(is_boosting=True, counts_rows=True)
# The commonest variants, and those that take the most registers. Each switch is both on and off.
SEARCHES = [
    programs.searches(BOOSTING, 32, False),
    programs.searches(NARROW._replace(carries_labels=True), 32, False),
    programs.searches(NARROW._replace(wide_totals=True, is_random=True), 16, False),
    programs.searches(CLASSES._replace(criterion=ENTROPY, counts_rows=True), 1, True),
    programs.searches(CLASSES._replace(criterion=ERRORS, is_random=True), 8, False),
    programs.searches(Variant(one_channel=False, counts_rows=True), 4, True),
    programs.searches(Variant(criterion=POISSON, counts_rows=True, has_signs=True), 32, False),
]
ONE_OF_EACH_FILE = [
    *(value for value in vars(programs).values() if isinstance(value, Program)),
    *SEARCHES[0],
    programs.packed_traversal(True, False),
]
# Only boosting searches stored histograms where they lie.
PROGRAMS = ONE_OF_EACH_FILE + [program for others in SEARCHES[1:] for program in others[:-1]]
PROGRAMS += programs.searches(BOOSTING._replace(has_signs=True, has_l1=True), 32, False)[1:]
PROGRAMS.append(programs.packed_traversal(False, True))


def name_of(program):
    return "-".join([program.file, "".join(str(value) for _, value in program.switches)])


def size_of(parameter):
    return layout_of(argument_structs().get(parameter.type, (parameter,))).itemsize


@pytest.mark.parametrize("architecture", [75, 80, 120])
@pytest.mark.parametrize("program", ONE_OF_EACH_FILE, ids=name_of)
def test_every_kernel_compiles_for_other_cards(program, architecture):
    assert compile_program(program, architecture).keys() == kernels_in(program.source()).keys()


@pytest.mark.parametrize("program", PROGRAMS, ids=name_of)
def test_every_kernel_suits_an_h100_and_the_launcher(program):
    declared, compiled = kernels_in(program.source()), compile_program(program, 90)
    assert compiled.keys() == declared.keys()
    for name, kernel in compiled.items():
        assert kernel.spill_bytes == kernel.stack_bytes == 0, name
        assert kernel.parameter_sizes == list(map(size_of, declared[name])), name
        if "extern __shared__" in program.source():
            reserved = 0 if name == "fill_histograms" else STATIC_SHARED_BYTES
            assert kernel.shared_bytes <= reserved, name


def test_a_struct_has_the_layout_of_its_declaration():
    checks = [
        f'static_assert(__builtin_offsetof({name}, {field}) == {offset}, "{name}.{field}");'
        for name, fields in argument_structs().items()
        for field, (_, offset) in layout_of(fields).fields.items()
    ]
    library_of(programs.PARTITION.source() + "\n".join(checks))


def test_cupy_has_the_names_that_the_runtime_uses():
    assert cupy.RawKernel.max_dynamic_shared_size_bytes.__set__
    assert cupy.RawKernel.shared_size_bytes
    assert cupy.RawModule.get_function
    for name in ("free_bytes", "used_bytes", "get_limit"):
        assert hasattr(cupy.cuda.MemoryPool, name)
    for name in ("MultiProcessorCount", "MaxSharedMemoryPerBlockOptin"):
        assert hasattr(cupy.cuda.runtime, f"cudaDevAttr{name}")
