"""librdkafka's built-in broker, on loopback. Other processes can connect to it."""

import ctypes
import json
from contextlib import contextmanager

import confluent_kafka

from tests.support.servers import skip_without_servers

FETCH, METADATA, OFFSET_COMMIT, JOIN_GROUP, TELEMETRY = 1, 3, 8, 11, 71
"""Kafka's numbers for requests."""


def _library():
    """The Python package does not wrap the functions that control the broker."""
    library = ctypes.CDLL(confluent_kafka.cimpl.__file__)
    for name in ("conf_new", "new", "handle_mock_cluster"):
        getattr(library, f"rd_kafka_{name}").restype = ctypes.c_void_p
    library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
    library.rd_kafka_mock_get_requests.restype = ctypes.POINTER(ctypes.c_void_p)
    library.rd_kafka_mock_request_api_key.restype = ctypes.c_int16
    return library


class Kafka:
    def __init__(self):
        self._library = library = _library()
        settings = ctypes.c_void_p(library.rd_kafka_conf_new())
        own = {b"test.mock.num.brokers": b"1", b"log_level": b"0", b"enable.metrics.push": b"false"}
        for name, value in own.items():
            assert library.rd_kafka_conf_set(settings, name, value, None, 0) == 0
        self._owner = ctypes.c_void_p(library.rd_kafka_new(0, settings, None, 0))
        self._cluster = ctypes.c_void_p(library.rd_kafka_handle_mock_cluster(self._owner))
        self.brokers = library.rd_kafka_mock_cluster_bootstraps(self._cluster).decode()

    def control(self, function, *arguments):
        """Call one of rdkafka_mock.h."""
        encoded = [a.encode() if isinstance(a, str) else a for a in arguments]
        return getattr(self._library, f"rd_kafka_mock_{function}")(self._cluster, *encoded)

    def create(self, topic, partitions=1):
        assert self.control("topic_create", topic, partitions, 1) == 0
        return f"kafka://{self.brokers}/{topic}"

    def delete(self, topic):
        assert self.control("topic_delete", topic) == 0

    def expire(self, topic, partition, before):
        offset = ctypes.c_int64(before)
        assert self.control("partition_delete_records", topic, partition, offset) == 0

    def requests(self):
        """The kinds of those since `control("start_request_tracking")`."""
        count = ctypes.c_size_t()
        found = self.control("get_requests", ctypes.byref(count))
        kind = self._library.rd_kafka_mock_request_api_key
        return {kind(ctypes.c_void_p(found[at])) for at in range(count.value)}

    def producer(self, **settings):
        quiet = {"log_level": 0, "enable.metrics.push": False}
        return confluent_kafka.Producer({"bootstrap.servers": self.brokers, **quiet, **settings})

    def send(self, topic, values, partition=0, **options):
        producer = self.producer()
        for value in values:
            raw = value if isinstance(value, bytes | None) else json.dumps(value)
            producer.produce(topic, raw, partition=partition, **options)
        assert producer.flush(60) == 0

    def close(self):
        self._library.rd_kafka_destroy(self._owner)


@contextmanager
def kafka_broker():
    skip_without_servers()
    broker = Kafka()
    try:
        yield broker
    finally:
        broker.close()
