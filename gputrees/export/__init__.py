"""Fitted models in other libraries' formats. Each optional library is imported on first use."""

from gputrees.export.inputs import export_input
from gputrees.export.onnx_model import to_onnx
from gputrees.export.shap_model import shap_explainer
from gputrees.export.sklearn_model import to_sklearn
from gputrees.export.treelite_model import to_treelite

__all__ = ["export_input", "shap_explainer", "to_onnx", "to_sklearn", "to_treelite"]
