"""One pass over a source, from the position that the service holds."""

import re
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import orjson
from xxhash import xxh3_128_hexdigest

from firetower.client.pulling.preparing import Prepared, prepare
from firetower.client.pulling.tally import Tally
from firetower.client.uploads import batch_rows, made_up_ids
from firetower.contract.errors import InvalidInputError, TooLargeError
from firetower.contract.models import Notice, VersionInfo
from firetower.contract.pulls import MAX_MARKS, Checkpoint, PullResult, StepReceipt
from firetower.sources.base import Batch, Lag, PassedOver, Reading, Source
from firetower.sources.renaming import require_renamed, source_names
from firetower.tables.reader import expected_columns, to_arrow_bytes

_LOOK_AHEAD = 4
"""Full batches in which to look for a valid row. Empirical: more take memory, and pass over more
without a person's word."""
_ROWS_OF_A_BATCH = re.compile(r", rows? [\d, ]+(?:and [\d,]+ more)?(?=:)")


class _ReadAgainError(Exception):
    """In smaller batches."""


class NoValidRowsError(InvalidInputError):
    """Nothing at the position can be stored, which suggests a mistake rather than bad data."""


@dataclass
class Job:
    """What outlasts a pass."""

    source: Source
    labels: bool
    renames: Mapping[str, str]
    skip_bad: bool
    stop: threading.Event
    tally: Tally
    progress: Callable[[PullResult], object] | None
    max_rows: int | None = None
    """Set once the service has found a batch too large."""


class Pass:
    def __init__(
        self, job: Job, request: Callable[..., Any], info: VersionInfo, checkpoint: Checkpoint
    ) -> None:
        self._job, self._request, self._info = job, request, info
        self._route = f"/pulls/{checkpoint.id}"
        self._revision, self._position = checkpoint.revision, checkpoint.position
        self._settings = xxh3_128_hexdigest(
            orjson.dumps([info.version, sorted(job.renames.items())])
        )
        self._proven = checkpoint.settings == self._settings
        self._stored_any = False
        self._oversized = False
        self._ahead: list[tuple[Batch, Prepared]] = []
        """Read, and not yet stored."""
        self._lag = Lag(0, 0)

    def run(self) -> None:
        while not self._read():
            self._ahead = []
        self._job.tally.waiting = self._lag.items or 0
        self.report("reading" if self._job.stop.is_set() else "caught_up")

    def report(self, state: str, named: Collection[PassedOver] = ()) -> None:
        news = {"state": state, **self._news(self._lag, list(named))}
        self._request("POST", self._route + "/reports", json=news)

    def _read(self) -> bool:
        """False if the rest must be read again."""
        job, reading = self._job, self._reading()
        batches = job.source.read(reading)
        try:
            for batch in batches:
                self._store(batch, batches, reading)
                if job.stop.is_set():
                    break
                if self._oversized:  # It was that one row, so batches can be large again.
                    job.max_rows, self._oversized = None, False
                    return False
        except _ReadAgainError:
            return False
        finally:
            getattr(batches, "close", lambda: None)()
        return True

    def _reading(self) -> Reading:
        job, schema = self._job, self._info.columns
        own = [*schema.id, schema.label, schema.labelled_at]
        return Reading(
            position=self._position,
            schema=schema,
            max_rows=job.max_rows or batch_rows(schema),
            columns=source_names(own if job.labels else expected_columns(schema), job.renames),
            renames=job.renames,
            marks=self._marks,
            stopping=job.stop.is_set,
            labels=job.labels,
            skip_bad=job.skip_bad,
        )

    def _store(self, batch: Batch, rest: Iterator[Batch], reading: Reading) -> None:
        prepared = prepare(batch, self._job.source, reading)
        reply = self._send(batch, prepared, "skip_bad" if self._job.skip_bad else "store")
        if reply.revision is not None:
            self._stored(batch, prepared, reply)
            return
        self._ahead = [(batch, prepared)]
        if not self._is_bad_data(rest, reading):
            first = [*_rejected(batch, prepared, reply), *prepared.passed_over][0]
            raise NoValidRowsError(
                f"No new row is valid, so the position stays before {first.name}. {first.detail} "
                "If the options are right, pass these over with --skip-bad."
            )
        for own, table in self._ahead:
            self._stored(own, table, self._send(own, table, "skip_bad"))
        self._ahead = []

    def _is_bad_data(self, rest: Iterator[Batch], reading: Reading) -> bool:
        """Whether valid rows around a batch that has none show that the options are right."""
        bad, size = 1, 0
        for batch in rest:
            prepared = prepare(batch, self._job.source, reading)
            self._ahead.append((batch, prepared))
            if prepared.table.height and self._send(batch, prepared, "dry_run").valid:
                return True
            bad += bool(prepared.table.height or prepared.passed_over)
            size += len(batch.rows) + len(batch.passed_over) + len(batch.marks) + 1
            if size > _LOOK_AHEAD * batch_rows(reading.schema):
                return False
        return bad == 1 and self._stored_any

    def _stored(self, batch: Batch, prepared: Prepared, reply: StepReceipt) -> None:
        job, rejected = self._job, _rejected(batch, prepared, reply)
        self._revision, self._position, self._lag = reply.revision or "", batch.position, batch.lag
        self._stored_any |= reply.valid > 0
        job.source.committed(batch.position)
        job.tally.add(reply.receipt, [*prepared.passed_over, *rejected])
        job.tally.warn(Notice(kind=text, text=text) for text in batch.warnings)
        if prepared.made_up_ids:
            job.tally.warn(made_up_ids(self._info.columns))
        if rejected:
            self.report("reading", rejected)
        if job.progress:
            job.progress(job.tally.result())

    def _send(self, batch: Batch, prepared: Prepared, mode: str) -> StepReceipt:
        if prepared.table.height and mode != "skip_bad" and not (self._proven or self._stored_any):
            require_renamed(self._job.renames, prepared.columns)
        try:
            return self._step(batch, prepared, mode)
        except TooLargeError as error:
            # The operator, or a proxy, may allow less than a batch.
            count = prepared.table.height
            if count > 1 and self._job.max_rows != 1:
                self._job.max_rows = min(count, self._job.max_rows or count) // 2
                raise _ReadAgainError from None
            if not count:
                raise
            why = str(error)
        prepared.passed_over += [PassedOver("row", batch.place(at), why) for at in prepared.places]
        prepared.table, self._oversized = prepared.table.clear(), True
        return self._step(batch, prepared, mode)

    def _step(self, batch: Batch, prepared: Prepared, mode: str) -> StepReceipt:
        step = {
            "revision": self._revision,
            "version": self._info.version,
            "settings": self._settings,
            "position": batch.position,
            "marks": {_key(name): mark for name, mark in batch.marks.items()},
            "passed_over": Counter(each.unit for each in prepared.passed_over),
            "wrong_columns": prepared.wrong_columns,
            "mode": mode,
            **self._news(batch.lag, prepared.passed_over),
        }
        parts = {"step": orjson.dumps(step)}
        if prepared.table.height:
            parts["rows"] = to_arrow_bytes(prepared.table)
        return StepReceipt.model_validate(
            self._request("POST", self._route + "/steps", files=parts)
        )

    def _news(self, lag: Lag, bad: list[PassedOver]) -> dict[str, Any]:
        return {
            "lag_items": None if lag.items is None else max(lag.items, 0),
            "lag_seconds": None if lag.seconds is None else max(lag.seconds, 0),
            "named": [each.model_dump() for each in self._job.tally.names(bad)],
        }

    def _marks(self, names: Collection[str]) -> dict[str, str]:
        found, left = dict[str, str](), iter(names)
        while keys := {_key(name): name for name in islice(left, MAX_MARKS)}:
            reply = self._request("POST", self._route + "/marks", json={"keys": list(keys)})
            found |= {keys[key]: mark for key, mark in reply.items()}
        for batch, _ in self._ahead:
            found |= batch.marks
        return found


def _key(name: str) -> str:
    """A file's name may hold an id, which erasure could not find among the marks."""
    return xxh3_128_hexdigest(name.encode(errors="surrogatepass"))


def _rejected(batch: Batch, prepared: Prepared, reply: StepReceipt) -> list[PassedOver]:
    """A cause's detail quotes the first of its rows, and numbers them within the batch."""
    found = []
    for cause in reply.receipt.rejected:
        why = _ROWS_OF_A_BATCH.sub("", cause.detail, count=1)
        for at in cause.positions:
            found.append(PassedOver("row", batch.place(prepared.places[at]), why))
            why = f"{cause.reason} in {cause.column!r}." if cause.column else f"{cause.reason}."
    return found
