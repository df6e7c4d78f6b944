"""Heavy work that runs in the background, apart from the monitoring."""

from datetime import datetime
from typing import Any, Literal

from firetower.contract.results.base import Result, optional

JobState = Literal["queued", "running", "done", "failed"]


class Job(Result):
    id: int
    model: str
    version: str
    kind: str
    parameters: dict[str, Any]
    state: JobState
    progress: float
    """From 0 to 1."""
    stage: str | None = optional()
    error: str | None = optional()
    requested_at: datetime
    finished_at: datetime | None = optional()
