"""Firetower watches deployed tabular models.

The public names load on first use, so that serving code which only logs predictions never pays for
the numerical libraries.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from firetower.client import Client
    from firetower.contract.errors import FiretowerError
    from firetower.contract.results.gate import GateFailedError
    from firetower.monitor import Monitor
    from firetower.remedies.recalibrated import Recalibrated
    from firetower.trees.explainer import Explainer

__all__ = ["Client", "Explainer", "FiretowerError", "GateFailedError", "Monitor", "Recalibrated"]

_MODULES = {
    "Client": "firetower.client",
    "Explainer": "firetower.trees.explainer",
    "FiretowerError": "firetower.contract.errors",
    "GateFailedError": "firetower.contract.results.gate",
    "Monitor": "firetower.monitor",
    "Recalibrated": "firetower.remedies.recalibrated",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'firetower' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
