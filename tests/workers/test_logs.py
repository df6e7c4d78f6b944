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


@pytest.mark.parametrize(
    ("template", "arguments", "shown"),
    [
        (
            "Task %(name)s raised %(exc)s",
            {"name": "x", "exc": "KeyError(31337)"},
            "Task ... raised ...",
        ),
        ("Retry %d: %r", (3, KeyError("31337")), "Retry 3: 'KeyError'"),
        (
            "Cannot connect: %s",
            (OSError("redis://:hunter2@a"),),
            "Cannot connect: OSError: redis://:***@a",
        ),
        ("Never retrieved\nfuture: <Task exception=KeyError(31337)>", (), "Never retrieved"),
        (KeyError("31337"), (), "KeyError"),
    ],
)
def test_a_librarys_record_loses_the_text_that_it_fills_in(template, arguments, shown):
    fields = {"name": "celery.app", "msg": template, "args": arguments, "data": "31337"}
    line = JsonFormatter().format(logging.makeLogRecord(fields | {"levelname": "ERROR"}))
    assert json.loads(line)["message"] == shown
    assert "31337" not in line.partition('"level"')[2]
