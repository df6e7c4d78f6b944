"""Logging from the request path of a model server."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any, Self

import xxhash

from firetower.client.backlog import Backlog, log
from firetower.client.connection import Connection
from firetower.client.records import RecordFormat, new_id, reseed_ids
from firetower.client.sender import BATCH_BYTES, Sender
from firetower.client.spool import Spool
from firetower.contract.errors import InvalidInputError

_START_SECONDS = 2.0
_REQUEST_SECONDS = 15.0
_EXIT_SECONDS = 5.0
# Promoting another version can change the columns of a logger that follows the default.
_COLUMNS_LIFETIME = 60.0
_SECONDS_BETWEEN_WARNINGS = 600.0


@dataclass(frozen=True)
class LoggerCounts:
    """Rows, in this process. `spooled` is the whole spool, which processes share."""

    stored: int
    in_memory: int
    spooled: int
    dropped: int


class BackgroundLogger:
    """Takes rows in microseconds and sends them from a thread. `Model.logger` makes one.

    It is safe in threads, under asyncio and after a fork, and it flushes at exit.
    """

    def __init__(
        self,
        connection: Connection,
        path: str,
        version: str | None,
        *,
        flush_interval: float,
        max_memory_bytes: int,
        max_spool_bytes: int,
        spool_folder: str | os.PathLike[str] | None,
    ) -> None:
        if flush_interval <= 0 or max_memory_bytes <= 0 or max_spool_bytes < 0:
            raise InvalidInputError("The logger's interval and sizes must be positive.")
        self._connection = connection
        self._path = path
        self._query = {"version": version}
        self._interval = flush_interval
        self._max_memory_bytes = max_memory_bytes
        # Rows must reach the service, model and version that they were logged for, and no other.
        destination = xxhash.xxh3_64_hexdigest(
            repr((connection.address.url, path, version)).encode()
        )
        folder = Path(spool_folder or connection.address.home / "spool").expanduser().absolute()
        self._spool = Spool(folder / f"{destination}.sqlite", max_spool_bytes)
        self._format = RecordFormat()
        self._columns_expire = 0.0
        self._next_warning = 0.0
        self._senders: dict[int, Sender] = {}
        self._closed = False
        with suppress(Exception):  # The thread asks again, and reports what goes wrong.
            self._learn_columns(_START_SECONDS)
        self._sender()

    def log(self, row: Mapping[str, Any]) -> str:
        """Queue one prediction and return its id. Never raises, and never waits for the network.

        The row is copied. Without an id it gets one; without a timestamp, the present time.
        """
        sender = self._sender()
        try:
            id, record = self._format.encode(row)
        except Exception as error:
            id = new_id()
            sender.backlog.drop(1, f"log() takes a dict of column names and values ({error!r})")
        else:
            sender.backlog.add(record)
        if self._closed:
            sender.backlog.report_drops()
        elif sender.backlog.bytes >= BATCH_BYTES and sender.keeps_up:
            sender.wake.set()
        return id

    def flush(self, timeout: float = 30.0) -> bool:
        """Wait until the service has had every row so far, the spool's too. False on a timeout."""
        return self._sender().flush(timeout)

    def counts(self) -> LoggerCounts:
        sender = self._sender()
        backlog = sender.backlog
        return LoggerCounts(
            sender.stored, backlog.added - backlog.removed, sender.spooled(), backlog.dropped
        )

    def close(self, timeout: float = _EXIT_SECONDS) -> None:
        """Send for up to `timeout` seconds and spool the rest, for the next logger to send."""
        self._closed = True
        if sender := self._senders.get(os.getpid()):
            sender.close(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _sender(self) -> Sender:
        """This process's own. A forked child has no thread, and leaves old rows to its parent."""
        pid = os.getpid()
        if sender := self._senders.get(pid):
            return sender
        reseed_ids()
        made = Sender(self._post, Backlog(self._max_memory_bytes), self._spool, self._interval)
        if (sender := self._senders.setdefault(pid, made)) is made:
            # Unlike atexit, this also runs when a child of multiprocessing ends.
            Finalize(None, self.close, exitpriority=0)
            try:
                made.thread.start()
            except RuntimeError as error:
                log.warning(
                    "The logger has no thread, so rows wait to be spooled at exit: %s", error
                )
            if self._closed:
                made.close(0)
        return sender

    def _learn_columns(self, timeout: float) -> None:
        reply = self._connection.request_once("GET", self._path, query=self._query, timeout=timeout)
        # Only these two are read, so that an upgrade of the service breaks no model server.
        self._format.use(reply["columns"]["timestamp"], reply["columns"]["id"])
        self._columns_expire = time.monotonic() + _COLUMNS_LIFETIME

    def _post(self, records: list[bytes]) -> None:
        if time.monotonic() >= self._columns_expire:
            self._learn_columns(_REQUEST_SECONDS)
        receipt = self._connection.request_once(
            "POST",
            f"{self._path}/predictions",
            query=self._query,
            headers={"Content-Type": "application/json"},
            timeout=_REQUEST_SECONDS,
            content=self._format.request_body(records),
        )
        if receipt["warnings"] and time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
            log.warning("Firetower stored the rows, and warns: %s", " ".join(receipt["warnings"]))
