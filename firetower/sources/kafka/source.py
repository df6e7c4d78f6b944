"""The messages of a topic beyond the offsets that the service keeps."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from firetower.sources.base import Batch, Lag, PassedOver, Position, Reading, Source
from firetower.sources.kafka import broker
from firetower.sources.kafka.broker import Broker, Extent
from firetower.sources.kafka.messages import Messages
from firetower.sources.kafka.settings import client_settings, parse_address, secrets_in

_FETCHED = 100
_POLL_SECONDS = 0.05


@dataclass
class Progress:
    """In one partition."""

    offset: int
    """The next to read."""
    last_offset: int = -1
    last_time: int = -1
    """Of the last message read. Another time at that offset shows that the log is another."""


class KafkaSource(Source):
    kind = "kafka"

    def __init__(self, address: str, *, config: Path | None = None) -> None:
        brokers, topic = parse_address(address)
        settings = client_settings(brokers, config)
        self.identity = f"kafka://{brokers}/{topic}"
        self.secrets = secrets_in(settings)
        self._broker = Broker(self.identity, topic, settings)

    def read(self, reading: Reading) -> Iterator[Batch]:
        extents = self._broker.extents()
        try:
            yield from _Pass(self._broker, reading, extents).batches()
        finally:
            self._broker.release()
        if leaderless := [number for number, extent in extents.items() if extent is None]:
            raise self._broker.unavailable(f"partition {leaderless[0]} has no leader")

    def close(self) -> None:
        self._broker.close()


class _Pass:
    """Reads each partition up to where it ended when the pass began."""

    def __init__(
        self, cluster: Broker, reading: Reading, extents: Mapping[int, Extent | None]
    ) -> None:
        self._broker, self._reading = cluster, reading
        self._messages = Messages(reading)
        self._extents = {number: extent for number, extent in extents.items() if extent}
        self._stored = reading.position
        held = {int(number): Progress(*at) for number, at in reading.position.items()}
        self._progress = {number: at for number, at in held.items() if number in extents}
        for number in held.keys() - extents.keys():
            self._report(f"partition {number}, which is gone", "The topic was created again.")
        for number, extent in self._extents.items():
            at = self._progress.setdefault(number, Progress(0 if held else extent.start))
            if at.offset > extent.end:
                self._start_again(number)
            elif at.offset < extent.start:
                self._report(
                    f"partition {number}, offsets {at.offset} to {extent.start - 1}",
                    "They were deleted before they were read. Raise the topic's retention.",
                )
                at.offset = extent.start

    def batches(self) -> Iterator[Batch]:
        self._assign()
        heard = time.monotonic()
        while self._left() and not self._reading.stopping():
            fetched = self._broker.consume(_FETCHED, _POLL_SECONDS)
            if not fetched and time.monotonic() - heard > broker.TIMEOUT:
                raise self._broker.unavailable("it holds more messages, and sends none")
            for message in fetched:
                if not self._take(message):
                    self._assign()
                    break
                if not self._messages.room():
                    yield self._batch()
            heard = time.monotonic() if fetched else heard
        if self._position() != self._stored or self._messages.passed_over:
            yield self._batch()

    def _assign(self) -> None:
        """From the last message read, to see that it is still the same one."""
        offsets = {}
        for number in self._left():
            at = self._progress[number]
            is_kept = at.last_offset >= self._extents[number].start
            offsets[number] = at.last_offset if is_kept else at.offset
        if offsets:
            self._broker.assign(offsets)

    def _take(self, message: Any) -> bool:
        """False if its partition must be read from the start."""
        is_end = self._broker.is_end(message)
        number, offset = message.partition(), message.offset()
        at, end = self._progress[number], self._extents[number].end
        if is_end or offset >= end:
            # Markers of transactions, aborted messages and compaction leave offsets unused.
            at.offset = max(at.offset, min(offset, end))
            self._extents[number] = self._extents[number]._replace(end=at.offset)
            return True
        written = message.timestamp()[1]
        if offset == at.last_offset and written != at.last_time:
            self._start_again(number)
            return False
        if offset >= at.offset:
            self._messages.add(number, offset, written, message.value())
            self._progress[number] = Progress(offset + 1, offset, written)
        return True

    def _start_again(self, number: int) -> None:
        self._report(
            f"partition {number}, from offset {self._progress[number].offset} of an earlier log",
            "The topic was created again or cut short, and is read from its start.",
        )
        self._progress[number] = Progress(self._extents[number].start)

    def _report(self, name: str, detail: str) -> None:
        self._messages.passed_over.append(PassedOver("message", name, detail))

    def _left(self) -> dict[int, int]:
        ahead = {n: extent.end - self._progress[n].offset for n, extent in self._extents.items()}
        return {number: count for number, count in ahead.items() if count > 0}

    def _position(self) -> Position:
        return {str(number): list(astuple(at)) for number, at in self._progress.items()}

    def _batch(self) -> Batch:
        left = self._left()
        times = [self._progress[number].last_time / 1000 for number in left]
        oldest = min((written for written in times if written > 0), default=None)
        seconds = max(time.time() - oldest, 0) if oldest else None
        messages, self._messages = self._messages, Messages(self._reading)
        self._stored = self._position()
        return messages.batch(self._stored, Lag(sum(left.values()), seconds if left else 0))
