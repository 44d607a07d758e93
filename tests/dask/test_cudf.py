"""Frames of dask-cudf: on a stand-in, and on the real library wherever that is installed.

Importing the real one changes CuPy's allocator, so its tests are not marked `gpu`, and `ci/gpu`
runs them in a process of their own.
"""

import sys
from importlib import import_module
from itertools import pairwise

import dask
import numpy as np
import pandas as pd
import pytest
from distributed import Client

import gputrees
from gputrees.dask import partitions, predicting
from gputrees.engines.choice import choose_gpu
from tests.dask import data
from tests.dask.conftest import local_cluster
from tests.engines.choice import IS_PRETEND, fit_on

FRAME, y = data.mixed_frame()
FRAME = FRAME[["size", "town", "count", "grade"]].set_index(np.arange(data.N_ROWS)[::-1] * 2)
FRAME["rank"] = pd.Categorical(data.labels(y), ["low", "middle", "high"], ordered=True)


@pytest.fixture
def real_cudf(monkeypatch):
    monkeypatch.setenv("RAPIDS_NO_INITIALIZE", "1")
    pytest.importorskip("dask_cudf")
    return import_module("cudf")


@pytest.fixture(params=[pytest.param("stand-in", marks=pytest.mark.gpu), "real"])
def cudf(request, monkeypatch):
    if request.param == "stand-in":
        monkeypatch.setitem(sys.modules, "cudf", import_module("tests.dask.dask_cudf"))
        return sys.modules["cudf"]
    if IS_PRETEND or choose_gpu("cuda", None, False) is None:
        pytest.skip("cuDF holds values only on a real card")
    return request.getfixturevalue("real_cudf")


def spread(cudf, frame):
    """Each partition knows only its own levels of "grade", and one has no value in it."""
    parts = [frame.iloc[start:stop] for start, stop in pairwise(np.cumsum([0, *data.SIZES]))]
    parts = [part.assign(grade=part["grade"].cat.remove_unused_categories()) for part in parts]
    parts = [cudf.from_pandas(part) for part in parts]
    delayed = [dask.delayed(part, name=f"part-{id(part)}") for part in parts]
    return dask.dataframe.from_delayed(delayed, meta=parts[0], verify_meta=False)


@pytest.mark.parametrize("name", ["RandomForestRegressor", "GradientBoostingRegressor"])
def test_a_fit_gives_the_model_of_pandas(cudf, name):
    frame = FRAME.copy()
    frame.iloc[257, frame.columns.get_loc("grade")] = None
    model = getattr(gputrees, name)(2, max_depth=3, random_state=0, device="cuda")
    cluster = local_cluster(n_workers=1, threads_per_worker=1, processes=False)
    with cluster, Client(cluster, set_as_default=False) as client:
        gputrees.dask.fit(model, spread(cudf, frame), y, client)
    assert gputrees.same_model(model, fit_on("array", model, frame, y))


@pytest.mark.parametrize("method", ["predict", "predict_proba", "shap_values"])
def test_predictions_come_in_pandas_with_the_frames_index(cudf, method):
    forest = gputrees.RandomForestClassifier(2, max_depth=3, random_state=0)
    forest = fit_on("array", forest, FRAME, y > 1)
    found = getattr(gputrees.dask, method)(forest, spread(cudf, FRAME)).compute(scheduler="sync")
    pd.testing.assert_index_equal(found.index, FRAME.index)
    expected = getattr(forest, method)(FRAME)
    np.testing.assert_array_equal(found.to_numpy().reshape(expected.shape), expected)


def test_the_real_dask_cudf_takes_the_arguments_of_our_join(real_cudf, monkeypatch):
    """With no card a frame can hold only an index, and cuDF's own join cannot run."""
    monkeypatch.setattr(real_cudf, "concat", lambda frames, **_: [len(each) for each in frames])
    parts = [real_cudf.DataFrame(index=real_cudf.RangeIndex(n_rows)) for n_rows in (2, 3)]
    assert partitions.stack(parts) == [2, 3]


@pytest.mark.parametrize("columns", [None, np.arange(1)])
def test_predictions_take_the_index_of_the_real_cudf(real_cudf, columns):
    output = predicting._Output("predict", np.dtype(float), columns)
    labelled = output.labelled(np.zeros(3), real_cudf.RangeIndex(4, 7, name="row"))
    pd.testing.assert_index_equal(labelled.index, pd.RangeIndex(4, 7, name="row"))
