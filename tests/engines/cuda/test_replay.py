"""A boosting round is recorded once, and replayed."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone, is_classifier

import gputrees
from benchmarks.replays import counting_replays
from gputrees import GradientBoostingClassifier, GradientBoostingRegressor
from gputrees.engines.cuda import CudaEngine
from gputrees.engines.cuda.replay import Replay, needs_host

pytestmark = pytest.mark.gpu

_rng = np.random.default_rng(0)
X = np.column_stack([_rng.normal(size=(300, 3)), _rng.integers(0, 5, 300)]).astype(np.float32)
Y = np.digitize(X[:, 0] + np.sin(X[:, 3]) + _rng.normal(size=300), [-0.5, 0.5])
MODELS = {
    "squared-error": GradientBoostingRegressor(max_depth=8, min_samples_leaf=1),
    "poisson": GradientBoostingRegressor(loss="poisson", max_depth=2),
    "sampled": GradientBoostingRegressor(subsample=0.5, max_features=2, max_depth=2),
    "limited": GradientBoostingRegressor(
        loss="tweedie",
        max_depth=2,
        max_features_per_tree=2,
        l1_regularization=2,
        min_child_weight=30,
        min_weight_fraction_leaf=0.1,
        min_impurity_decrease=0.01,
    ),
    "monotone": GradientBoostingRegressor(loss="poisson", monotonic_cst=[1, -1, 0, 1], max_depth=3),
    "classes-and-categories": GradientBoostingClassifier(categorical_features=[3], max_depth=3),
    "stopping": GradientBoostingClassifier(n_iter_no_change=9, max_depth=2),
    "gamma": GradientBoostingRegressor(loss="gamma", max_depth=2),
    "leaf-limit": GradientBoostingClassifier(max_leaf_nodes=12, min_samples_leaf=2),
    "many-leaves": GradientBoostingRegressor(max_leaf_nodes=280),
    "exact": GradientBoostingRegressor(max_bins=None, max_depth=2),
    "absolute-error": GradientBoostingRegressor(loss="absolute_error", max_depth=2),
    "huber": GradientBoostingRegressor(loss="huber", max_depth=2),
    "function": GradientBoostingRegressor(loss=lambda y, raw: (raw - y, 1.0), max_depth=2),
    "unlimited": GradientBoostingRegressor(max_depth=None),
    "array-engine": GradientBoostingRegressor(
        max_depth=2, categorical_features=[3], engine="array"
    ),
}
# These read from the device while their trees grow.
NOT_REPLAYED = {"many-leaves", "exact", "absolute-error", "huber", "unlimited", "array-engine"}


def fitted(model, n_rounds, **settings):
    model = clone(model).set_params(n_estimators=n_rounds, random_state=0, verbose=0, **settings)
    return model.fit(X, Y if is_classifier(model) else Y + 0.5)


@pytest.mark.parametrize("name", MODELS)
def test_every_round_after_the_first_is_replayed_if_it_can_be_and_gives_the_cpus_model(name):
    with counting_replays() as launches:
        found = fitted(MODELS[name], 5)
    assert launches["trees"] == (0 if name in NOT_REPLAYED else 4)
    assert launches["derivatives"] == {"function": 0, "stopping": 10}.get(name, 5)
    expected = fitted(MODELS[name], 5, device="cpu", engine="array")
    assert found.device_ == "cuda:0"
    assert gputrees.same_model(found, expected)
    for history in ("loss_history_", "validation_history_"):
        assert_array_equal(getattr(found, history, 0), getattr(expected, history, 0))


def test_a_failed_recording_warns_at_the_users_line_with_its_cause(cupy, monkeypatch):
    def add_steps_and_wait(*arguments):
        add_steps(*arguments)
        cupy.cuda.get_current_stream().synchronize()

    add_steps, model = CudaEngine.add_steps, MODELS["poisson"]
    monkeypatch.setattr(CudaEngine, "add_steps", add_steps_and_wait)
    with pytest.warns(RuntimeWarning, match="CUDA graph.*StreamCaptureUnsupported") as caught:
        found = fitted(model, 4)
    assert [warning.filename for warning in caught] == [__file__]
    assert gputrees.same_model(found, fitted(model, 4, device="cpu", engine="array"))


def test_kept_results_outlive_later_calls_and_other_allocations(cupy):
    replay, kept = Replay(cupy.zeros(1), lambda: 2**16), []
    for number in range(40):
        arguments = cupy.arange(3) + number, cupy.asarray([number])
        kept += replay.keep(replay(lambda large, small: 2 * large + small, *arguments))
        cupy.full(3, -1)
    assert_array_equal(cupy.stack(kept).get(), 3 * np.arange(40)[:, None] + [0, 2, 4])


@pytest.mark.parametrize(
    ("work", "n_graphs", "n_warnings"),
    [
        (lambda cupy, total: total + 1, 2, 0),
        (lambda cupy, total: needs_host(total) or total + 1 + 0 * int(total[0]), 0, 0),
        (lambda cupy, total: total + cupy.ones(2**20, int)[:1], 0, 0),
        (lambda cupy, total: total + 1 + 0 * int(total[0]), 0, 1),
        (lambda cupy, total: total + cupy.asarray([1]), 0, 1),
    ],
    ids=["recorded", "a read by design", "too large", "a read", "an upload"],
)
def test_work_is_done_once_for_each_call_even_if_its_recording_fails(
    cupy, work, n_graphs, n_warnings
):
    total, n_calls = cupy.zeros(1, int), cupy.zeros(1, int)

    def step():
        n_calls[...] += 1
        total[...] = work(cupy, total)

    replay = Replay(total, lambda: 2**20)
    with counting_replays() as launches, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(3):
            replay(step)
    assert (total.item(), n_calls.item()) == (3, 3)
    assert (launches.total(), len(caught)) == (n_graphs, n_warnings)
