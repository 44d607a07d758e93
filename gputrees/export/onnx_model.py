"""Export to ONNX: the trees, and the graph from their sums to what the estimator returns."""

from typing import Any

import numpy as np

from gputrees.core.extras import require
from gputrees.estimators.base import GputreesEstimator
from gputrees.export.ensemble import Ensemble
from gputrees.export.inputs import manifest
from gputrees.export.onnx_trees import tree_attributes
from gputrees.tables.features import Features
from gputrees.training.links import Link

# The oldest that have TreeEnsemble. The onnx package's defaults are often too new for a runtime.
_OPSETS = {"": 21, "ai.onnx.ml": 5}
_IR_VERSION = 10


class _Graph:
    def __init__(self, n_columns: int) -> None:
        self.onnx = require("onnx", "onnx")
        helper = self.onnx.helper
        inputs = [
            helper.make_tensor_value_info("X", self.onnx.TensorProto.DOUBLE, ["rows", n_columns])
        ]
        self.model = helper.make_model(
            helper.make_graph([], "gputrees", inputs, []),
            opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="gputrees",
        )

    def constant(self, values: Any) -> str:
        constants = self.model.graph.initializer
        name = f"constant_{len(constants)}"
        constants.append(self.onnx.numpy_helper.from_array(np.asarray(values), name))
        return name

    def apply(self, operator: str, *inputs: str, **attributes: Any) -> str:
        nodes = self.model.graph.node
        name = f"{operator}_{len(nodes)}"
        nodes.append(self.onnx.helper.make_node(operator, inputs, [name], **attributes))
        return name

    def _with_statistics(self, features: Features) -> str:
        """Append each level statistic to X by a lookup, which is far smaller than a set a split."""
        found = []
        for feature, statistic in features.statistics.items():
            levels = self.apply("Gather", "X", self.constant(features.columns[[feature]]), axis=1)
            missing = self.constant(float(statistic.size))
            at = self.apply("Where", self.apply("Less", levels, missing), levels, missing)
            at = self.apply("Cast", at, to=self.onnx.TensorProto.INT64)
            values = np.append(statistic, np.nan).astype(float)
            found.append(self.apply("Gather", self.constant(values), at))
        return self.apply("Concat", "X", *found, axis=1) if found else "X"

    def sum_trees(self, ensemble: Ensemble) -> str:
        name = self.apply(
            "TreeEnsemble",
            self._with_statistics(ensemble.fit.features),
            domain="ai.onnx.ml",
            n_targets=ensemble.fit.n_outputs,
        )
        # Filled in place: `make_node` inspects each element of a list, and copies the whole.
        attributes, kinds = self.model.graph.node[-1].attribute, self.onnx.AttributeProto
        integers, tensors = tree_attributes(ensemble)
        for key, values in integers.items():
            attributes.add(name=key, type=kinds.INTS, ints=values.tolist())
        for key, values in tensors.items():
            attributes.add(name=key, type=kinds.TENSOR, t=self.onnx.numpy_helper.from_array(values))
        return name

    def output(self, name: str, source: str, dtype: Any, *shape: int) -> None:
        helper = self.onnx.helper
        self.model.graph.node.append(helper.make_node("Identity", [source], [name]))
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.model.graph.output.append(helper.make_tensor_value_info(name, kind, ["rows", *shape]))


def _outputs(graph: _Graph, ensemble: Ensemble) -> str:
    fit, sums = ensemble.fit, graph.sum_trees(ensemble)
    means = graph.apply("Div", sums, graph.constant(float(fit.n_averaged)))
    raw = graph.apply("Add", means, graph.constant(fit.baseline))
    if fit.offset_column is not None:
        offsets = graph.apply("Gather", "X", graph.constant([fit.offset_column]), axis=1)
        raw = graph.apply("Add", raw, offsets)
    if fit.quantiles:
        ordered = graph.apply("TopK", raw, graph.constant([fit.n_outputs]), axis=1, largest=0)
        graph.model.graph.node[-1].output.append("unused_order")
        ranks = graph.constant(np.argsort(np.argsort(fit.quantiles)))
        return graph.apply("Gather", ordered, ranks, axis=1)
    match fit.link:
        case Link.IDENTITY:
            return raw
        case Link.LOG:
            return graph.apply("Exp", raw)
        case Link.LOGIT:  # The first of two classes has the logit 0.
            logits = graph.apply("Mul", raw, graph.constant([0.0, 1.0]))
            return graph.apply("Softmax", logits, axis=1)
        case Link.SOFTMAX:
            return graph.apply("Softmax", raw, axis=1)


def _labels(classes: np.ndarray) -> np.ndarray:
    """Keep the classes as numbers or booleans if ONNX has their type, or else make them text."""
    if classes.dtype.kind in "biuf" and classes.dtype.itemsize <= 8:
        return classes
    return np.array(
        [label if isinstance(label, bytes) else str(label) for label in classes], object
    )


def to_onnx(model: GputreesEstimator) -> Any:
    """Export `model` as a float64 `onnx.ModelProto`, whose input "X" is `export_input(model, X)`.

    A classifier's outputs are "label" and "probabilities", and a regressor's is "prediction".

    Parameters
    ----------
    model : estimator
        A fitted gputrees estimator.

    Returns
    -------
    onnx.ModelProto
    """
    ensemble = Ensemble(model, has_arithmetic=True)
    fit = ensemble.fit
    graph = _Graph(ensemble.n_inputs)
    outputs = _outputs(graph, ensemble)
    if fit.classes is not None:
        labels, likeliest = _labels(fit.classes), graph.apply("ArgMax", outputs, axis=1, keepdims=0)
        graph.output(
            "label", graph.apply("Gather", graph.constant(labels), likeliest), labels.dtype
        )
        graph.output("probabilities", outputs, float, len(labels))
    elif fit.n_outputs == 1 and not fit.quantiles:
        graph.output("prediction", graph.apply("Squeeze", outputs, graph.constant([1])), float)
    else:
        graph.output("prediction", outputs, float, fit.n_outputs)
    graph.model.metadata_props.add(key="gputrees", value=manifest(fit))
    return graph.model
