"""Memory, threads and Ctrl-C."""

import gc
import os
import signal
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from scipy.sparse import coo_array, random_array
from sklearn.base import clone

import gputrees as gt
from gputrees.engines.cpu import CpuEngine
from gputrees.model import prediction
from gputrees.training import bagging, rounds
from gputrees.training.links import Link
from gputrees.training.memory import least_bytes
from tests.core.test_threads import assert_threads_end
from tests.engines.choice import MAKERS, assert_same_trees, fit_on, using
from tests.problems import classes_of, numbers

X, Y = numbers(500)


class Watched:
    """An engine with this much memory free, which fails a batch of more trees than `most_trees`."""

    def __init__(self, engine, free=2**40, most_trees=10**9, most_rows=10**9):
        self.engine, self.free, self.most_trees, self.most_rows = (
            engine,
            free,
            most_trees,
            most_rows,
        )
        self.batches = []

    def __getattr__(self, name):
        return getattr(self.engine, name)

    def alone(self):
        return self

    def free_bytes(self):
        return self.free

    def start(self, table, targets, rule, batch):
        if len(batch.roots) > self.most_trees:
            raise MemoryError("no room")
        self.batches.append(len(batch.roots))
        return self.engine.alone().start(table, targets, rule, batch)

    def add_leaves(self, trees, cells, *rest):
        if len(cells) > self.most_rows:
            raise MemoryError
        self.engine.add_leaves(trees, cells, *rest)


def test_the_model_is_the_same_whatever_memory_allows(engine):
    forest = gt.RandomForestRegressor(8, max_depth=4, random_state=0)
    roomy = Watched(MAKERS[engine]())
    expected = fit_on(roomy, forest, X, Y)
    capped, failing = (
        Watched(MAKERS[engine](), free=120_000),
        Watched(MAKERS[engine](), most_trees=3),
    )
    for limited in (capped, failing):
        assert_same_trees(fit_on(limited, forest, X, Y), expected)
        assert max(limited.batches) < max(roomy.batches)


def test_predictions_are_the_same_in_blocks_of_rows_and_of_trees(monkeypatch):
    forest = gt.RandomForestRegressor(30, oob_score=True, random_state=0).fit(X, Y)
    expected = forest.predict(X), forest.apply(X)
    monkeypatch.setattr(prediction, "SMALL_BYTES", 0)
    small = Watched(CpuEngine(), free=forest.trees_.nbytes, most_rows=70)
    small.name = "a small device"
    with using(small):
        np.testing.assert_array_equal(forest.predict(X), expected[0])
        np.testing.assert_array_equal(forest.apply(X), expected[1])
    blocked = fit_on(small, forest, X, Y)
    np.testing.assert_array_equal(blocked.oob_prediction_, forest.oob_prediction_)


@pytest.mark.parametrize("model", [gt.RandomForestRegressor(), gt.GradientBoostingRegressor()])
def test_a_job_that_cannot_fit_is_refused_before_it_starts(model):
    tiny = Watched(CpuEngine(), free=1000)
    with pytest.raises(MemoryError, match=r"at least [\d,]+ bytes.*1,000 bytes free.*fewer rows"):
        fit_on(tiny, model, X, Y)
    assert not tiny.batches


@pytest.mark.parametrize("model", [gt.RandomForestRegressor(), gt.GradientBoostingRegressor()])
def test_a_table_that_cannot_fit_is_refused_before_it_is_scanned(model):
    """A scan would find the infinity."""
    shape = 2**31 - 1, 10**5
    with pytest.raises(
        MemoryError, match=f"100,000 columns needs at least {least_bytes(*shape):,}"
    ):
        model.fit(np.broadcast_to(np.inf, shape), np.broadcast_to(0.0, shape[0]))


def test_a_sparse_table_is_not_refused_for_its_width():
    wide = coo_array(([np.inf], ([0], [0])), shape=(10**5, 2**24))
    with pytest.raises(ValueError, match="inf"):
        gt.RandomForestRegressor().fit(wide, np.zeros(10**5))


def test_a_tree_that_cannot_fit_is_explained():
    with pytest.raises(MemoryError, match=r"one tree ran out of memory: no room\..*max_depth"):
        fit_on(Watched(CpuEngine(), most_trees=0), gt.RandomForestRegressor(), X, Y)


def test_a_failed_allocation_is_reported_with_its_cause_and_true_figures():
    failing = Watched(CpuEngine(), free=10**12, most_trees=0)
    expected = f"no room.*take {least_bytes(*X.shape):,} bytes.*has {10**12:,} bytes free"
    with pytest.raises(MemoryError, match=expected):
        fit_on(failing, gt.GradientBoostingRegressor(), X, Y)


def test_a_memory_mapped_table_gives_the_same_model(tmp_path):
    np.save(tmp_path / "X.npy", cells := (X * 30 + 128).astype(np.uint8))
    forest, mapped = gt.RandomForestRegressor(3, random_state=0), np.load(tmp_path / "X.npy", "r")
    assert_same_trees(fit_on("cpu", forest, mapped, Y), fit_on("cpu", forest, cells, Y))


@pytest.mark.parametrize(
    ("model", "module", "name"),
    [
        (gt.RandomForestRegressor(n_jobs=3), bagging, "draws_of"),
        (gt.GradientBoostingRegressor(n_jobs=3), rounds, "grow"),
    ],
)
def test_ctrl_c_stops_a_fit_and_leaves_nothing_behind(model, module, name, monkeypatch, ctrl_c):
    large, y = numbers(40_000)
    before = dict(vars(model.set_params(n_estimators=2).fit(X, Y).set_params(n_estimators=5000)))
    threads, begin, n_started = set(sys._current_frames()), getattr(module, name), []

    def interrupting(*arguments):
        n_started.append(1)
        if len(n_started) == 5:
            os.kill(os.getpid(), signal.SIGINT)
        return begin(*arguments)

    monkeypatch.setattr(module, name, interrupting)
    with pytest.raises(KeyboardInterrupt):
        model.fit(large, y)
    assert len(n_started) < 20
    assert_threads_end(threads)
    assert vars(model) == before


def _traced(work):
    """The bytes that `work` leaves behind, and the most that it held."""
    gc.collect()
    gc.disable()  # Arrays held by a cycle would pile up on a GPU long before a collection.
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()


@pytest.mark.parametrize(
    "model",
    [gt.RandomForestRegressor(2, max_depth=3), gt.GradientBoostingRegressor(2, max_depth=3)],
)
def test_200_fits_do_not_pile_up_memory(model):
    large, y = numbers(4000)
    model.fit(large, y)
    left, _ = _traced(lambda: [model.fit(large, y) for _ in range(200)])
    assert left < 4 * large.nbytes


@pytest.mark.gpu
def test_200_fits_do_not_pile_up_device_memory():
    import cupy

    forest, pool = (
        gt.RandomForestRegressor(4, max_depth=3, device="cuda"),
        cupy.get_default_memory_pool(),
    )
    used = [(forest.fit(X, Y), pool.used_bytes())[1] for _ in range(200)]
    assert used[-1] <= 2 * used[1]


def test_out_of_bag_memory_does_not_grow_with_the_trees():
    large, signal = numbers(20_000)
    y, peaks = classes_of(signal, 2), []
    for n_trees in (40, 40, 400):
        forest = gt.RandomForestClassifier(
            n_trees, max_depth=1, oob_score=True, n_jobs=1, random_state=0
        )
        peaks.append(_traced(lambda forest=forest: forest.fit(large, y))[1])
    assert peaks[2] < 1.2 * peaks[1]


def _tell_free(monkeypatch, free):
    """The machine has this much, less what is being traced."""

    def virtual_memory():
        return SimpleNamespace(available=free - tracemalloc.get_traced_memory()[0])

    monkeypatch.setattr(psutil, "virtual_memory", virtual_memory)


def _noise(n_rows, n_columns, n_classes=0):
    rng = np.random.default_rng(0)
    y = rng.permutation(n_rows) % n_classes if n_classes else rng.normal(size=n_rows)
    return rng.normal(size=(n_rows, n_columns)), y


class Offset(gt.GradientBoostingClassifier):
    def fit(self, X, y):
        return super().fit(X, y, offset=1.0)


DEEP = {"max_depth": None, "min_samples_leaf": 1, "l2_regularization": 0.0}
# A model, its data, and the words of its refusal.
HUNGRY = {
    "out-of-bag": (
        gt.RandomForestClassifier(20, max_depth=2, oob_score=True),
        (6000, 2, 500),
        "6,000 × 500 out-of-bag",
    ),
    "deep boosting": (gt.GradientBoostingRegressor(3, **DEEP), (40_000, 2), "nodes in round"),
    "long boosting": (gt.GradientBoostingRegressor(25, **DEEP), (5000, 2), "fewer rounds"),
    "many classes": (
        gt.GradientBoostingClassifier(2, max_depth=2, subsample=0.9),
        (4000, 2, 100),
        "each of the 100 classes",
    ),
    "a loss function": (
        gt.GradientBoostingClassifier(2, max_depth=2, loss=lambda y, raw: (np.tanh(raw) - 0.5, 1)),
        (2000, 2, 100),
        "each of the 100 classes",
    ),
    "offsets": (Offset(2, max_depth=2), (2000, 2, 100), "each of the 100 classes"),
    "histogram pool": (
        gt.GradientBoostingRegressor(1, max_depth=9, min_samples_leaf=2),
        (12_000, 100),
        "12,000 rows and 100 columns",
    ),
    "distinct values": (gt.RandomForestRegressor(2, max_depth=2), (20_000, 60), "60 columns"),
    "large forest": (gt.RandomForestRegressor(60), (4000, 2), "A model of 60 trees"),
}


@pytest.mark.filterwarnings("ignore:.*in every tree's bag")
@pytest.mark.parametrize("name", HUNGRY)
def test_a_fit_stays_within_the_free_memory_or_is_refused(name, monkeypatch):
    model, shape, words = HUNGRY[name]
    data, refusals, free = _noise(*shape), [], 2**22
    expected = model.set_params(n_jobs=1, device="cpu", random_state=0).fit(*data).trees_

    def fit():
        try:
            fitted.append(clone(model).fit(*data))
        except MemoryError as error:
            refusals.append(str(error))

    fitted = []
    while not fitted:
        _tell_free(monkeypatch, free)
        # The trace also counts Python's own tables, which may grow at any time.
        assert _traced(fit)[1] < 1.2 * free + 2**20
        free = free * 3 // 2
    assert any(words in refusal for refusal in refusals)
    np.testing.assert_array_equal(fitted[0].trees_.nodes, expected.nodes)


def test_staged_predictions_of_a_sparse_table_take_the_memory_of_one_prediction(monkeypatch):
    table = random_array((3000, 500), density=0.02, format="csr", rng=0)
    model = gt.GradientBoostingRegressor(5, max_depth=2).fit(table, table.sum(axis=1))
    expected = list(model.staged_predict(table))
    monkeypatch.setattr(prediction, "_BLOCK_BYTES", 2**19)
    monkeypatch.setattr("gputrees.estimators.base_booster._STAGED_NUMBERS", 2 * 3000)
    _, staged = _traced(lambda: sum(1 for _ in model.staged_predict(table)))
    assert staged < 3 * _traced(lambda: model.predict(table))[1] < table.toarray().nbytes / 2
    np.testing.assert_array_equal(list(model.staged_predict(table)), expected)
    np.testing.assert_array_equal(expected[-1], model.predict(table))


@pytest.mark.gpu
def test_a_gpu_applies_the_link_to_rows_from_the_host(cupy, monkeypatch):
    model = gt.GradientBoostingClassifier(2, device="cuda").fit(X, Y > 0)
    inverse, kinds = Link.inverse, set()
    monkeypatch.setattr(
        Link, "inverse", lambda link, raw: kinds.add(type(raw)) or inverse(link, raw)
    )
    for found in model.predict_proba(X), model.predict(X), *model.staged_predict_proba(X):
        assert isinstance(found, np.ndarray)
    assert kinds == {cupy.ndarray}


def test_rounds_that_early_stopping_will_skip_need_no_room(monkeypatch):
    _tell_free(monkeypatch, 2**25)
    model = gt.GradientBoostingRegressor(20_000, n_iter_no_change=20, **DEEP)
    assert model.fit(*_noise(2000, 2)).n_estimators_ < 100
