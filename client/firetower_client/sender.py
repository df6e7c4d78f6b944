"""The logger's thread: moves rows from memory to the service, by way of a spool if need be."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from firetower_client.buffer import Buffer, log
from firetower_client.connection import backoff
from firetower_client.delivery import Delivery, Outcome
from firetower_client.errors import NotFoundError
from firetower_client.spool import Spool, SpoolError
from firetower_client.spool_folder import Destination

BATCH_BYTES = 512 * 2**10


@dataclass
class _Retries:
    """Of the requests for one version."""

    failures: int = 0
    backoff_ends: float = 0.0
    retry_after_ends: float = 0.0
    not_found: bool = False

    def due(self) -> bool:
        return time.monotonic() >= max(self.backoff_ends, self.retry_after_ends)

    def note(self, error: Exception) -> None:
        self.failures += 1
        self.backoff_ends = time.monotonic() + backoff(self.failures)
        self.retry_after_ends = time.monotonic() + (getattr(error, "retry_after", None) or 0)
        self.not_found = isinstance(error, NotFoundError)


class Sender:
    """Belongs to one process. Every id is fixed by now, so sending twice is harmless."""

    def __init__(self, delivery: Delivery, *, max_bytes: int, interval: float) -> None:
        self.buffer = Buffer(max_bytes, delivery.noun)
        self.stored = 0
        self.thread = threading.Thread(target=self._run, name="firetower-logger", daemon=True)
        self._delivery = delivery
        self._folder = delivery.folder
        self._what = f"{delivery.noun}s"
        self._interval = interval
        # No Event: a signal handler that sets one while its thread is doing so would hang.
        self._wakeup = threading.Lock()
        self._wakeup.acquire()
        self._retries: dict[str | None, _Retries] = defaultdict(_Retries)
        self._own = self._retries_of(delivery.destination)
        self._lookup = _Retries()
        self._delayed_until = 0
        """The rows logged up to this count have met an outage."""
        self._spool_failing = False
        self._unreadable: set[Spool] = set()
        self._closing = False
        self._closed = False

    @property
    def keeps_up(self) -> bool:
        """False while rows can go nowhere, when waking the thread for each would only cost time."""
        return not (self._own.failures and self._spool_failing)

    def wake(self) -> None:
        with suppress(RuntimeError):
            self._wakeup.release()

    def spooled(self) -> int:
        rows = 0
        for _, spool in self._folder.spools():
            with suppress(SpoolError):
                rows += spool.rows()
        return rows

    def flush(self, timeout: float, *, through_outage: bool = True) -> bool:
        deadline = time.monotonic() + timeout
        logged = self.buffer.added
        while True:
            # In the order in which rows move, so that none slips between two looks.
            unsent = self.buffer.removed < logged or bool(self._folder.unidentified())
            drainable = [
                self._may_drain(*own) for own in self._folder.spools() if own[1].may_hold_rows()
            ]
            if not unsent and not any(drainable):
                return not drainable
            given_up = self._own.failures and not through_outage
            if self._closed or given_up or time.monotonic() >= deadline:
                return False
            self.wake()
            time.sleep(0.02)

    def spool_memory(self) -> None:
        while self._move(self._save):
            pass

    def start_closing(self) -> None:
        self.buffer.close()
        self._own.backoff_ends = 0.0
        self._closing = True
        self.wake()

    def close(self, timeout: float) -> None:
        """After `start_closing`: send for up to `timeout` seconds, then spool the rest."""
        if self.thread.is_alive():
            self.thread.join(timeout)
        self._closed = True
        while batch := self.buffer.oldest(BATCH_BYTES):
            if not self._save(batch):
                self.buffer.drop(len(batch), "at exit they could be neither sent nor spooled")
            self.buffer.remove(batch)
        self.buffer.report_drops(now=True)

    def _may_drain(self, destination: Destination, spool: Spool) -> bool:
        """Waiting does not bring back another version that was deleted, or mend a file."""
        retries = self._retries_of(destination)
        return spool not in self._unreadable and (retries is self._own or not retries.not_found)

    def _retries_of(self, destination: Destination) -> _Retries:
        return self._retries[destination.version if destination.named else None]

    def _run(self) -> None:
        last_round = False
        while not last_round:
            self._wakeup.acquire(timeout=min(self._interval, threading.TIMEOUT_MAX))
            last_round = self._closing
            try:
                self._round()
            except Exception:
                log.exception("The logger failed, and will try again")
            self.buffer.report_drops()

    def _round(self) -> None:
        self._look_up()
        # Oldest first. Draining a spool may take long, and meanwhile new rows queue behind it.
        for destination, spool in self._folder.spools():
            while self._send_spooled(destination, spool):
                while self.buffer.bytes >= BATCH_BYTES and self._move(self._save):
                    pass
                if self._retries_of(destination) is not self._own:
                    self._send_memory()
        self._send_memory()

    def _send_memory(self) -> None:
        while self._move(lambda batch: self._send_new(batch) or self._save(batch)):
            if self.buffer.bytes < BATCH_BYTES and not self._closing:
                break

    def _look_up(self) -> None:
        """What the service could not say when the logger was made, or what is new since."""
        if not (self._own.due() and self._lookup.due()):
            return
        try:
            if not (self._delivery.started or self.buffer.bytes or self._closing):
                self._delivery.start()
            if names := self._folder.unidentified():
                self._folder.identify(names, self._delivery.versions())
        except Exception as error:
            self._lookup.note(error)

    def _move(self, destination: Callable[[list[bytes]], bool]) -> bool:
        batch = self.buffer.oldest(BATCH_BYTES)
        if self._closed or not batch or not destination(batch):
            return False
        self.buffer.remove(batch)
        return True

    def _send_new(self, batch: list[bytes]) -> bool:
        send = partial(self._delivery.send_new, batch)
        if self.buffer.removed < self._delayed_until:
            send = partial(self._delivery.send, batch, self._delivery.destination)
        failing = self._own.failures
        if not (sent := self._attempt(send, self._own, self._what)) or failing:
            self._delayed_until = self.buffer.added
        return sent

    def _send_spooled(self, destination: Destination, spool: Spool) -> bool:
        retries = self._retries_of(destination)
        if self._closed or not retries.due():
            return False
        try:
            batch = spool.lease(BATCH_BYTES) if spool.rows() else None
            self._unreadable.discard(spool)
            if batch is None:
                return False
            send = partial(self._delivery.send, batch.records, destination)
            what = self._what if retries is self._own else f"the {self._what} in {spool.path}"
            failing = self._own.failures
            sent = self._attempt(send, retries, what)
            if failing:
                self._delayed_until = self.buffer.added
            (spool.remove if sent else spool.release)(batch)
        except SpoolError as error:
            if spool not in self._unreadable:
                log.warning("Cannot send the rows of a spool: %s", error)
            self._unreadable.add(spool)
            return False
        return sent

    def _save(self, batch: list[bytes]) -> bool:
        try:
            self._folder.spool_for(self._delivery.destination).add(batch)
        except SpoolError as error:
            if not self._spool_failing:
                log.warning("Cannot use the spool, so rows wait in memory: %s", error)
            self._spool_failing = True
            return False
        self._spool_failing = False
        return True

    def _attempt(self, send: Callable[[], Outcome], retries: _Retries, what: str) -> bool:
        """Whether the service has judged every row. They count only then, and so only once."""
        if self._closed or not retries.due():
            return False
        try:
            outcome = send()
        except Exception as error:
            if not retries.failures:
                log.warning("Keeping %s until Firetower takes them. %s", what, error)
            retries.note(error)
            return False
        if retries.failures:
            log.warning("Firetower takes %s again.", what)
        retries.failures, retries.not_found = 0, False
        self.stored += outcome.stored
        for rows, reason in outcome.drops:
            self.buffer.drop(rows, reason)
        return True
