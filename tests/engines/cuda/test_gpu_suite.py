"""The GPU benchmarks' one run on a card should not be their first."""

from itertools import count

import numpy as np
import pytest

from benchmarks import datasets, gpu_probes
from benchmarks.__main__ import main
from benchmarks.cases import Case
from benchmarks.libraries import build
from benchmarks.runner import Runner

DATA = datasets.load("binary", scale=0.001)
CASE = Case("gputrees", "binary", "boosting", scale=0.001, trees=3, depth=2, device="cuda")


@pytest.mark.gpu
def test_a_timed_fit_counts_its_replayed_rounds_and_compares_its_repeats():
    figures = gpu_probes.fit(CASE._replace(columns=30, repeats=2), DATA)
    assert (figures["columns"], figures["replayed_rounds"]) == (30, 2)
    assert figures["same_fits"] == "2 of 2" and "problem" not in figures


@pytest.mark.gpu
def test_repeats_that_give_different_models_fail_however_long_a_fit_takes(monkeypatch):
    def build_another(*arguments):
        return build(*arguments).set_params(learning_rate=1 / next(numbers))

    numbers = count(1)
    monkeypatch.setattr(gpu_probes, "build", build_another)
    monkeypatch.setattr(gpu_probes, "LONG_SECONDS", 0)
    _, figures = gpu_probes.checked_fit(CASE, DATA)
    assert figures["same_fits"] == "1 of 2" and figures["problem"].startswith("failed")


@pytest.mark.gpu
def test_added_columns_repeat_no_other_and_tell_nothing_of_the_target():
    X, y = datasets.binary(2000, np.random.default_rng(0))
    wide = gpu_probes.widened(X, 70).get()
    np.testing.assert_array_equal(wide[:, :28], X)
    correlations = np.corrcoef(wide, y, rowvar=False) - np.eye(71)
    assert np.abs(correlations[28:70]).max() < 0.1


def test_the_headline_shapes_come_first_and_are_set_beside_their_aims(monkeypatch, capsys):
    def measure(runner, case, *_):
        cases.append((case.library, round(case.scale / 5), case.columns, case.trees, case.depth))
        return {"fit_seconds": 2.0 if case.library == "gputrees" else 7.0, "predict_seconds": 1.0}

    cases = []
    monkeypatch.setattr("benchmarks.runner.find_spec", lambda _: True)
    monkeypatch.setattr(Runner, "measure", measure)
    assert main(["--gpu"]) == 0
    assert cases[0][:4] == ("gputrees", 1, 28, 100)
    shapes = (16, 128, 100, 8), (11, 28, 500, 10)
    assert cases[1:5] == [(name, *shape) for shape in shapes for name in ("gputrees", "xgboost")]
    assert "| boosting 16M against xgboost cuda | 3.50× as fast | 3× |" in capsys.readouterr().out
