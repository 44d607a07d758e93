"""A stand-in for cuDF, which cannot run without a card. It follows the source of cuDF 26.10.

It has only the public names that gputrees may use, and refuses what cuDF refuses. A series holds
pandas values on the host, and numbers in CuPy too. Reading a series into pandas is recorded.
"""

import cupy
import numpy as np
import pandas as pd

read_on_host = []


class _OnDevice:
    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a host NumPy array via __array__ is not allowed")


class Series(_OnDevice):
    def __init__(self, data, name=None):
        self._host = pd.Series(data, name=name)
        # Any type may have nulls, so pandas' nullable types stand for NumPy's.
        self.dtype = getattr(self._host.dtype, "numpy_dtype", self._host.dtype)
        self.null_count = int(self._host.isna().sum())
        if self.dtype.kind in "biuf":
            # What lies under a null is not defined.
            self._data = cupy.asarray(self._host.to_numpy(self.dtype, na_value=self.dtype.type(1)))
            self._nulls = cupy.asarray(self._host.isna().to_numpy())

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        raise TypeError("Series object is not iterable.")

    @property
    def __cuda_array_interface__(self):
        if isinstance(self.dtype, pd.CategoricalDtype):
            raise TypeError("Categorical does not support `__cuda_array_interface__`.")
        if self.dtype.kind not in "biuf":
            raise AttributeError("'Series' object has no attribute '__cuda_array_interface__'")
        mask = {"mask": self._nulls} if self.null_count else {}
        return self._data.__cuda_array_interface__ | mask

    @property
    def values(self):
        if self.dtype.kind not in "biuf":
            raise NotImplementedError(f"CuPy does not support {self.dtype}")
        if not self.null_count:
            return self._data
        if self.dtype.kind == "b":
            raise ValueError("Column must have no nulls for dtype=bool")
        floats = self._data if self.dtype.kind == "f" else self._data.astype(np.float64)
        return cupy.where(self._nulls, np.nan, floats)

    def isna(self):
        return Series(self._host.isna())

    def fillna(self, value):
        return Series(self._host.fillna(value))

    def to_pandas(self, *, index=True):
        read_on_host.append(self._host.name)
        if self.dtype.kind not in "biuf":
            return self._host.copy()
        if self.null_count and self.dtype.kind == "b":
            return pd.Series(self._host.to_numpy(object, na_value=None))
        is_rounded = self.null_count and self.dtype.kind != "f"
        return self._host.astype(np.float64 if is_rounded else self.dtype)


class Index(_OnDevice):
    def __init__(self, data):
        self._host = pd.Index(data)

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        raise TypeError("Index object is not iterable.")

    def to_pandas(self):
        return self._host


class DataFrame(_OnDevice):
    def __init__(self, data):
        self._series = {name: Series(values, name) for name, values in data.items()}

    @property
    def columns(self):
        return pd.Index(self._series)

    @property
    def shape(self):
        return len(next(iter(self._series.values()))), len(self._series)

    def items(self):
        return iter(self._series.items())

    def to_pandas(self):
        return pd.DataFrame({name: series.to_pandas() for name, series in self.items()})
