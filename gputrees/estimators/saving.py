"""Saving and pickling an estimator."""

import inspect
import os
import warnings
from typing import Any

from sklearn.utils.validation import check_is_fitted

from gputrees.estimators import parameter_table
from gputrees.storage import container, state, values
from gputrees.storage.checks import VERSION, check_version

_VERSION_KEY = "_gputrees_format"


class Savable:
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model for `gputrees.load`. A failed save leaves the old file whole."""
        check_is_fitted(self)
        parameter_table.check(self)  # `load` would refuse the file.
        kind = next(base for base in type(self).__mro__ if base.__module__.startswith(__package__))
        if kind is not type(self):
            warnings.warn(
                f"A model file holds no code, so this {type(self).__name__} will load as a "
                f"{kind.__name__}. Pickle it to keep the subclass.",
                stacklevel=2,
            )
        parameters = {name: getattr(self, name) for name in inspect.signature(kind).parameters}
        for name, plain in (_defaults(kind) | {"oob_score": True}).items():
            if callable(parameters.get(name)):
                parameters[name] = plain
                warnings.warn(
                    f"A model file holds no code, so {name} will load as {plain!r}. Predictions "
                    "and fitted attributes are kept. Set the function again before another fit.",
                    stacklevel=2,
                )
        fields, arrays = state.pack(vars(self)["_fit"])
        document = {
            "estimator": kind.__name__,
            "parameters": {name: values.encode(value) for name, value in parameters.items()},
            "fit": fields | {"classes": values.encode(fields["classes"])},
        }
        container.write(path, document, arrays)

    def __getstate__(self) -> dict[str, Any]:
        attributes: dict[str, Any] = {**vars(self), _VERSION_KEY: VERSION}
        if "_fit" in attributes:
            attributes["_fit"] = state.pack(attributes["_fit"])
        return attributes

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        attributes = dict(attributes)
        check_version(attributes.pop(_VERSION_KEY, None))
        if "_fit" in attributes:
            attributes["_fit"] = state.unpack(*attributes["_fit"])
        vars(self).update(_defaults(type(self)) | attributes)


def _defaults(kind: type) -> dict[str, Any]:
    """For a pickle made before a parameter existed. A subclass need not list those of its base."""
    return {
        name: parameter.default
        for base in reversed(kind.__mro__)
        if issubclass(base, Savable) and "__init__" in vars(base)
        for name, parameter in inspect.signature(vars(base)["__init__"]).parameters.items()
        if parameter.default is not parameter.empty
    }
