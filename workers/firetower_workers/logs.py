"""Structured logs that hold no feature values and no secrets.

Callers put facts in `extra=`. An exception is logged as its type and stack, without its message,
because libraries quote the values that they stumbled on.
"""

import logging
import re
import sys
import traceback
from datetime import UTC, datetime
from typing import Any

import orjson

from firetower.contract.errors import UnavailableError
from firetower_workers.settings import Settings

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "color_message", "data"}
_URL_PASSWORD = re.compile(r"(?<=://)([^\s:/@]*):\S*@|(?<=password=)[^\s&]+")
_ABOUT_THE_SYSTEM = (UnavailableError, OSError, MemoryError)
_OWN_PACKAGES = ("firetower", "firetower_workers", "firetower_service")


def redact(text: str) -> str:
    return _URL_PASSWORD.sub(lambda match: "***" if match[1] is None else f"{match[1]}:***@", text)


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
    fields = {
        "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
        "level": record.levelname.lower(),
        "logger": record.name,
        "message": redact(record.getMessage()),
        **{name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS},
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


def configure_logging(settings: Settings) -> None:
    """Log to standard error: text on a terminal, else one JSON object a line."""
    text = settings.log_format == "text" or (settings.log_format is None and sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(TextFormatter() if text else JsonFormatter())
    # Libraries log statements and payloads below WARNING, whatever our own level is.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for package in _OWN_PACKAGES:
        logging.getLogger(package).setLevel(settings.log_level.upper())
