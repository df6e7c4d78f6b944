"""Wake-ups from the service, sent off the request's path and a few seconds apart."""

import logging
import math
import threading
import time
from collections.abc import Callable

from firetower_workers.app import BROKER_ERRORS
from firetower_workers.logs import describe

log = logging.getLogger(__name__)

WORTH_A_TURN_ROWS = 1_000
BUSY_PAUSE = 5.0
TRICKLE_PAUSE = 13.0
"""A turn costs about the same for one row as for hundreds. This keeps /metrics within 15 s."""


class Debouncer:
    """Calls `send(model)` in a thread of its own, so a dead broker slows no request.

    The first wake-up after a quiet spell goes out at once. Those that follow within `pause`
    seconds become one at the pause's end, or after `busy_pause` if many rows are waiting.
    """

    def __init__(
        self,
        send: Callable[[str], None],
        pause: float = TRICKLE_PAUSE,
        busy_pause: float = BUSY_PAUSE,
    ) -> None:
        self._send = send
        self._pause, self._busy_pause = pause, min(pause, busy_pause)
        self._wanted: dict[str, int] = {}
        """The rows that each model has had since its last wake-up."""
        self._sent_at: dict[str, float] = {}
        self._changed = threading.Condition()
        self._closed = False
        self._broker_is_up = True
        self._thread = threading.Thread(target=self._run, name="firetower-debouncer", daemon=True)
        self._thread.start()

    def wake(self, model: str, *, rows: int = 0, at_once: bool = False) -> None:
        """Call this after the commit."""
        with self._changed:
            if at_once:
                self._sent_at.pop(model, None)
            before = self._wanted.get(model)
            self._wanted[model] = waiting = (before or 0) + rows
            if at_once or before is None or before < WORTH_A_TURN_ROWS <= waiting:
                self._changed.notify()

    def hurry(self, model: str) -> None:
        """Someone is waiting for results: send now what is being held back, if anything."""
        with self._changed:
            if model in self._wanted:
                self.wake(model, at_once=True)

    def close(self) -> None:
        """What is still held back is left to the sweep."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join(1)

    def _run(self) -> None:
        while models := self._wait_for_due():
            try:
                for model in models:
                    self._send(model)
            except BROKER_ERRORS as error:
                if self._broker_is_up:
                    log.warning("cannot reach Redis", extra={"reason": describe(error)})
                self._broker_is_up = False
            except Exception:
                log.exception("cannot wake the workers")
            else:
                self._broker_is_up = True

    def _wait_for_due(self) -> set[str]:
        with self._changed:
            while not self._closed:
                moment = time.monotonic()
                waits = {model: self._due_at(model) - moment for model in self._wanted}
                if due := {model for model, wait in waits.items() if wait <= 0}:
                    self._wanted = {m: rows for m, rows in self._wanted.items() if m not in due}
                    paused = {m: at for m, at in self._sent_at.items() if moment - at < self._pause}
                    self._sent_at = paused | dict.fromkeys(due, moment)
                    return due
                self._changed.wait(min(waits.values(), default=None))
            return set()

    def _due_at(self, model: str) -> float:
        busy = self._wanted[model] >= WORTH_A_TURN_ROWS
        return self._sent_at.get(model, -math.inf) + (self._busy_pause if busy else self._pause)
