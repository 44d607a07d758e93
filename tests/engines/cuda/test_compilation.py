"""NVRTC takes every kernel, and lays out its parameters as the launcher does."""

import pytest

from gputrees.engines.cuda import programs
from gputrees.engines.cuda.launcher import argument_structs
from gputrees.engines.cuda.layout import STATIC_SHARED_BYTES
from gputrees.engines.cuda.signatures import kernels_in, layout_of
from tests.engines.cuda.emulator.build import library_of
from tests.engines.cuda.nvrtc import compile_program

cupy = pytest.importorskip("cupy")

PROGRAMS = programs.all_programs()
# The other variants of a file differ only in branches that are compiled out.
ONE_OF_EACH_FILE = list({program.file: program for program in reversed(PROGRAMS)}.values())


def name_of(program):
    return "-".join([program.file, *(str(value) for _, value in program.switches)])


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
            assert kernel.shared_bytes <= STATIC_SHARED_BYTES, name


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
