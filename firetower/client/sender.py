"""The logger's thread: moves rows from memory to the service, by way of the spool if need be."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from firetower.client.backlog import Backlog, log
from firetower.client.connection import backoff
from firetower.client.spool import Spool, SpoolError
from firetower.contract.errors import (
    ConflictError,
    InvalidInputError,
    TooLargeError,
)

BATCH_BYTES = 512 * 2**10

# Anything else, a revoked token or an unregistered model included, is no fault of the rows.
_REFUSALS = (ConflictError, InvalidInputError, TooLargeError)


class Sender:
    """Belongs to one process. Every id is fixed by now, so sending twice is harmless."""

    def __init__(
        self, post: Callable[[list[bytes]], None], backlog: Backlog, spool: Spool, interval: float
    ) -> None:
        self.backlog = backlog
        self.stored = 0
        self.wake = threading.Event()
        self.thread = threading.Thread(target=self._run, name="firetower-logger", daemon=True)
        self._post = post
        self._spool = spool
        self._interval = interval
        self._failures = 0
        self._backoff_ends = 0.0
        self._retry_after_ends = 0.0
        self._spool_failing = False
        self._closing = False
        self._closed = False

    @property
    def keeps_up(self) -> bool:
        """False while rows can go nowhere, when waking the thread for each would only cost time."""
        return not (self._failures and self._spool_failing)

    def spooled(self) -> int:
        with suppress(SpoolError):
            return self._spool.rows()
        return 0

    def flush(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        logged = self.backlog.added
        while self.backlog.removed < logged or self.spooled():
            if self._closed or time.monotonic() >= deadline:
                return False
            self.wake.set()
            time.sleep(0.02)
        return True

    def close(self, timeout: float) -> None:
        """Send for up to `timeout` seconds, then spool the rest."""
        self.backlog.close()
        self._backoff_ends = 0.0
        self._closing = True
        self.wake.set()
        if self.thread.is_alive():
            self.thread.join(timeout)
        self._closed = True
        while batch := self.backlog.oldest(BATCH_BYTES):
            if not self._save(batch):
                self.backlog.drop(len(batch), "at exit they could be neither sent nor spooled")
            self.backlog.remove(batch)
        self.backlog.report_drops(now=True)

    def _run(self) -> None:
        last_round = False
        while not last_round:
            self.wake.wait(self._interval)
            self.wake.clear()
            last_round = self._closing
            try:
                self._round()
            except Exception:
                log.exception("The logger failed, and will try again")
            self.backlog.report_drops()

    def _round(self) -> None:
        # Oldest first. Draining the spool may take long, and meanwhile new rows queue behind it.
        while self._may_send() and self._send_spooled():
            while self.backlog.bytes >= BATCH_BYTES and self._move(self._save):
                pass
        while self._move(lambda batch: self._send(batch) or self._save(batch)):
            if self.backlog.bytes < BATCH_BYTES and not self._closing:
                break

    def _move(self, destination: Callable[[list[bytes]], bool]) -> bool:
        batch = self.backlog.oldest(BATCH_BYTES)
        if self._closed or not batch or not destination(batch):
            return False
        self.backlog.remove(batch)
        return True

    def _may_send(self) -> bool:
        due = max(self._backoff_ends, self._retry_after_ends)
        return not self._closed and time.monotonic() >= due

    def _send_spooled(self) -> bool:
        try:
            if (taken := self._spool.take(BATCH_BYTES)) is None:
                return False
            sent = self._send(taken.records)
            (self._spool.remove if sent else self._spool.put_back)(taken)
        except SpoolError as error:
            self._note_spool_failure(error)
            return False
        return sent

    def _save(self, batch: list[bytes]) -> bool:
        try:
            self._spool.add(batch)
        except SpoolError as error:
            self._note_spool_failure(error)
            return False
        self._spool_failing = False
        return True

    def _note_spool_failure(self, error: SpoolError) -> None:
        if not self._spool_failing:
            log.warning("Cannot use the spool, so rows wait in memory: %s", error)
        self._spool_failing = True

    def _send(self, batch: list[bytes]) -> bool:
        """Whether the service has judged every row. Drops count only then, and so only once."""
        if not self._may_send():
            return False
        try:
            refusals = self._refusals(batch)
        except Exception as error:
            if not self._failures:
                log.warning("Keeping rows until Firetower takes them. %s", error)
            self._failures += 1
            self._backoff_ends = time.monotonic() + backoff(self._failures)
            self._retry_after_ends = time.monotonic() + (getattr(error, "retry_after", None) or 0)
            return False
        if self._failures:
            log.warning("Firetower takes rows again.")
        self._failures = 0
        self.stored += len(batch) - len(refusals)
        for refusal in refusals:
            self.backlog.drop(1, refusal)
        return True

    def _refusals(self, batch: list[bytes]) -> list[str]:
        """Store all that can be stored. A request is refused whole, so halve it to find why."""
        try:
            self._post(batch)
        except _REFUSALS as error:
            if len(batch) == 1:
                return [str(error)]
            middle = len(batch) // 2
            return self._refusals(batch[:middle]) + self._refusals(batch[middle:])
        return []
