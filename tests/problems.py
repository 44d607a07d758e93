"""Small random problems that mix every kind of column, target and weight."""

import numpy as np
import pandas as pd

_COLUMNS = {
    "float32": lambda rng, n: rng.normal(size=n).astype(np.float32),
    "float64": lambda rng, n: rng.lognormal(sigma=4, size=n) * rng.choice([-1, 1], n),
    "few": lambda rng, n: rng.integers(0, 4, n).astype(float),
    "rare": lambda rng, n: (rng.random(n) < 0.05) * rng.integers(1, 9, n).astype(float),
    "constant": lambda rng, n: np.full(n, 3.0),
    "wide": lambda rng, n: rng.integers(-(2**62), 2**62, n),
    "levels": lambda rng, n: pd.Categorical(rng.integers(0, 7, n)),
    "many levels": lambda rng, n: pd.Categorical(rng.integers(0, 900, n)),
}
COLUMN_KINDS = list(_COLUMNS)


def frame_of(rng, n_rows, kinds, missing=0.0):
    """A frame with these kinds of column, and a signal that each of them carries."""
    columns, signal = {}, rng.normal(size=n_rows) * 0.3
    for index, kind in enumerate(kinds):
        column = pd.Series(_COLUMNS[kind](rng, n_rows))
        if missing and index % 2 == 0 and kind != "wide":
            column = column.mask(rng.random(n_rows) < missing)
        ranks = column.astype(float).rank(pct=True).fillna(0.3).to_numpy()
        signal += np.sin(5 * ranks + index)
        columns[f"{kind} {index}"] = column
    return pd.DataFrame(columns), signal


def classes_of(signal, n_classes):
    return np.argsort(np.argsort(signal)) * n_classes // len(signal)


def weights_of(rng, n_rows, kind):
    if kind == "counts":
        return np.append(rng.integers(0, 4, n_rows - 1), 1).astype(float)
    return rng.lognormal(sigma=2, size=n_rows) if kind == "real" else None


def numbers(n_rows=300, n_columns=5, seed=0):
    """A float matrix without ties, and a noisy signal."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, -1] + 0.3 * rng.normal(size=n_rows)
