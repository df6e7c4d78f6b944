import sys
from datetime import UTC, datetime

import pytest
from confluent_kafka import KafkaError

from firetower.contract.errors import InvalidInputError, UnavailableError
from firetower.sources.kafka import broker, messages
from firetower.sources.kafka.settings import client_settings
from firetower.sources.kafka.source import KafkaSource
from tests.sources.reader import Reader
from tests.support import kafka as mock


@pytest.fixture
def kafka():
    with mock.kafka_broker() as cluster:
        yield cluster


@pytest.fixture
def reader(kafka):
    reader = Reader(KafkaSource(kafka.create("scores", 2)), max_rows=10)
    yield reader
    reader.source.close()


def rows(start, stop):
    return [{"id": n} for n in range(start, stop)]


def test_each_message_is_read_once_wherever_a_pass_is_abandoned(kafka, reader):
    kafka.send("scores", rows(0, 25))
    kafka.send("scores", rows(25, 47), partition=1)
    found = reader.ids(1)
    assert (len(found), reader.batches[0].lag.items) == (10, 37)
    found += reader.ids(2) + reader.ids()
    assert sorted(found) == list(range(47))
    assert reader.batches[-1].lag == (0, 0)

    kafka.control("start_request_tracking")
    assert reader.read() == []
    assert mock.FETCH not in kafka.requests()
    kafka.send("scores", rows(47, 48), partition=1)
    assert (reader.ids(), reader.passed_over) == ([47], [])


def test_the_cluster_gets_no_offsets_no_group_member_and_no_telemetry(kafka, reader):
    kafka.send("scores", rows(0, 3))
    kafka.control("start_request_tracking")
    reader.read()
    reader.source.close()
    assert mock.FETCH in kafka.requests()
    assert not kafka.requests() & {mock.OFFSET_COMMIT, mock.JOIN_GROUP, mock.TELEMETRY}


def test_a_partition_that_the_position_lacks_is_read_from_its_start(kafka, reader):
    kafka.send("scores", rows(0, 3))
    reader.read()
    del reader.position["1"]  # The mock cannot add a partition to a topic.
    kafka.send("scores", rows(3, 5), partition=1)
    assert (reader.ids(), reader.passed_over) == ([3, 4], [])


def test_offsets_lost_to_retention_are_reported_once(kafka, reader):
    for start in (0, 3):
        kafka.send("scores", rows(start, start + 3))
    kafka.expire("scores", 0, 3)
    assert (reader.ids(), reader.passed_over) == ([3, 4, 5], [])
    for start in (6, 9):
        kafka.send("scores", rows(start, start + 3))
    kafka.expire("scores", 0, 9)
    assert (reader.ids(), reader.passed_over) == ([9, 10, 11], ["partition 0, offsets 6 to 8"])
    assert (reader.ids(), reader.passed_over) == ([], [])


@pytest.mark.parametrize("length", [2, 30])
def test_a_topic_that_was_created_again_is_reported_and_read_from_its_start(kafka, reader, length):
    kafka.send("scores", rows(0, 5))
    reader.read()
    earlier = reader.keys
    kafka.delete("scores")
    kafka.create("scores", 1)
    kafka.send("scores", rows(100, 100 + length))
    assert reader.ids() == list(range(100, 100 + length))
    assert reader.passed_over == [
        "partition 1, which is gone",
        "partition 0, from offset 5 of an earlier log",
    ]
    assert not set(earlier) & set(reader.keys)
    assert (reader.ids(), reader.passed_over) == ([], [])


def test_bad_messages_are_named_and_tombstones_are_not(kafka, reader):
    bad = [b"{", b"\xff\xfe\xfd", b"", b"7", b"[1]", b"{}", b"[" * 100_000, b"\0\0\0\0\1avro"]
    good = [rows(0, 2), b'\0\0\0\0\7{"id": 2}', b'{"id": %d, "x": NaN}' % 2**70, b"[]"]
    kafka.send("scores", [*bad, None, *good, None])
    assert reader.ids() == [0, 1, 2, 2**70]
    assert reader.passed_over == [f"partition 0, offset {n}" for n in range(len(bad))]
    assert reader.batches[0].place(1) == "partition 0, offset 9"
    assert len(set(reader.keys)) == 4
    assert reader.position["0"][0] == 14


def test_a_pass_ends_beyond_the_marker_of_a_transaction(kafka, reader):
    producer = kafka.producer(**{"transactional.id": "scorer"})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce("scores", b'{"id": 1}', partition=0)
    producer.commit_transaction()
    assert (reader.ids(), reader.position["0"][0]) == ([1], 2)
    # The mock hands out aborted messages at any level, so only the setting can be checked.
    assert client_settings(kafka.brokers, None)["isolation.level"] == "read_committed"


def test_rows_without_a_time_get_their_messages(kafka, reader):
    kafka.send("scores", rows(0, 1), timestamp=1_700_000_000_123)
    assert reader.read()[0]["timestamp"] == datetime(2023, 11, 14, 22, 13, 20, 123_000, UTC)
    kafka.send("scores", [{"id": 1, "Timestamp": "2020-01-01"}])
    assert reader.read() == [{"id": 1, "Timestamp": "2020-01-01"}]


def test_large_messages_make_short_batches(kafka, reader, monkeypatch):
    monkeypatch.setattr(messages, "BATCH_BYTES", 2000)
    kafka.send("scores", [{"id": n, "x": "a" * 1000} for n in range(6)])
    reader.read()
    assert [len(batch.rows) for batch in reader.batches] == [2, 2, 2]


def test_an_outage_is_an_error_and_the_next_pass_goes_on(kafka, reader, monkeypatch):
    kafka.send("scores", rows(0, 2))
    reader.read()
    kafka.send("scores", rows(2, 4))
    kafka.control("broker_set_down", 1)
    with monkeypatch.context() as patch:
        patch.setattr(broker, "TIMEOUT", 0.5)
        for _ in range(2):
            with pytest.raises(UnavailableError, match=f"Cannot read kafka://{kafka.brokers}"):
                reader.read()
    kafka.control("broker_set_up", 1)
    assert reader.ids() == [2, 3]


def test_a_partition_without_a_leader_fails_the_pass_after_the_others_are_read(kafka, reader):
    kafka.send("scores", rows(0, 2))
    kafka.control("partition_set_leader", "scores", 1, -1)
    with pytest.raises(UnavailableError, match="partition 1 has no leader"):
        reader.read()
    assert len(reader.batches[0].rows) == 2


def test_a_denied_or_absent_topic_is_an_error(kafka, reader):
    kafka.control("topic_set_error", "scores", KafkaError.TOPIC_AUTHORIZATION_FAILED)
    with pytest.raises(UnavailableError, match="authorization failed"):
        reader.read()
    kafka.delete("scores")
    with pytest.raises(UnavailableError, match="no such topic"):
        reader.read()


def test_credentials_ask_for_tls_and_stay_out_of_errors(kafka, tmp_path, monkeypatch):
    file = tmp_path / "client.properties"
    file.write_text("# ours\nsasl.mechanism = PLAIN\nsasl.username=me\nenable.auto.commit=true\n")
    monkeypatch.setenv("FIRETOWER_KAFKA_SASL_PASSWORD", "open=sesame")
    settings = client_settings(kafka.brokers, file)
    assert (settings["security.protocol"], settings["enable.auto.commit"]) == ("SASL_SSL", "false")
    source = KafkaSource(kafka.create("scores"), config=file)
    assert source.secrets == {"open=sesame"}
    monkeypatch.setattr(broker, "TIMEOUT", 0.5)
    with pytest.raises(UnavailableError) as refusal:  # The mock speaks plain text only.
        Reader(source).read()
    assert "sesame" not in f"{refusal.value} {source.identity}"


@pytest.mark.parametrize(
    ("address", "properties", "mend"),
    [
        ("kafka://me:sesame@{}/scores", "", "Credentials go in"),
        ("kafka://{}/scores?sasl.password=sesame", "", "Credentials go in"),
        ("kafka://{}", "", "kafka://host:9092/topic"),
        ("kafka://{}/scores", "sasl.password sesame", "Line 1 of"),
        ("kafka://{}/scores", "sasl.jaas.config=sesame", "for Java's client"),
        ("kafka://{}/scores", "pasword=sesame", 'No such configuration property: "pasword"'),
    ],
)
def test_mistakes_are_refused_without_being_quoted(kafka, tmp_path, address, properties, mend):
    (file := tmp_path / "client.properties").write_text(properties)
    with pytest.raises(InvalidInputError, match=mend) as refusal:
        Reader(KafkaSource(address.format(kafka.brokers), config=file)).read()
    assert "sesame" not in str(refusal.value)


def test_a_missing_driver_is_named(kafka, monkeypatch):
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    with pytest.raises(InvalidInputError, match="pip install confluent-kafka"):
        KafkaSource(kafka.create("scores"))
