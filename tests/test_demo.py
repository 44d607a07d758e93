import re
import runpy
import sys

import pytest

import gputrees
from gputrees import __main__ as demo


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_the_demo_names_the_device_learns_digits_and_finds_the_engines_agree(capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["gputrees"])
    with pytest.raises(SystemExit) as exit:
        runpy.run_module("gputrees", run_name="__main__")
    printed = capsys.readouterr().out
    assert exit.value.code == 0
    assert re.match(r"device +(cpu|cuda:\d)", printed)
    assert float(re.search(r"accuracy +([\d.]+)%", printed)[1]) > 95
    assert all(words in printed for words in ("compiles", "trees a second", "array agree"))


def test_the_demo_fails_if_the_engines_grow_different_forests(capsys, monkeypatch):
    class Faulty(gputrees.RandomForestClassifier):
        def fit(self, X, y):
            self.random_state = int(self.engine == "array")
            return super().fit(X, y)

    monkeypatch.setattr(gputrees, "RandomForestClassifier", Faulty)
    monkeypatch.setattr(demo, "_N_TREES", 2)
    assert demo.main() == 1
    assert "DISAGREE" in capsys.readouterr().out
