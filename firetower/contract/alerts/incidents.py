"""Incidents, and what the checks behind them are waiting for."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal, get_args

from pydantic import Field

from firetower.contract.results.base import Result, optional
from firetower.contract.results.remedies import Action
from firetower.contract.settings.fields import Note, Strict

Severity = Literal["info", "warning", "critical"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
"""From the mildest up."""

EventName = Literal[
    "opened", "escalated", "worsened", "joined", "improved", "acknowledged", "announced", "resolved"
]


class Harm(Result):
    """What a change does to the rows that it concerns. What was not measured is None."""

    decisions: float | None = optional()
    """The share of their decisions that it changes."""
    outputs: float | None = optional()
    """The mean absolute change of a score or prediction, in the reference's standard deviations."""
    loss: float | None = optional()
    """The relative rise of their loss: 0.25 is a quarter more."""
    share: float | None = optional()
    """Their share of all rows; None for all of them."""


class IncidentEvent(Result):
    at: datetime
    event: EventName
    severity: Severity
    """From then on, so `info` for `resolved`."""
    summary: str
    notified: bool
    """Whether it called for a message."""
    row: int | None = optional()
    """The number of predictions logged by then, where rows brought it about."""
    by: str | None = optional()
    """Who acknowledged it."""
    note: str | None = optional()
    """What they wrote."""


class Acknowledgement(Strict):
    note: Note = Field("", description="What is known, or being done")


class Advice(Result):
    """The gist of remedies that workers tried by themselves. It names no value of any row."""

    job: int
    """The id of the whole result."""
    at: datetime
    summary: str
    action: Action | None
    """The best one. None while labels are lacking."""
    retrain: bool
    """Whether that is advised."""
    train_from: datetime | None = None
    notified: list[Action] = Field(default=[])
    """The actions that the incident's channels have had a message about."""


class Incident(Result):
    id: str
    model: str | None = optional()
    version: str | None = optional()
    kind: str
    """As a topic declares it. A service may have kinds that its client has never heard of."""
    subject: str
    severity: Severity
    opened_at: datetime
    """Event time of the prediction at which the evidence sufficed."""
    started_at: datetime | None = None
    """When the change seems to have begun."""
    resolved_at: datetime | None
    summary: str
    harm: Harm = Harm()
    examples: list[str] = Field(default=[])
    """Ids of rows that show the fault."""
    history: list[IncidentEvent] = Field(default=[])
    """Oldest first."""
    evidence: dict[str, Any]
    """The leading finding's figures; `row`, the number of predictions logged when the evidence
    sufficed; and `findings`, the related findings with the most severe first."""
    acknowledged: bool = False
    advice: Advice | None = optional()
    """What would help, for an incident that labels show. It comes after the opening."""
    evidently_report: str | None = optional()
    """Over HTTP, the path of Evidently's report on the rows behind a data-drift incident."""


class DetectorStatus(Result):
    """`watching` is the only healthy state; the others give their reason, and a rule always
    says how its figure stands."""

    state: Literal["watching", "waiting", "off", "failed"]
    reason: str | None = optional()
    pending_rows: int = 0
    """Predictions that it has not judged yet."""


class Replay(list[Incident]):
    """The incidents of a log, oldest first. An empty list is good news only from `detectors` that
    are watching."""

    def __init__(self, incidents: Iterable[Incident], detectors: dict[str, DetectorStatus]) -> None:
        super().__init__(incidents)
        self.detectors = detectors


class ReplayResult(Result):
    """A `Replay`, as the HTTP API sends it."""

    incidents: list[Incident]
    detectors: dict[str, DetectorStatus]
