"""Logging from the request path of a model server."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any, NamedTuple

from firetower_client import termination
from firetower_client.address import Address
from firetower_client.buffer import log
from firetower_client.connection import Connection, model_path
from firetower_client.delivery import REQUEST_SECONDS, START_SECONDS, Delivery, LabelDelivery
from firetower_client.errors import InvalidInputError
from firetower_client.records import new_id, reseed_ids
from firetower_client.sender import BATCH_BYTES, Sender
from firetower_client.spool_folder import LabelSpoolFolder, SpoolFolder

FLUSH_INTERVAL = 0.5
MAX_MEMORY_BYTES = 64 * 2**20
MAX_SPOOL_BYTES = 256 * 2**20
_EXIT_SECONDS = 5.0


@dataclass(frozen=True)
class LoggerCounts:
    """Predictions and labels, in this process. `spooled` covers all the model's spools."""

    stored: int
    in_memory: int
    spooled: int
    dropped: int


class _Senders(NamedTuple):
    """Apart, since the service may have a backlog of one kind and still take the other."""

    predictions: Sender
    labels: Sender


class Logger:
    """Takes a model's predictions and labels in microseconds, and sends them in the background.

    Without a `version` it follows the model's default. `url` and `token` default to FIRETOWER_URL
    and FIRETOWER_TOKEN, and then to those of the server on this machine; `Model.logger` passes its
    client's `connection` in their place.

    It is safe in threads, under asyncio and after a fork, and it flushes at exit and on SIGTERM.
    """

    def __init__(
        self,
        model: str,
        version: str | int | None = None,
        url: str | None = None,
        token: str | None = None,
        *,
        flush_interval: float = FLUSH_INTERVAL,
        max_memory_bytes: int = MAX_MEMORY_BYTES,
        max_spool_bytes: int = MAX_SPOOL_BYTES,
        spool_folder: str | os.PathLike[str] | None = None,
        connection: Connection | None = None,
    ) -> None:
        if flush_interval <= 0 or max_memory_bytes <= 0 or max_spool_bytes < 0:
            raise InvalidInputError("The logger's interval and sizes must be positive.")
        path, version = model_path(model), None if version is None else str(version)
        self._own_connection = None
        if connection is None:
            connection = Connection(Address.given(url, token), timeout=REQUEST_SECONDS, retries=0)
            self._own_connection = connection
        self._interval = flush_interval
        self._max_memory_bytes = max_memory_bytes
        folder = Path(spool_folder or connection.address.home / "spool").expanduser().absolute()
        place = (folder, connection.address.url, path, version, max_spool_bytes)
        self._delivery = Delivery(connection, path, version, SpoolFolder(*place))
        self._label_delivery = LabelDelivery(connection, path, version, LabelSpoolFolder(*place))
        self._by_process: dict[int, _Senders] = {}
        self._wake_at_bytes = BATCH_BYTES
        self._last_label_at = 0
        self._closed = False
        with suppress(Exception):  # The thread asks again, and reports what goes wrong.
            deadline, spools = time.monotonic() + START_SECONDS, self._delivery.folder
            self._delivery.start()
            if (names := spools.unidentified()) and (left := deadline - time.monotonic()) > 0:
                spools.identify(names, self._delivery.versions(left))
        self._senders()

    def log(self, row: Any) -> str:
        """Queue one prediction and return its id. Never raises, and never waits for the network.

        The row is a mapping, a named tuple or a row of pandas, and is copied. Without an id it gets
        one; without a timestamp, the present time.
        """
        sender = self._senders().predictions
        try:
            id, record = self._delivery.format.encode(row)
        except Exception as error:
            id = new_id()
            sender.buffer.drop(1, f"log() takes a dict of column names and values ({error!r})")
        else:
            sender.buffer.add(record)
        self._notify(sender)
        return id

    def log_label(self, row: Any) -> None:
        """Queue one outcome: a row with the prediction's id and the label. Otherwise like `log`.

        Without a `labelled_at` it gets the present time, so that a retry undoes no correction.
        """
        sender = self._senders().labels
        # A coarse clock may give a label and its correction the same time.
        at = self._last_label_at = max(time.time_ns() // 1000, self._last_label_at + 1)
        try:
            sender.buffer.add(self._delivery.format.encode_label(row, at))
        except Exception as error:
            sender.buffer.drop(1, f"log_label() takes a dict with an id and a label ({error!r})")
        self._notify(sender)

    def flush(self, timeout: float = 30.0) -> bool:
        """Wait until the service has had every row so far, the spools' too. Says whether it has."""
        return self._flush(self._senders(), timeout)

    def counts(self) -> LoggerCounts:
        senders = self._senders()
        return LoggerCounts(
            stored=sum(sender.stored for sender in senders),
            in_memory=sum(sender.buffer.added - sender.buffer.removed for sender in senders),
            spooled=sum(sender.spooled() for sender in senders),
            dropped=sum(sender.buffer.dropped for sender in senders),
        )

    def close(self, timeout: float = _EXIT_SECONDS) -> None:
        """Send for up to `timeout` seconds and spool the rest, for the next logger to send."""
        self._closed = True
        deadline, senders = time.monotonic() + timeout, self._by_process.get(os.getpid(), ())
        for sender in senders:
            sender.start_closing()
        for sender in senders:
            sender.close(max(deadline - time.monotonic(), 0))
        termination.forget(self._save_on_sigterm)
        # A request that is still under way may yet succeed.
        if self._own_connection and not any(sender.thread.is_alive() for sender in senders):
            self._own_connection.close()

    def __enter__(self) -> Logger:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _notify(self, sender: Sender) -> None:
        if self._closed:
            sender.buffer.report_drops()
        elif sender.buffer.bytes >= self._wake_at_bytes and sender.keeps_up:
            sender.wake()

    def _senders(self) -> _Senders:
        """This process's own. A forked child has no threads, and leaves old rows to its parent."""
        pid = os.getpid()
        if senders := self._by_process.get(pid):
            return senders
        reseed_ids()
        new = partial(Sender, max_bytes=self._max_memory_bytes, interval=self._interval)
        made = _Senders(new(self._delivery), new(self._label_delivery))
        if (senders := self._by_process.setdefault(pid, made)) is made:
            # Unlike atexit, this also runs when a child of multiprocessing ends.
            Finalize(None, self.close, exitpriority=0)
            termination.on_sigterm(self._save_on_sigterm)
            try:
                for sender in made:
                    sender.thread.start()
            except RuntimeError as error:
                log.warning(
                    "The logger has no thread, so rows wait to be spooled at exit: %s", error
                )
            if self._closed:
                self.close(0)
        return senders

    @staticmethod
    def _flush(senders: _Senders, timeout: float, *, through_outage: bool = True) -> bool:
        deadline = time.monotonic() + timeout
        senders.labels.wake()  # They go out while the predictions are waited for.
        flushed = [
            sender.flush(deadline - time.monotonic(), through_outage=through_outage)
            for sender in senders
        ]
        return all(flushed)

    def _save_on_sigterm(self, ending: bool) -> None:
        """A server may first finish its requests, whose rows then go out one by one."""
        if senders := self._by_process.get(os.getpid()):
            self._wake_at_bytes = 0
            for sender in senders:
                sender.spool_memory()
                sender.wake()
            if ending:
                self._flush(senders, _EXIT_SECONDS, through_outage=False)
