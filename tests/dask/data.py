"""Tables in uneven partitions, of which the first, the last and one between are empty."""

from itertools import pairwise

import dask
import dask.array
import dask.dataframe
import numpy as np
import pandas as pd

N_ROWS = 600
SIZES = (0, 7, 250, 0, 1, 342, 0)


def numbers():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(N_ROWS, 5))
    y = X[:, 0] + X[:, 3] ** 2 + generator.normal(size=N_ROWS)
    X[:, 4] = generator.integers(6, size=N_ROWS)
    X[generator.random(X.shape) < 0.05] = np.nan
    return X, y


def labels(y):
    return np.array(["low", "middle", "high"])[np.digitize(y, [0, 2])]


def mixed_frame():
    X, y = numbers()
    generator = np.random.default_rng(1)
    frame = pd.DataFrame(
        {
            "size": X[:, 0],
            "town": pd.Series(generator.choice(["Ayr", "Ely", "Rye", None], N_ROWS), dtype="str"),
            "when": pd.to_datetime(X[:, 3] * 1e15 + 1.7e18),
            "count": pd.array(X[:, 4], "Int64"),
            "grade": pd.Categorical(generator.integers(40, size=N_ROWS)),
            "shop": pd.Categorical(np.argsort(np.argsort(y)) // 5),
            "name": [f"row {row}" for row in range(N_ROWS)],
            "kind": pd.Series(generator.choice(list("abcdefghij"), N_ROWS), dtype="str"),
            "serial": 2**60 + generator.permutation(N_ROWS),
        }
    )
    frame.loc[257, ["town", "kind", "when"]] = None  # the whole of a one-row partition
    return frame, y


def as_array(data, columns=-1):
    return dask.array.from_array(data, chunks=(SIZES, columns)[: data.ndim])


def as_frame(frame):
    parts = [frame.iloc[start:stop] for start, stop in pairwise(np.cumsum([0, *SIZES]))]
    return dask.dataframe.from_delayed([dask.delayed(part) for part in parts], meta=frame.iloc[:0])


def with_unknown_sizes(array):
    return array[dask.array.ones(array.shape[0], dtype=bool, chunks=(array.chunks[0],))]
