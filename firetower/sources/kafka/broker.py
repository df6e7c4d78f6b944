"""A consumer that joins no group, and whose every wait ends in an answer or an error."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from firetower.contract.errors import InvalidInputError, UnavailableError
from firetower.tables.drivers import import_driver

TIMEOUT = 15.0
"""Seconds without an answer, after which the cluster counts as unreachable."""


class Extent(NamedTuple):
    start: int
    end: int
    """The offset after the last message, or the first of a transaction that is still open."""


class Broker:
    def __init__(self, name: str, topic: str, settings: Mapping[str, str]) -> None:
        self._kafka = import_driver("confluent_kafka", "Reading Kafka", "confluent-kafka")
        self._name, self._topic, self._settings = name, topic, settings
        self._consumer: Any = None
        self._cause = ""

    def extents(self) -> dict[int, Extent | None]:
        """Of each partition. None where it has no leader."""
        with self._asking() as consumer:
            consumer.poll(0)  # or the errors of idle connections would pile up in a quiet topic
            topic = consumer.list_topics(self._topic, TIMEOUT).topics[self._topic]
            if topic.error:
                raise self._kafka.KafkaException(topic.error)
            extents: dict[int, Extent | None] = dict.fromkeys(topic.partitions)
            for number, partition in topic.partitions.items():
                if partition.leader >= 0:
                    asked = self._kafka.TopicPartition(self._topic, number)
                    extents[number] = Extent(*consumer.get_watermark_offsets(asked, TIMEOUT))
        self._cause = ""
        return extents

    def assign(self, offsets: Mapping[int, int]) -> None:
        with self._asking() as consumer:
            consumer.assign(
                [self._kafka.TopicPartition(self._topic, *at) for at in offsets.items()]
            )

    def release(self) -> None:
        """Stop fetching."""
        if self._consumer is not None:
            self._consumer.unassign()

    def consume(self, count: int, seconds: float) -> list[Any]:
        with self._asking() as consumer:
            return list(consumer.consume(count, seconds))

    def is_end(self, message: Any) -> bool:
        """Whether it only marks the end of its partition. Any other error is raised."""
        if (error := message.error()) is None:
            return False
        if error.code() != self._kafka.KafkaError._PARTITION_EOF:
            raise self.unavailable(error.str())
        return True

    def unavailable(self, reason: str) -> UnavailableError:
        return UnavailableError(f"Cannot read {self._name}: {reason}. {self._cause}".strip())

    @contextmanager
    def _asking(self) -> Iterator[Any]:
        if self._consumer is None:
            try:
                self._consumer = self._kafka.Consumer({**self._settings, "error_cb": self._note})
            except self._kafka.KafkaException as error:
                reason = error.args[0].str()
                raise InvalidInputError(f"Kafka's settings are wrong: {reason}") from None
        try:
            yield self._consumer
        except self._kafka.KafkaException as error:
            self._consumer.poll(0)  # delivers the errors behind a timeout, such as a refused login
            self.close()
            if error.args[0].code() == self._kafka.KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise self.unavailable("there is no such topic") from None
            raise self.unavailable(error.args[0].str()) from None

    def _note(self, error: Any) -> None:
        if error.code() != self._kafka.KafkaError._ALL_BROKERS_DOWN:
            self._cause = error.str()

    def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            consumer.close()
