"""The pretend device shows the faults that it is there to show."""

import multiprocessing
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("pretend")]

STORE = 'extern "C" __global__ void store(int* at, long long offset) { at[offset] = 1; }'


@pytest.fixture
def stream(cupy):
    return cupy.cuda.Stream(non_blocking=True)


def test_another_stream_reads_rubbish_unless_it_waits(cupy, stream):
    values = cupy.zeros(100, np.int64)
    cupy.cuda.Device().synchronize()
    with stream:
        values += 7
    assert not values.any()
    cupy.cuda.get_current_stream().wait_event(stream.record())
    assert (values == 7).all()


def test_the_legacy_stream_waits_for_a_blocking_one(cupy):
    with cupy.cuda.Stream() as blocking:
        values = cupy.arange(5)
    assert values.tolist() == [0, 1, 2, 3, 4]
    assert blocking.done


def test_a_copy_to_another_device_waits_for_nothing(cupy):
    values = cupy.zeros(100, np.int64)
    cupy.cuda.Device().synchronize()
    values += 7
    with cupy.cuda.Device(1):
        assert not cupy.asarray(values).any()
        values.device.synchronize()
        assert (cupy.asarray(values) == 7).all()


def test_the_log_has_each_copy_launch_and_wait(cupy, pretend):
    with pretend.logging() as log:
        cupy.negative(cupy.asarray(np.arange(4))).get()
    assert [(each.kind, each.name, each.n_bytes) for each in log if each.stream] == [
        ("copy", "host to 0", 32),
        ("launch", "cupy_negative__int64_int64", 0),
        ("copy", "0 to host", 32),
        ("wait", "", 0),
    ]


def test_memory_ends_where_the_card_says(cupy, pretend, monkeypatch):
    card = pretend.cards[0]
    cupy.get_default_memory_pool().free_all_blocks()
    monkeypatch.setattr(card, "total_bytes", card.used_bytes + 2**26)
    kept = cupy.empty(2**26, np.uint8)
    assert kept.device.mem_info == (0, card.total_bytes)
    with pytest.raises(MemoryError):
        cupy.empty(2**26, np.uint8)


def test_a_kernels_fault_is_raised_by_the_next_wait(cupy):
    store = cupy.RawKernel(STORE, "store")
    store((1,), (1,), (cupy.zeros(1, np.int32), 2**50))
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="IllegalAddress"):
        cupy.cuda.Device().synchronize()


def test_a_launch_must_ask_for_over_48_kb_of_shared_memory(cupy):
    store, values = cupy.RawKernel(STORE, "store"), cupy.zeros(1, np.int32)
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="InvalidValue"):
        store((1,), (1,), (values, 0), shared_mem=2**16)
    store.max_dynamic_shared_size_bytes = 2**16
    store((1,), (1,), (values, 0), shared_mem=2**16)
    assert values[0] == 1


def test_half_floats_round_as_numpys_do(cupy):
    rng = np.random.default_rng(0)
    values = np.r_[rng.normal(size=999) * 2.0 ** rng.integers(-28, 18, 999), 0, np.inf, np.nan]
    with np.errstate(over="ignore"):
        expected = values.astype("f4").astype("f2")
    halves = cupy.asarray(values, "f4").astype("f2")
    assert_array_equal(halves.get(), expected)
    assert_array_equal(halves.astype("f4").get(), expected)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_cannot_use_cuda(cupy):
    def child():
        with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="InitializationError"):
            cupy.zeros(1)

    cupy.zeros(1)
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0


def test_a_new_process_takes_its_cards_from_the_environment_and_exits_cleanly(tmp_path):
    code = """
import cupy
kept = cupy.arange(3) + 1
print(cupy.cuda.runtime.getDeviceCount(), kept.device.compute_capability, kept.device.mem_info[1])
"""
    settings = {
        "CUDA_VISIBLE_DEVICES": "1",
        "PRETEND_GPU_CAPABILITY": "8.6",
        "PRETEND_GPU_MEMORY": "9000",
    }
    process = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=os.environ | settings, capture_output=True
    )
    assert (process.returncode, process.stdout, process.stderr) == (0, b"1 86 9000\n", b"")


def test_a_graph_runs_nothing_until_it_is_launched_and_then_all_each_time(cupy, stream):
    with stream:
        values = cupy.zeros(3, np.int64)
        stream.begin_capture()
        values += 2
        values *= 3
        graph = stream.end_capture()
        assert not values.any()
        graph.launch()
        graph.launch()
        assert values.tolist() == [24, 24, 24]


@pytest.mark.parametrize(
    "refused",
    [
        lambda cupy: cupy.cuda.get_current_stream().synchronize(),
        lambda cupy: cupy.cuda.get_current_stream().done,
        lambda cupy: cupy.cuda.Device().synchronize(),
        lambda cupy: cupy.cuda.Stream.null.record(),
        lambda cupy: cupy.cuda.runtime.malloc(8),
    ],
    ids=["stream wait", "stream query", "device wait", "legacy stream", "allocation"],
)
def test_a_call_that_cuda_refuses_in_a_capture_breaks_that_capture(cupy, refused):
    with cupy.cuda.Stream() as blocking:
        blocking.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
        with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="StreamCapture"):
            refused(cupy)
        with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="Invalidated"):
            blocking.end_capture()
