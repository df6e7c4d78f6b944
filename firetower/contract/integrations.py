"""What the service says about its links to MLflow and KServe."""

from datetime import datetime
from typing import Literal

from firetower.contract.results.base import Result, optional


class Follow(Result):
    """A model that follows an alias in MLflow's registry."""

    model: str
    uri: str
    state: Literal["pending", "following", "failed"]
    version: str | None
    """The version that was last promoted because the alias pointed to it."""
    checked_at: datetime | None
    error: str | None = optional()


class KServeStatus(Result):
    """Counts of events that did not become predictions, or have not yet."""

    waiting: int
    requests_without_response: int
    responses_without_request: int
    refused: int
    last_refusal: str | None = optional()
