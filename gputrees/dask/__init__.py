"""Fits estimators on a Dask cluster, and predicts with them there."""

from gputrees.core.extras import require

for _module in ("dask", "distributed", "dask.array", "dask.dataframe"):
    require(_module, "dask")

from gputrees.dask.fitting import fit  # noqa: E402
from gputrees.dask.predicting import predict, predict_proba, shap_values  # noqa: E402

__all__ = ["fit", "predict", "predict_proba", "shap_values"]
