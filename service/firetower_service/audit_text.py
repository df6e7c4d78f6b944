"""An entry of the audit log in words, for the command line and the pages."""

import json
from typing import Any, NamedTuple

from firetower.contract.audit import AuditEntry

_TIMES = ("start", "end", "taken_at")


class Change(NamedTuple):
    name: str
    before: str | None
    after: str | None
    """None where the entry has no such side, as for a token that is new or revoked."""


def changes_of(entry: AuditEntry) -> list[Change]:
    sides = entry.before, entry.after
    return [
        Change(name, *(_text(name, side[name]) if name in side else None for side in sides))
        for name in entry.before | entry.after
    ]


def _text(name: str, value: Any) -> str:
    if value is None or value in ([], {}):
        return "none"
    if isinstance(value, list) and all(isinstance(part, str) for part in value):
        return ", ".join(value)
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    return value[:19].replace("T", " ") if name in _TIMES else value
