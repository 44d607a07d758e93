import json

import numpy as np
import pytest

from benchmarks import datasets, frames, ratios
from benchmarks.__main__ import main
from benchmarks.suites.spread import two_against


@pytest.mark.parametrize(
    ("name", "shape", "n_classes", "leaks"),
    [
        ("flights", (327_346, 14), 2, "dep_time dep_delay arr_time arr_delay air_time"),
        ("diamonds", (53_940, 9), 0, "rownames price"),
        ("ames", (2_930, 79), 0, "rownames Order PID price"),
        ("mnist", (5_000, 784), 10, "pixel_784"),
    ],
)
def test_a_real_set_has_its_stated_shape_and_no_leaking_column(name, shape, n_classes, leaks):
    data = datasets.load(name, raw=True)
    assert (len(data.X_train) + len(data.X_test), data.X_train.shape[1]) == shape
    assert not set(leaks.split()) & set(data.X_train.columns)
    assert (len(np.unique(data.y_train)) if data.is_classification else 0) == n_classes
    assert np.isfinite(datasets.ordinal_codes(data.X_test)).all()


@pytest.mark.parametrize(
    ("name", "n_columns"), [("binary", 28), ("multiclass", 54), ("regression", 20)]
)
def test_a_generated_set_scales_and_is_the_same_every_time(name, n_columns):
    first, second = datasets.load(name, scale=0.01), datasets.load(name, scale=0.01)
    assert first.X_train.shape == (2_000, n_columns)
    np.testing.assert_array_equal(first.y_test, second.y_test)


RESULTS = [
    {"dataset": "a", "label": "gputrees", "time": 1.0, "score": 0.91, "loss": 0.99},
    {"dataset": "a", "label": "one", "time": 8.0, "score": 0.90, "loss": 1.0},
    {"dataset": "a", "label": "other", "time": 9.0},
    {"dataset": "b", "label": "gputrees", "time": 2.0, "score": 0.795, "loss": 2.06},
    {"dataset": "b", "label": "one", "time": 6.0, "score": 0.80, "loss": 2.0},
    {"dataset": "b", "label": "other", "time": 4.0},
    {"dataset": "c", "label": "gputrees", "time": 1.0},
    {"dataset": "c", "label": "one", "problem": "not installed"},
]


def test_speed_is_compared_with_the_faster_peer_on_each_set_that_has_one():
    summary = ratios.speed_summary(RESULTS, "time", ["one", "other"])
    assert summary == "4.00× as fast (geometric mean of 2 sets); worst 2.00× on b"
    assert ratios.speed_summary(RESULTS, "time", ["absent"]) == "not measured"


def test_the_worst_set_has_the_lowest_score_or_the_highest_loss():
    assert ratios.score_summary(RESULTS, "one") == "+0.25 points on average; worst -0.50 on b"
    assert ratios.loss_summary(RESULTS, "one") == "+1.00% on average; worst +3.00% on b"


def test_two_workers_are_compared_with_their_own_turn():
    turns = [(1, 6.0), (2, 4.0), (1, 9.0), (2, 5.0), (1, 8.0), (2, 5.0)]
    results = [{"library": "gputrees", "workers": n, "fit_seconds": time} for n, time in turns]
    assert two_against(results, "gputrees", 1) == "1.60× as fast (median; 1.50 to 1.80)"
    assert two_against(results, "xgboost", 2) == "not measured"


def test_a_tiny_run_prints_a_row_for_gputrees_and_for_scikit_learn(tmp_path, capsys):
    path = tmp_path / "results.json"
    command = "forests --sets binary --scale 0.005 --trees 5 --repeats 1 --threads 1"
    assert main([*command.split(), "--only", "gputrees,scikit-learn", "--json", str(path)]) == 0
    printed = capsys.readouterr().out
    assert "| binary | gputrees | 1,000 | 5 |" in printed
    assert "| binary | scikit-learn | 1,000 | 5 |" in printed
    results = json.loads(path.read_text())["results"]
    assert all(result["score"] > 0.55 for result in results if result["device"] == "cpu")


@pytest.mark.parametrize("kind", ["group", "time"])
def test_a_split_table_holds_out_only_new_groups_or_later_times(kind):
    X, _ = frames.read("Males")
    splits = list(frames.splits(f"Males by {kind}", X))
    for kept, held in splits:
        assert not set(X["nr"][kept]) & set(X["nr"][held]) or kind == "time"
        assert X["year"][kept].max() < X["year"][held].min() or kind == "group"
    assert sum(held for _, held in splits).max() == 1
