"""Saving and pickling an estimator."""

import inspect
import warnings
from typing import Any

from gputrees.estimators import parameter_table
from gputrees.model.fitted import Fit
from gputrees.storage import container, state, values
from gputrees.storage.checks import VERSION, check_version

_VERSION_KEY = "_gputrees_format"


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith(__package__)


def save(estimator: Any, fit: Fit, path: container.PathOrFile) -> None:
    parameter_table.check(estimator)  # `load` would refuse the file.
    kind = next(filter(_is_ours, type(estimator).__mro__))
    if kind is not type(estimator):
        warnings.warn(
            f"A model file holds no code, so this {type(estimator).__name__} will load as a "
            f"{kind.__name__}. Pickle it to keep the subclass.",
            stacklevel=3,
        )
    parameters = {name: getattr(estimator, name) for name in inspect.signature(kind).parameters}
    for name, plain in (_defaults(kind) | {"oob_score": True}).items():
        if callable(parameters.get(name)):
            parameters[name] = plain
            warnings.warn(
                f"A model file holds no code, so {name} will load as {plain!r}. Predictions "
                "and fitted attributes are kept. Set the function again before another fit.",
                stacklevel=3,
            )
    fields, arrays = state.pack(fit)
    document = {
        "estimator": kind.__name__,
        "parameters": {name: values.encode(value) for name, value in parameters.items()},
        "fit": fields | {"classes": values.encode(fields["classes"])},
    }
    container.write(path, document, arrays)


def pickled_state(estimator: Any) -> dict[str, Any]:
    """The estimator's attributes, with its fitted record in the form that a file holds."""
    attributes: dict[str, Any] = {**vars(estimator), _VERSION_KEY: VERSION}
    if "_fit" in attributes:
        attributes["_fit"] = state.pack(attributes["_fit"])
    return attributes


def unpickled_attributes(kind: type, pickled: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `pickled_state`. A parameter that the pickle predates gets its default."""
    attributes = dict(pickled)
    check_version(attributes.pop(_VERSION_KEY, None))
    if "_fit" in attributes:
        attributes["_fit"] = state.unpack(*attributes["_fit"])
    return _defaults(kind) | attributes


def _defaults(kind: type) -> dict[str, Any]:
    """The default of each parameter. A subclass need not list those of its base."""
    return {
        name: parameter.default
        for base in reversed(kind.__mro__)
        if hasattr(base, "_parameters") and "__init__" in vars(base)
        for name, parameter in inspect.signature(vars(base)["__init__"]).parameters.items()
        if parameter.default is not parameter.empty
    }
