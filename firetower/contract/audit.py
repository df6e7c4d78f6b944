"""The audit log: who changed what."""

from datetime import datetime
from typing import Any, Literal

from firetower.contract.results.base import Result

MOST_ENTRIES_A_PAGE = 1000

Action = Literal[
    "register",
    "promote",
    "shadow",
    "retire",
    "edit_settings",
    "adopt_baseline",
    "set_retention",
    "acknowledge",
    "open_maintenance",
    "end_maintenance",
    "follow",
    "unfollow",
    "restart_pull",
    "forget_pull",
    "export",
    "erase",
    "rebuild",
    "delete_version",
    "delete_model",
    "create_token",
    "revoke_token",
    "backup",
    "restore",
]
ActorKind = Literal["token", "person", "command", "service"]


class AuditEntry(Result):
    id: int
    at: datetime
    actor: str
    actor_kind: ActorKind
    """A token, a person who signed in, an account that ran a command, or the service itself."""
    action: str
    """An `Action`. A later release may add more."""
    model: str | None
    version: str | None
    subject: str | None
    """The incident, maintenance window or token that it is about."""
    before: dict[str, Any]
    after: dict[str, Any]
    """Both hold only what changed."""


class AuditPage(Result):
    entries: list[AuditEntry]
    """The newest first."""
    next: str | None
