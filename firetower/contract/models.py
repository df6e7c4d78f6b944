"""What the service says about registered models and their logs."""

from datetime import datetime, timedelta
from typing import Literal

from pydantic import Field

from firetower.contract.incidents import DetectorStatus
from firetower.contract.results import Result, optional
from firetower.contract.schema import Schema

VersionState = Literal["active", "shadow", "retired"]

EVERY_VERSION = "*"


class VersionInfo(Result):
    model: str
    version: str
    state: VersionState
    default: bool
    registered_at: datetime
    baseline: int
    """Number of the baseline in use, from 1."""
    reference_rows: int
    explains: bool
    warnings: list[str]
    columns: Schema


class ModelInfo(Result):
    name: str
    default_version: str | None
    versions: dict[str, VersionState]


class Receipt(Result):
    accepted: int
    duplicates: int
    warnings: list[str]
    ids: list[str] | None = Field(default=None, repr=False, exclude_if=lambda ids: ids is None)
    """Over HTTP, present only where the service made them up."""


class Status(Result):
    predictions: int
    labels: int
    """Ids of the model that have a label, however often it was corrected."""
    unmatched_labels: int
    """Labelled ids that no version has logged."""
    explained: int
    backlog: int
    """Predictions and labels that reports and /metrics do not reflect yet."""
    error: str | None = optional()
    """Why the workers' last attempt failed."""
    set_aside_until: datetime | None = optional()
    """After repeated failures, when workers try again. An edit or a rebuild ends the wait."""
    retention: timedelta | None = optional()
    """How long the model's raw features are kept, if not for good."""
    follow_error: str | None = optional()
    """Why the alias in MLflow that the model follows could not be followed."""
    detectors: dict[str, DetectorStatus] = Field(default_factory=dict)
    """Whether each check behind the incidents can judge, and if not, what it waits for."""
