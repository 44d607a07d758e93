"""A stand-in for dask-cudf 26.10, with the parts of cuDF that only cutting and joining need.

As in the real ones, a join refuses `ignore_order` and drops the order of a category column.
"""

from types import SimpleNamespace

import dask.dataframe
from dask.dataframe import dispatch

from tests.tables import cudf

Index = cudf.Index


class Series(cudf.Series):
    @property
    def cat(self):
        own = self._host.cat
        return SimpleNamespace(
            as_unordered=lambda: Series(own.as_unordered()),
            set_categories=lambda levels, ordered: Series(own.set_categories(levels, ordered)),
        )

    def astype(self, dtype):
        return Series(self._host.astype(dtype))

    def isna(self):
        return Series(self._host.isna())

    def all(self):
        return self._host.all()


class _Positions:
    def __init__(self, host):
        self._host = host

    def __getitem__(self, key):
        return DataFrame(self._host.iloc[key])


class DataFrame(cudf.DataFrame):
    groupby = merge = mean = None  # Dask knows a frame by these names.
    ndim = 2

    def __init__(self, host):
        self._host, self.size = host, host.size
        self.index, self.iloc = Index(host.index), _Positions(host)
        self._series = {label: Series(values, label) for label, values in host.items()}

    def __len__(self):
        return len(self._host)

    def __getitem__(self, label):
        return self._series[label]

    def __setitem__(self, label, series):
        self.__init__(self._host.assign(**{label: series._host}))

    @property
    def dtypes(self):
        return self._host.dtypes

    def copy(self, deep):
        return DataFrame(self._host)

    def head(self, n_rows):
        return self.iloc[:n_rows]

    def reset_index(self, drop):
        return DataFrame(self._host.reset_index(drop=drop))


@dispatch.concat_dispatch.register(DataFrame)
def _concat(frames, ignore_order=False, **_):
    if ignore_order:
        raise NotImplementedError("ignore_order parameter is not yet supported in dask-cudf")
    hosts = [frame._host for frame in frames]
    return DataFrame(dispatch.concat(hosts, uniform=True, ignore_order=True))


dispatch.make_meta_dispatch.register(DataFrame, lambda frame, index=None: frame.head(0))
dispatch.meta_nonempty.register(DataFrame, lambda f: DataFrame(dispatch.meta_nonempty(f._host)))
dask.dataframe.get_collection_type.register(DataFrame, lambda _: dask.dataframe.DataFrame)

from_pandas = DataFrame
