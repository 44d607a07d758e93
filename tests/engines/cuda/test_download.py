"""A model reaches the host through pinned buffers, while the next batch of trees grows."""

import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gputrees
from gputrees.engines.cuda import CudaEngine, download
from gputrees.training.bagging import ForestGrower
from tests.core.test_threads import assert_threads_end
from tests.engines.choice import assert_same_trees, fit_on
from tests.problems import numbers

pytestmark = pytest.mark.gpu

X, Y = numbers(300)
FOREST = gputrees.RandomForestRegressor(3, max_depth=5, random_state=0)
CHUNK_BYTES = 200  # It divides no array evenly, and cuts nodes in two.


@pytest.fixture(autouse=True)
def small_chunks_and_one_tree_in_a_batch(monkeypatch):
    monkeypatch.setattr(download, "_CHUNK_BYTES", CHUNK_BYTES)
    monkeypatch.setattr(CudaEngine, "batch_draws", lambda _: 1)


@pytest.mark.parametrize("is_blocking", [True, False])
def test_a_download_waits_for_the_work_that_makes_its_arrays(cupy, is_blocking):
    targets = np.zeros((99, 2), np.int64), np.zeros(99, np.int64)
    with cupy.cuda.Stream(non_blocking=not is_blocking):
        array = 3 * cupy.arange(198).reshape(99, 2)
        download.start_download(zip([array, array[:, 1]], targets, strict=True)).wait()
    assert_array_equal(targets[0], 3 * np.arange(198).reshape(99, 2))
    assert_array_equal(targets[1], targets[0][:, 1])


@pytest.mark.parametrize("model", [FOREST, gputrees.GradientBoostingRegressor(3, max_depth=4)])
def test_a_model_arrives_whole_and_none_of_it_stays_in_pinned_memory(cupy, model):
    found = fit_on("cuda", model.set_params(random_state=0), X, Y)
    assert_same_trees(found, fit_on("array", model, X, Y))
    kinds = {cupy.cuda.runtime.pointerGetAttributes(a.ctypes.data).type for a in found.trees_}
    assert kinds == {cupy.cuda.runtime.memoryTypeUnregistered}


def test_trees_are_copied_into_pinned_memory_on_a_stream_with_no_kernel(pretend):
    with pretend.logging() as log:
        trees = fit_on("cuda", FOREST, X, Y).trees_
    copies = [each for each in log if each.name == "0 to host" and each.is_pinned]
    assert trees.nodes.nbytes <= sum(each.n_bytes for each in copies) <= trees.nbytes
    assert max(each.n_bytes for each in copies) == CHUNK_BYTES
    busy = {each.stream for each in log if each.kind == "launch"}
    assert not busy & {each.stream for each in copies}


def test_the_next_batch_grows_while_the_last_one_is_copied(monkeypatch):
    """No chunk may be copied until the second batch is finished, which would block a plain copy."""
    has_grown, were_in_time = threading.Event(), []
    grow_batch, copy_chunk = ForestGrower.grow_batch, download._copy_chunk

    def grow_and_tell(grower, engine, start, *rest, **more):
        trees = grow_batch(grower, engine, start, *rest, **more)
        if start == 1:
            has_grown.set()
        return trees

    def copy_late(*arguments):
        were_in_time.append(has_grown.wait(60))
        has_grown.set()
        copy_chunk(*arguments)

    expected = fit_on("array", FOREST, X, Y)
    monkeypatch.setattr(ForestGrower, "grow_batch", grow_and_tell)
    monkeypatch.setattr(download, "_copy_chunk", copy_late)
    assert_same_trees(fit_on("cuda", FOREST, X, Y), expected)
    assert set(were_in_time) == {True}


def test_a_copy_leaves_the_fits_queued_kernels_alone(cupy, pretend, monkeypatch):
    """The pretend device runs work only when something waits for it, as a blocking stream would."""
    has_queued, copy_chunk = threading.Event(), download._copy_chunk
    monkeypatch.setattr(download, "_copy_chunk", lambda *a: has_queued.wait() and copy_chunk(*a))
    array, target = cupy.arange(99), np.zeros(99, np.int64)
    running = download.start_download([(array, target)])
    later = (array + 1, cupy.cuda.get_current_stream().record())[1]
    has_queued.set()
    running.wait()
    assert not later.done
    assert_array_equal(target, np.arange(99))


def test_the_threads_that_copy_from_one_card_never_turn_to_another(cupy, pretend, monkeypatch):
    """CUDA takes hundreds of megabytes on any card that a thread makes its current one."""
    devices, copy_chunk = set(), download._copy_chunk

    def copy_and_look(*arguments):
        copy_chunk(*arguments)
        devices.add(pretend.current.device)

    monkeypatch.setattr(download, "_copy_chunk", copy_and_look)
    with cupy.cuda.Device(1):
        download.start_download([(cupy.arange(99), target := np.zeros(99, np.int64))]).wait()
    assert devices == {1}
    assert_array_equal(target, np.arange(99))


def test_a_failed_copy_fails_the_fit_and_leaves_no_thread(monkeypatch):
    def fail(*_):
        raise OSError("The bus is down.")

    threads = set(sys._current_frames())
    monkeypatch.setattr(download, "_copy_chunk", fail)
    with pytest.raises(OSError, match="bus"):
        fit_on("cuda", FOREST, X, Y)
    assert_threads_end(threads)
