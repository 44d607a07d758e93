"""Each export's predictions in its own runtime, and tables that probe a model's splits."""

import tempfile
import warnings

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import treelite
from sklearn.base import is_classifier

import gputrees


def outputs(model, X):
    """(n_rows, n_outputs) probabilities or predictions."""
    found = model.predict_proba(X) if is_classifier(model) else model.predict(X)
    return found.reshape(len(found), -1)


def _from_treelite(model, found):
    found = found.reshape(len(found), -1)
    is_binary = hasattr(model, "decision_function") and model.n_classes_ == 2
    return np.hstack([1 - found, found]) if is_binary else found


def in_treelite(model, X):
    exported = treelite.Model.deserialize_bytes(gputrees.to_treelite(model).serialize_bytes())
    found = treelite.gtil.predict(exported, gputrees.export_input(model, X), nthread=1)
    return _from_treelite(model, found)


def in_tl2cgen(model, X, **settings):
    import tl2cgen  # The quick tests use this module, and may run without it or a compiler.

    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/model.so"
        exported = gputrees.to_treelite(model)
        tl2cgen.export_lib(exported, "gcc", library, settings, nthread=1, options=["-O0"])
        rows = tl2cgen.DMatrix(gputrees.export_input(model, X))
        return _from_treelite(model, tl2cgen.Predictor(library, nthread=1).predict(rows))


def run_onnx(model, X):
    exported, options = gputrees.to_onnx(model), onnxruntime.SessionOptions()
    onnx.checker.check_model(exported, full_check=True)
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(exported.SerializeToString(), options)
    return session.run(None, {"X": gputrees.export_input(model, X)})


def in_onnx(model, X):
    found = run_onnx(model, X)[-1]
    return found.reshape(len(found), -1)


def in_sklearn(model, X):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        exported = gputrees.to_sklearn(model, ranks=True)
        return outputs(exported, gputrees.export_input(model, X, ranks=True))


def assert_same(runtime, model, X):
    # Treelite's softmax works in float32.
    is_rough = runtime is in_treelite and getattr(model, "n_trees_per_iteration_", 1) > 1
    tolerance = 1e-6 if is_rough else 1e-12
    np.testing.assert_allclose(runtime(model, X), outputs(model, X), tolerance, 1e-14)


def mixed_frame(seed, n_rows=200, n_levels=(2, 5, 60)):
    """Numbers, nanosecond times, wide integers and categories, with gaps, and a signal of all."""
    random = np.random.default_rng(seed)
    ticks, wide = random.integers(0, 50, (2, n_rows))
    X = pd.DataFrame(
        {
            "number": random.normal(size=n_rows),
            "gaps": np.where(random.random(n_rows) < 0.4, np.nan, 3.0),
            "time": np.datetime64("2024-01-01", "ns") + ticks,
            "wide": 2**62 + wide,
        }
    )
    signal = X["number"].to_numpy() + X["gaps"].isna().to_numpy() + (ticks - wide) / 25
    for count in n_levels:
        codes = random.integers(0, count, n_rows)
        X[f"kind {count}"] = [f"level {code}" for code in codes]
        signal = signal + np.sin(7.0 * codes)
    for name in X.columns.drop(["gaps", "wide"]):
        X[name] = X[name].mask(random.random(n_rows) < 0.1)
    return X, signal


def beside_thresholds(model, X):
    """Rows of a float matrix, with one cell on each threshold or a step to either side of it."""
    keys, links = model.trees_.nodes.T
    values = gputrees.core.keys.floats_of(keys)
    splits = np.flatnonzero((links >= 0) & np.isfinite(values))
    values, columns = values[splits], np.tile(links[splits] >> 33, 3)
    rows = X[np.arange(len(columns)) % len(X)].astype(float)
    near = [np.nextafter(values, -np.inf), values, np.nextafter(values, np.inf)]
    rows[np.arange(len(rows)), columns] = np.concatenate(near)
    return np.vstack([X, rows])
