"""The rows that a logger holds in memory, and the count of what became of the others."""

import logging
import threading
import time
from collections import Counter, deque

log = logging.getLogger("firetower.logger")

_SECONDS_BETWEEN_WARNINGS = 5.0
_MOST_REASONS = 20


class Buffer:
    """A record stays here until it is stored, spooled or dropped, so that none is ever in limbo."""

    def __init__(self, max_bytes: int, noun: str) -> None:
        self.bytes = 0
        self.added = 0
        self.removed = 0
        self.dropped = 0
        self._max_bytes = max_bytes
        self._noun = noun
        self._records: deque[bytes] = deque()
        self._unreported: Counter[str] = Counter()
        self._next_warning = 0.0
        self._closed = False
        # Re-entrant, since a signal handler may log while its thread is in here.
        self._lock = threading.RLock()

    def add(self, record: bytes) -> None:
        with self._lock:
            if self._closed:
                self.drop(1, "the logger is closed")
            elif self.bytes + len(record) > self._max_bytes:
                self.drop(1, "the logger's memory is full, as rows can be neither sent nor spooled")
            else:
                self._records.append(record)
                self.bytes += len(record)
                self.added += 1

    def oldest(self, size: int) -> list[bytes]:
        """About `size` bytes of records, which stay here until `remove`."""
        batch = []
        with self._lock:
            for record in self._records:
                batch.append(record)
                if (size := size - len(record)) <= 0:
                    break
        return batch

    def remove(self, batch: list[bytes]) -> None:
        with self._lock:
            # While closing, two threads may each have dealt with the same batch.
            for record in batch:
                if self._records and self._records[0] is record:
                    self.bytes -= len(self._records.popleft())
                    self.removed += 1

    def close(self) -> None:
        with self._lock:
            self._closed = True

    def drop(self, rows: int, reason: str) -> None:
        with self._lock:
            self.dropped += rows
            many = len(self._unreported) >= _MOST_REASONS and reason not in self._unreported
            self._unreported["further reasons, left out here" if many else reason] += rows

    def report_drops(self, *, now: bool = False) -> None:
        """Warn of drops in sums, so that a flood of bad rows is no flood of log lines."""
        if not self._unreported or (not now and time.monotonic() < self._next_warning):
            return
        with self._lock:
            reasons, self._unreported = self._unreported, Counter()
            self._next_warning = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
        for reason, rows in reasons.items():
            log.warning("Dropped %d %s: %s", rows, self._noun + "s" * (rows != 1), reason)
