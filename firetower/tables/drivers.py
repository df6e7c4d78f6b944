"""Optional packages that read one kind of source."""

import importlib
from types import ModuleType

from firetower.contract.errors import InvalidInputError


class MissingDriverError(InvalidInputError):
    """An optional package is not installed."""


def missing_driver(purpose: str, package: str) -> MissingDriverError:
    """
    >>> print(missing_driver("Reading a Delta table", "deltalake"))
    Reading a Delta table needs a driver. Install it: pip install deltalake
    """
    return MissingDriverError(f"{purpose} needs a driver. Install it: pip install {package}")


def import_driver(module: str, purpose: str, package: str | None = None) -> ModuleType:
    """`package` is the name to install, where it differs from the module's."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise missing_driver(purpose, package or module) from None
