"""A topic's address, and librdkafka's settings from a file and the environment."""

import os
import re
from pathlib import Path

from firetower.contract.errors import InvalidInputError

PREFIX = "FIRETOWER_KAFKA_"

_ADDRESS = re.compile(r"kafka://(?P<brokers>[\w.:,\[\]-]+)/(?P<topic>[\w.-]{1,249})/?", re.ASCII)
_SECRET = re.compile(r"password|passphrase|secret|key\.pem|jaas|oauthbearer\.config")
_DEFAULTS = {
    "client.id": "firetower-pull",
    # The client needs one. It never joins the group, and commits nothing to it.
    "group.id": "firetower-pull",
    "isolation.level": "read_committed",
    "enable.metrics.push": "false",
    "log_level": "0",  # Its errors come through the pull, which strikes credentials from them.
    "queued.max.messages.kbytes": "16384",
    # By default a full queue pauses fetching for a second, which a backlog would mostly spend idle.
    "fetch.queue.backoff.ms": "10",
    "fetch.wait.max.ms": "100",
}
_FIXED = {
    "enable.auto.commit": "false",
    "enable.auto.offset.store": "false",
    "enable.partition.eof": "true",
    "auto.offset.reset": "error",
    "allow.auto.create.topics": "false",
}
"""What counting each message once, and never writing to the cluster, depend on."""


def parse_address(address: str) -> tuple[str, str]:
    """
    >>> parse_address("kafka://b:9092,a:9092/scores")
    ('a:9092,b:9092', 'scores')
    """
    if not (match := _ADDRESS.fullmatch(address)):
        raise InvalidInputError(
            "Write a topic as kafka://host:9092/topic, with commas between brokers. Credentials go "
            f"in --kafka-config, or in {PREFIX}SASL_USERNAME and {PREFIX}SASL_PASSWORD."
        )
    return ",".join(sorted(match["brokers"].split(","))), match["topic"]


def client_settings(brokers: str, file: Path | None) -> dict[str, str]:
    """The environment wins over the file: `FIRETOWER_KAFKA_SASL_USERNAME` is `sasl.username`."""
    given = _properties(file) if file else {}
    for name, value in os.environ.items():
        if name.startswith(PREFIX) and value:
            given[name.removeprefix(PREFIX).lower().replace("_", ".")] = value
    if "sasl.jaas.config" in given:
        raise InvalidInputError(
            "sasl.jaas.config is for Java's client. Give sasl.username and sasl.password."
        )
    if any(name.startswith(("sasl.", "ssl.")) for name in given):
        # Left alone, librdkafka would ignore them and connect in plain text.
        uses_sasl = any(name.startswith("sasl.") for name in given)
        given.setdefault("security.protocol", "SASL_SSL" if uses_sasl else "SSL")
    return _DEFAULTS | given | _FIXED | {"bootstrap.servers": brokers}


def secrets_in(settings: dict[str, str]) -> set[str]:
    return {value for name, value in settings.items() if value and _SECRET.search(name)}


def _properties(file: Path) -> dict[str, str]:
    try:
        lines = file.expanduser().read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or "It is not UTF-8"
        raise InvalidInputError(f"Cannot read Kafka's settings in {file}: {reason}.") from None
    settings = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if line and not line.startswith("#"):
            if not (match := re.fullmatch(r"([a-z][a-z0-9._]*)\s*=\s*(.*)", line)):
                raise InvalidInputError(f"Line {number} of {file} is not name=value.")
            settings[match[1]] = match[2]
    return settings
