import dask.dataframe
import numpy as np
import pandas as pd
import pytest

import gputrees.dask
from gputrees import RandomForestRegressor, TableWarning

FRAME = pd.DataFrame({"city": ["Oslo", "Lima"] * 30, "size": np.arange(60) / 4})


def spread(frame):
    return dask.dataframe.from_pandas(frame, npartitions=2)


def test_doubts_about_a_spread_table_reach_the_client(client):
    forest, y = RandomForestRegressor(1, warm_start=True, engine="array"), FRAME["size"]
    as_text = FRAME.astype(str)
    with pytest.warns(TableWarning, match="'size' .* looks like numbers"):
        gputrees.dask.fit(forest, spread(as_text), y)
    with pytest.warns(TableWarning, match="'city' holds 'oslo', but held 'Oslo'"):
        gputrees.dask.predict(forest, spread(as_text.assign(city="oslo"))).compute()
    for X in (spread(as_text.assign(city="Rome")), as_text.assign(city="Rome")):
        with pytest.warns(TableWarning, match="'city' .* such as 'Rome'. A warm start"):
            gputrees.dask.fit(forest.set_params(n_estimators=forest.n_estimators + 1), X, y)
