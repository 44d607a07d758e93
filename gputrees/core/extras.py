"""Optional dependencies, imported when first needed."""

from importlib import import_module
from types import ModuleType


def how_to_install(extra: str) -> str:
    """Give the commands that install an extra, from a git URL and from a clone."""
    return (
        f'pip install "gputrees[{extra}] @ git+<URL of the repository>", or in a clone, '
        f'pip install ".[{extra}]"'
    )


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say how to install the extra that brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module}, which could not be imported ({error}). Install the extra that "
            f"brings it: {how_to_install(extra)}.",
            name=module,
        ) from error
