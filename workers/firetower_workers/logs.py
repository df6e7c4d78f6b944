"""Structured logs that hold no feature values and no secrets.

Callers put facts in `extra=`. An exception is logged as its type and stack, without its message,
because libraries quote the values that they stumbled on. For the same reason their own records
lose the text that they fill in, and their warnings keep only the category and the place.
"""

import logging
import re
import sys
import threading
import traceback
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import billiard.util
import orjson
import redis
from kombu.exceptions import OperationalError

from firetower.contract.errors import UnavailableError
from firetower_workers.settings import Settings

log = logging.getLogger(__name__)

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message"}
_URL_PASSWORD = re.compile(r"(?<=://)([^\s:/@]*):\S*@|(?<=password=)[^\s&]+")
_ABOUT_THE_SYSTEM = (
    UnavailableError,
    OSError,
    MemoryError,
    OperationalError,
    redis.ConnectionError,
    redis.TimeoutError,
)
_WARNING_PLACE = re.compile(r".*?:\d+: \w+")
_ABOUT_A_CHILD = re.compile(r"ForkPoolWorker-\d+|exitcode \d+|signal \d+ \(SIG[A-Z]+\)")
_OWN_PACKAGES = ("firetower", "firetower_workers", "firetower_service", "__main__")


def redact(text: str) -> str:
    return _URL_PASSWORD.sub(lambda match: "***" if match[1] is None else f"{match[1]}:***@", text)


def describe(error: BaseException) -> str:
    kind = type(error).__name__
    return f"{kind}: {redact(str(error))}" if isinstance(error, _ABOUT_THE_SYSTEM) else kind


def _harmless(argument: object) -> object:
    if isinstance(argument, BaseException):
        return describe(argument)
    plain = isinstance(argument, str) and _ABOUT_A_CHILD.fullmatch(argument)
    return argument if plain or isinstance(argument, int | float) else "..."


def _foreign_message(record: logging.LogRecord) -> str:
    if record.name == "py.warnings":
        place = _WARNING_PLACE.match(record.getMessage())
        return place[0] if place else "A warning"
    arguments: object = ()
    if isinstance(record.args, Mapping):
        arguments = {name: _harmless(value) for name, value in record.args.items()}
    elif record.args:
        arguments = tuple(map(_harmless, record.args))
    text = record.msg if isinstance(record.msg, str) else str(_harmless(record.msg))
    # asyncio adds its objects' contents on further lines.
    return (text % arguments if arguments else text).strip().partition("\n")[0]


def _causes(error: BaseException | None) -> list[dict[str, Any]]:
    seen: list[BaseException] = []
    while error is not None and error not in seen:
        seen.append(error)
        error = error.__cause__ or error.__context__
    return [
        {
            "type": type(cause).__name__,
            **({"message": redact(str(cause))} if isinstance(cause, _ABOUT_THE_SYSTEM) else {}),
            "stack": [
                f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}"
                for frame, line in traceback.walk_tb(cause.__traceback__)
            ],
        }
        for cause in seen
    ]


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    own = record.name.partition(".")[0] in _OWN_PACKAGES
    extra = {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
    fields = {
        "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
        "level": record.levelname.lower(),
        "logger": record.name,
        "message": redact(record.getMessage() if own else _foreign_message(record)),
        **(extra if own else {}),
    }
    if record.exc_info:
        fields["errors"] = _causes(record.exc_info[1])
    return fields


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return orjson.dumps(_fields(record), default=str).decode()


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = _fields(record)
        del fields["logger"]
        errors = fields.pop("errors", [])
        words = [fields.pop(name) for name in ("time", "level", "message")]
        # repr() keeps terminal escapes in users' text harmless.
        lines = [" ".join([*words, *(f"{name}={value!r}" for name, value in fields.items())])]
        for error in errors:
            lines.append(f"  {error['type']} {error.get('message', '')}".rstrip())
            lines.extend(f"    {frame}" for frame in error["stack"])
        return "\n".join(lines)


def _log_uncaught(error: BaseException | None) -> None:
    if not isinstance(error, SystemExit):
        log.error("uncaught error", exc_info=error)


def configure_logging(settings: Settings) -> None:
    """Log to standard error: text on a terminal, else one JSON object a line."""
    text = settings.log_format == "text" or (settings.log_format is None and sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(TextFormatter() if text else JsonFormatter())
    # Libraries log statements and payloads below WARNING, whatever our own level is.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    # Each of these would print a message or a record's arguments as they are.
    logging.raiseExceptions = False
    logging.captureWarnings(True)
    billiard.util.get_logger().propagate = True
    sys.excepthook = lambda _kind, error, _stack: _log_uncaught(error)
    threading.excepthook = lambda event: _log_uncaught(event.exc_value)
    sys.unraisablehook = lambda event: _log_uncaught(event.exc_value)
    for package in _OWN_PACKAGES:
        logging.getLogger(package).setLevel(settings.log_level.upper())
