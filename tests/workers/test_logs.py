import json
import logging

import pytest

from firetower.contract.errors import InvalidInputError
from firetower_workers.logs import JsonFormatter, TextFormatter, redact


def failure_record():
    try:
        try:
            raise ConnectionRefusedError("no route to redis://:hunter2@cache")
        except OSError as cause:
            raise InvalidInputError("income was " + "31337") from cause
    except InvalidInputError as error:
        fields = {
            "name": "firetower",
            "msg": "task failed",
            "levelname": "ERROR",
            "model": "a\x1b[2J\nb",
        }
        return logging.makeLogRecord(fields | {"exc_info": (type(error), error, None)})


def test_json_has_the_fields_and_the_chain_of_causes():
    line = json.loads(JsonFormatter().format(failure_record()))
    assert (line["level"], line["message"], line["model"]) == (
        "error",
        "task failed",
        "a\x1b[2J\nb",
    )
    outer, cause = line["errors"]
    assert (outer["type"], cause["message"]) == (
        "InvalidInputError",
        "no route to redis://:***@cache",
    )
    assert outer["stack"][0].endswith("in failure_record")


@pytest.mark.parametrize("formatter", [JsonFormatter(), TextFormatter()])
def test_no_format_shows_values_passwords_or_terminal_escapes(formatter):
    text = formatter.format(failure_record())
    assert "InvalidInputError" in text
    assert not [part for part in ("31337", "hunter2", "\x1b") if part in text]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("postgresql://me:p@ss@db/x failed", "postgresql://me:***@db/x failed"),
        ("host=db password=hunter2 port=1", "host=db password=*** port=1"),
        ("http://127.0.0.1:8370/metrics", "http://127.0.0.1:8370/metrics"),
    ],
)
def test_passwords_are_taken_out_of_addresses(text, shown):
    assert redact(text) == shown
