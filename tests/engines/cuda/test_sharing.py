"""A GPU is shared with other streams, devices, allocators and processes, and may be old or full."""

import multiprocessing
import os
import subprocess
import sys
import threading
from contextlib import ExitStack

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import gputrees
from gputrees.engines import choice, gpus
from gputrees.engines.cuda import cuda_engine

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error::RuntimeWarning")]

X = np.random.default_rng(0).normal(size=(3000, 5)).astype(np.float32)
Y = X[:, 0] * X[:, 1]
FOREST = gputrees.RandomForestRegressor(3, max_depth=4, random_state=0)
OUT_OF_BAG = gputrees.RandomForestRegressor(30, max_depth=1, oob_score=True, random_state=0)
BOOSTER = gputrees.GradientBoostingRegressor(3, max_depth=3, random_state=0)
each_model = pytest.mark.parametrize("model", [FOREST, BOOSTER], ids=["forest", "booster"])


def fitted(model, X=X, **settings):
    return clone(model).set_params(**settings).fit(X, Y)


def on_cpu(model):
    return fitted(model, device="cpu", engine="array")


@pytest.fixture
def pool(cupy):
    """CuPy's pool, with nothing idle in it."""
    fitted(FOREST)
    cupy.get_default_memory_pool().free_all_blocks()
    return cupy.get_default_memory_pool()


@pytest.fixture
def card(pretend, pool):
    """The first pretend card, as gputrees has not yet seen it. Changes to it are undone."""
    card, before = pretend.cards[0], vars(pretend.cards[0]).copy()
    gpus._card_problem.cache_clear()
    choice._warn_once.cache_clear()
    yield card
    card.capability, card.total_bytes = before["capability"], before["total_bytes"]
    gpus._card_problem.cache_clear()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("device", ["auto", "cuda"])
@each_model
def test_a_forked_worker_predicts_and_saves_with_no_cuda_call(cupy, model, device, tmp_path):
    many_rows, expected = np.tile(X, (40, 1)), np.tile(on_cpu(model).predict(X), 40)
    model = fitted(model, cupy.asarray(X), device=device).set_params(engine="array")

    def child():
        sys.modules["cupy"] = mock_cupy = Untouchable()
        assert_array_equal(model.predict(many_rows), expected)
        model.save(tmp_path / "model")
        with pytest.raises(RuntimeError, match=r"forked.*spawn"):
            fitted(FOREST, device="cuda")
        assert not mock_cupy.was_touched

    class Untouchable:
        was_touched, ndarray = False, cupy.ndarray

        def __getattr__(self, name):
            self.was_touched |= not name.startswith("__")
            raise AttributeError(name)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0
    assert gputrees.same_model(gputrees.load(tmp_path / "model"), model)


@pytest.mark.usefixtures("pretend")
@pytest.mark.parametrize("has_streams", [False, True])
@pytest.mark.parametrize("device", ["cuda:0", "cpu"])
@each_model
def test_a_table_on_another_device_gets_finished_predictions(cupy, model, device, has_streams):
    reference = on_cpu(model)
    with ExitStack() as stack:
        for index in (1, 0) * has_streams:
            stack.enter_context(cupy.cuda.Device(index))
            stack.enter_context(cupy.cuda.Stream(non_blocking=True))
        with cupy.cuda.Device(1):
            table = cupy.asarray(X)[:, ::-1].copy()[:, ::-1]
        model = fitted(model, table, device=device, engine="array" if device == "cpu" else "fused")
        found = [model.predict(table)]
        if hasattr(model, "staged_predict"):
            found.append(list(model.staged_predict(table))[-1])
    assert gputrees.same_model(model, reference)
    for predictions in found:
        assert predictions.device.id == 1
        assert_array_equal(predictions.get(), reference.predict(X))


@each_model
def test_a_model_uploaded_on_one_stream_is_whole_on_another(cupy, model):
    """The second thread comes between the first one's upload and the end of its prediction."""
    model, engine = on_cpu(model), cuda_engine(0)
    expected, found = model.predict(X), []
    with cupy.cuda.Stream(non_blocking=True) as first_stream:
        next(model._fit.model.parts(engine))

    def predict():
        with cupy.cuda.Stream(non_blocking=True):
            found.append(model.set_params(device="cuda", engine="fused").predict(X))

    thread = threading.Thread(target=predict)
    thread.start()
    thread.join()
    first_stream.synchronize()
    assert_array_equal(found, [expected])


@each_model
def test_predictions_made_on_one_stream_can_be_read_on_another(cupy, model):
    model = fitted(model)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        predictions = model.predict(cupy.asarray(X))
    assert_array_equal(predictions.get(), model.predict(X))
    stream.synchronize()


def test_a_card_below_capability_7_is_passed_over_by_auto_and_explained_by_cuda(card):
    card.capability = 6, 1
    with pytest.warns(RuntimeWarning, match=r"capability 6\.1.*7\.0"):
        model = fitted(FOREST, engine="array")
    assert model.device_ == "cpu"
    with pytest.raises(RuntimeError, match=r'device="cuda".*capability 6\.1.*7\.0'):
        fitted(FOREST, device="cuda")
    assert_array_equal(model.set_params(device="cuda").predict(X), on_cpu(FOREST).predict(X))
    assert fitted(FOREST, device="cuda:1").device_ == "cuda:1"


def test_a_card_of_capability_7_is_used(card):
    card.capability = 7, 0
    assert fitted(FOREST).device_ == "cuda:0"


@pytest.mark.parametrize("n_free", [0, 50_000, 400_000])
@each_model
def test_auto_takes_the_cpu_only_while_the_card_has_no_room(card, model, n_free):
    total, card.total_bytes = card.total_bytes, card.used_bytes + n_free
    with pytest.warns(RuntimeWarning, match="Using the CPU.*(no room|memory is full)") as caught:
        found = fitted(model, engine="array")
    assert {warning.filename for warning in caught} == {__file__}
    assert found.device_ == "cpu"
    assert gputrees.same_model(found, on_cpu(model))
    with pytest.raises((MemoryError, RuntimeError), match='device="cpu"'):
        fitted(model, device="cuda", engine="array")
    card.total_bytes = total
    assert fitted(model).device_ == "cuda:0"


def test_auto_predicts_on_the_cpu_when_the_card_has_filled_up(card):
    model, many_rows = fitted(FOREST).set_params(engine="array"), np.tile(X, (40, 1))
    card.total_bytes = card.used_bytes
    with pytest.warns(RuntimeWarning, match="no room"):
        assert_array_equal(model.predict(many_rows), np.tile(on_cpu(FOREST).predict(X), 40))


class Reserve:
    """An allocator that has taken its memory from the driver beforehand, as RMM's pool does."""

    def __init__(self, cupy, n_bytes):
        self.pool = cupy.cuda.MemoryPool()
        # While this small array lives, the pool cannot give the rest of its block back.
        self.pool.malloc(n_bytes)
        self.first, self.largest = self.pool.malloc(1), 0

    def __call__(self, n_bytes):
        self.largest = max(self.largest, n_bytes)
        if n_bytes > self.pool.free_bytes():
            raise MemoryError("std::bad_alloc")
        return self.pool.malloc(n_bytes)


@each_model
def test_a_fit_can_live_in_another_allocators_reserve(cupy, card, model):
    reserve = Reserve(cupy, 2**26)
    card.total_bytes = card.used_bytes
    with cupy.cuda.using_allocator(reserve):
        assert gputrees.same_model(fitted(model, device="cuda"), on_cpu(model))
    assert reserve.largest < 20 * X.nbytes


@each_model
def test_a_fit_too_large_for_the_reserve_is_refused_before_it_starts(cupy, card, model):
    reserve = Reserve(cupy, X.nbytes)
    card.total_bytes = card.used_bytes
    with cupy.cuda.using_allocator(reserve), pytest.raises(MemoryError, match="needs at least"):
        fitted(model, device="cuda")


class Managed:
    """An allocator that grants any size, as the one that `cudf.pandas` installs does."""

    def __init__(self, cupy):
        self.pool, self.largest = cupy.cuda.MemoryPool(cupy.cuda.malloc_managed), 0

    def __call__(self, n_bytes):
        self.largest = max(self.largest, n_bytes)
        assert n_bytes < 2**28, "On a card, asking for more than it has can hang it."
        return self.pool.malloc(n_bytes)


@each_model
def test_a_managed_allocator_is_asked_only_for_what_the_job_needs(cupy, model):
    with cupy.cuda.using_allocator(managed := Managed(cupy)):
        assert cuda_engine(0).free_bytes() > 0 == managed.largest
        found = fitted(model, device="cuda")
        assert_array_equal(found.predict(X), on_cpu(model).predict(X))
    assert managed.largest < 2**24


@each_model
def test_a_managed_allocator_is_not_asked_for_more_than_the_card_has_free(cupy, card, model):
    card.total_bytes, managed = card.used_bytes + X.nbytes, Managed(cupy)
    with cupy.cuda.using_allocator(managed), pytest.raises(MemoryError, match="needs at least"):
        fitted(model, device="cuda")
    assert managed.largest <= X.nbytes


def test_only_the_pool_in_use_counts_toward_free_memory(cupy, card, pool):
    other = cupy.cuda.MemoryPool()
    pool.malloc(2**24), other.malloc(2**26)
    card.total_bytes = card.used_bytes + 2**22
    pool.set_limit(pool.total_bytes())
    try:
        for allocator, expected in ((other.malloc, 2**26 + 2**22), (None, 2**22)):
            with cupy.cuda.using_allocator(allocator):
                assert cuda_engine(0).free_bytes() == expected
    finally:
        pool.set_limit(0)


def test_with_no_pool_a_full_card_still_sends_auto_to_the_cpu(cupy, card):
    card.total_bytes = card.used_bytes + 400_000
    with cupy.cuda.using_allocator(None), pytest.warns(RuntimeWarning, match="no room"):
        assert fitted(FOREST, engine="array").device_ == "cpu"


@pytest.mark.parametrize("is_on_device", [False, True])
@pytest.mark.parametrize(
    "model", [FOREST, OUT_OF_BAG, BOOSTER], ids=["forest", "scored", "booster"]
)
def test_a_fit_leaves_nothing_on_the_device(cupy, pool, model, is_on_device):
    table = cupy.asarray(X) if is_on_device else X
    before = pool.total_bytes()
    model = fitted(model, table)
    assert model.device_ == "cuda:0"
    assert pool.total_bytes() <= before
    model.set_params(warm_start=True, n_estimators=model.n_estimators + 1).fit(table, Y)
    assert pool.total_bytes() <= before


def test_the_first_fit_of_a_process_leaves_nothing_on_the_device():
    """It imports what CuPy left for later. Some of that keeps an error, and so the frames."""
    code = """
import cupy, numpy, gputrees
X = numpy.float32(numpy.arange(40).reshape(20, 2))
gputrees.DecisionTreeRegressor(device="cuda").fit(cupy.asarray(X), X[:, 0])
print(cupy.get_default_memory_pool().used_bytes())
"""
    assert subprocess.check_output([sys.executable, "-c", code]) == b"0\n"


@pytest.mark.usefixtures("pretend")
def test_a_kernel_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    code = "from gputrees.engines.choice import choose_gpu; print(choose_gpu('cuda', None, True))"
    settings = {"CUPY_CACHE_DIR": str(tmp_path / "file" / "cache"), "PRETEND_GPU_NVRTC": "1"}
    assert (
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | settings) == b"0\n"
    )
