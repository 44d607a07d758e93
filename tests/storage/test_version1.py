import json
import subprocess
import sys
from pathlib import Path

import pytest

import gputrees
from tests.storage.models import NAMES, outputs, table

FOLDER = Path(__file__).parent / "version1"


@pytest.mark.parametrize("kind", ["array", "fused"])
@pytest.mark.parametrize("name", NAMES)
def test_a_version_1_file_predicts_what_it_did_when_saved(name, kind):
    model, X = gputrees.load(FOLDER / f"{name}.safetensors"), table(120)[80:]
    expected = json.loads((FOLDER / f"{name}.json").read_text())
    assert type(model).__name__ == name
    assert model.set_params(engine=kind).predict(X).tolist() == expected["predict"]
    assert outputs(model, X).tolist() == expected["outputs"]


def test_a_gpu_model_loads_unpickles_and_predicts_without_cupy(path):
    script = """
import pickle, sys

class NoCupy:
    def find_spec(self, name, *_):
        if name == "cupy":
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, NoCupy())
import gputrees
from tests.storage.models import table
model = gputrees.load(sys.argv[1]).set_params(device="cuda:0")
model.save(sys.argv[2])
assert len(pickle.loads(pickle.dumps(gputrees.load(sys.argv[2]))).predict(table())) == 90
"""
    source = FOLDER / "RandomForestClassifier.safetensors"
    subprocess.run([sys.executable, "-c", script, source, path], check=True, cwd=FOLDER.parents[2])
