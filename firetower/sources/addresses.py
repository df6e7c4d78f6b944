"""Which source an address names."""

from pathlib import Path

from firetower.contract.errors import InvalidInputError
from firetower.sources.base import Source
from firetower.sources.files.source import FileSource
from firetower.sources.kafka.source import KafkaSource
from firetower.sources.sql.database import is_database_url
from firetower.sources.sql.source import SqlSource


def open_source(
    address: str,
    *,
    table: str | None = None,
    query: str | None = None,
    cursor: str | None = None,
    kafka_config: Path | None = None,
) -> Source:
    """It connects to nothing yet."""
    is_topic, of_sql = address.startswith("kafka://"), bool(table or query or cursor)
    if kafka_config and not is_topic:
        raise InvalidInputError("--kafka-config is for a kafka:// address.")
    if is_topic and of_sql:
        raise InvalidInputError("--table, --query and --cursor are for a database's URL.")
    if is_topic:
        return KafkaSource(address, config=kafka_config)
    if of_sql or is_database_url(address):
        return SqlSource(address, table=table, query=query, cursor=cursor)
    return FileSource(address)
