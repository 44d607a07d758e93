"""The options that NVRTC gets, once CuPy has added its own."""

from unittest import mock

import pytest

from gputrees.engines.cuda.sources import COMPILER_OPTIONS
from tests.engines.cuda.nvrtc import OPTIONS

pytestmark = pytest.mark.gpu


def test_nvrtc_gets_each_option_once_and_the_same_ones_as_in_tests(cupy, monkeypatch):
    """NVRTC 12.0 and 12.4 refuse a repeated option, though 12.9 and 13 take it."""
    from cupy_backends.cuda.libs import nvrtc

    monkeypatch.setenv("PRETEND_GPU_NVRTC", "1")
    monkeypatch.setenv("CUPY_CACHE_IN_MEMORY", "1")
    source = 'extern "C" __global__ void does_nothing() {}'
    with mock.patch.object(nvrtc, "compileProgram", wraps=nvrtc.compileProgram) as compile_program:
        cupy.RawModule(code=source, options=COMPILER_OPTIONS).compile()
    _, options = compile_program.call_args.args
    found = [option for option in options if not option.startswith(("-I", "-arch"))]
    assert sorted(found) == sorted(set(OPTIONS))
