"""A chance to save rows on SIGTERM, which ends Python without running its exit handlers."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any

Callback = Callable[[bool], None]
"""Is told whether the process ends as soon as it returns."""

_callbacks: dict[Callback, None] = {}


@dataclass
class _Handler:
    previous: Callable[[int, FrameType | None], Any] | signal.Handlers

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            for callback in list(_callbacks):
                callback(not callable(self.previous))
        finally:
            if callable(self.previous):
                self.previous(number, frame)
            else:
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
                signal.signal(number, self)  # Process 1 of a container lives on.


def on_sigterm(callback: Callback) -> None:
    """Whatever handled the signal before still does, afterwards."""
    _callbacks[callback] = None
    current = signal.getsignal(signal.SIGTERM)
    with suppress(ValueError):  # Only the main thread may set a handler.
        if current is signal.SIG_DFL or (callable(current) and not isinstance(current, _Handler)):
            signal.signal(signal.SIGTERM, _Handler(current))


def forget(callback: Callback) -> None:
    _callbacks.pop(callback, None)


def _restore() -> None:
    """A child that logs nothing should stay as easy to end as it was."""
    _callbacks.clear()
    if isinstance(current := signal.getsignal(signal.SIGTERM), _Handler):
        signal.signal(signal.SIGTERM, current.previous)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore)
