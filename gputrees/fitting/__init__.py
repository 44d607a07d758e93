"""From an estimator's parameters and data to its fitted record.

Start with `forest.py` or `booster.py`. Each takes `settings.py`'s record of the parameters, a table
and an executor, which does the heavy work in this process (`executors.py`) or on a Dask cluster.
"""
