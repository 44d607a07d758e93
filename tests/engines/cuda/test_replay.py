"""A boosting round is recorded once, and replayed."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone, is_classifier

import gputrees
from gputrees import GradientBoostingClassifier, GradientBoostingRegressor
from gputrees.engines.cuda.replay import Replay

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
    "absolute-error": GradientBoostingRegressor(loss="absolute_error", max_depth=2),
    "huber": GradientBoostingRegressor(loss="huber", max_depth=2),
    "function": GradientBoostingRegressor(loss=lambda y, raw: (raw - y, 1.0), max_depth=2),
    "unlimited": GradientBoostingRegressor(max_depth=None),
    "array-engine": GradientBoostingRegressor(max_depth=2, engine="array"),
}


def fitted(model, n_rounds, **settings):
    model = clone(model).set_params(n_estimators=n_rounds, random_state=0, verbose=0, **settings)
    return model.fit(X, Y if is_classifier(model) else Y.astype(float))


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_rounds_give_the_cpus_model_whether_or_not_they_can_be_replayed(model):
    found, expected = fitted(model, 5), fitted(model, 5, device="cpu", engine="array")
    assert found.device_ == "cuda:0"
    assert gputrees.same_model(found, expected)
    for name in ("loss_history_", "validation_history_"):
        assert_array_equal(getattr(found, name, 0), getattr(expected, name, 0))


def test_kept_results_outlive_later_calls_and_other_allocations(cupy):
    replay, kept = Replay(cupy.zeros(1), lambda: 2**16), []
    for number in range(40):
        arguments = cupy.arange(3) + number, cupy.asarray([number])
        kept += replay.keep(replay(lambda large, small: 2 * large + small, *arguments))
        cupy.full(3, -1)
    assert_array_equal(cupy.stack(kept).get(), 3 * np.arange(40)[:, None] + [0, 2, 4])


@pytest.mark.parametrize(
    ("work", "n_graphs"),
    [
        (lambda cupy, total: total + 1, 2),
        (lambda cupy, total: total + 1 + 0 * int(total[0]), 0),
        (lambda cupy, total: total + cupy.asarray([1]), 0),
        (lambda cupy, total: total + cupy.ones(2**20, int)[:1], 0),
    ],
    ids=["recorded", "a read", "an upload", "too large"],
)
def test_work_is_done_once_for_each_call_even_if_its_recording_fails(cupy, pretend, work, n_graphs):
    total, n_calls = cupy.zeros(1, int), cupy.zeros(1, int)

    def step():
        n_calls[...] += 1
        total[...] = work(cupy, total)

    replay = Replay(total, lambda: 2**20)
    with pretend.logging() as log:
        for _ in range(3):
            replay(step)
    assert (total.item(), n_calls.item()) == (3, 3)
    assert [entry.kind for entry in log].count("graph") == n_graphs
