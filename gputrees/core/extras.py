"""Optional dependencies, imported when first needed."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say how to install the extra that brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module}, which could not be imported ({error}). "
            f'In a clone of gputrees, run: pip install ".[{extra}]"',
            name=module,
        ) from error
