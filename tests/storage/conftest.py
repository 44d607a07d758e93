import copy
import pickle

import joblib
import pytest

import gputrees


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def through_file(path):
    def reopen(model):
        model.save(path)
        return gputrees.load(path)

    return reopen


@pytest.fixture(params=["file", "pickle", "mapped joblib", "deepcopy"])
def restore(request, through_file, path):
    """Each way in which a model is stored and comes back."""
    return {
        "file": through_file,
        "pickle": lambda model: pickle.loads(pickle.dumps(model)),
        "mapped joblib": lambda model: joblib.load(*joblib.dump(model, path), mmap_mode="r"),
        "deepcopy": copy.deepcopy,
    }[request.param]
