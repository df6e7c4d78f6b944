"""Logs predictions and labels to Firetower from a model server, without any numeric library.

The logger loads on first use, so that importing an error class loads no HTTP library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from firetower_client.errors import FiretowerError

if TYPE_CHECKING:
    from firetower_client.logger import Logger, LoggerCounts

__all__ = ["FiretowerError", "Logger", "LoggerCounts"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'firetower_client' has no attribute {name!r}")
    return getattr(import_module("firetower_client.logger"), name)
