"""Access tokens."""

from datetime import datetime
from typing import Literal

from firetower.contract.results.base import Result, optional

Scope = Literal["ingest", "read", "metrics", "admin"]


class Token(Result):
    name: str
    scopes: list[Scope]
    model: str | None
    """The only model that it may touch, or None for all."""
    created_at: datetime
    secret: str | None = optional()
    """Shown once, on creation; only its hash is stored."""
