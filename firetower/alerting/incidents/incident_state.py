"""An incident as the engine keeps it: its findings, which of them leads, and its history."""

import math
from dataclasses import replace
from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from firetower.alerting import policy
from firetower.alerting.policy import Cause, Grade, rank
from firetower.checks.detector import Finding
from firetower.contract.alerts.incidents import EventName, Incident, IncidentEvent, Severity
from firetower.formatting import some
from firetower.stats import empirical
from firetower.tables.values.microseconds import from_micros, to_micros

_LISTED_FINDINGS = 20


class Member(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    detector: str
    finding: Finding
    position: int
    """That of the first finding with its key, which later ones restate."""
    grade: Grade
    reviewed: tuple[int, int]
    """The position and the time at which its harm was last measured."""
    inhibited_by: Cause | None = None
    news_at: int = 0
    """The position at which it was announced as a new cause within its incident."""
    cleared: bool = False
    unconfirmed: bool = False
    """Its detector has cleared it, but on older rows."""
    probation_rows: int = 0
    """It ends after so many more, unless its detector, which an edit restarted, finds it again."""

    @model_validator(mode="before")
    @classmethod
    def _from_format_0001(cls, stored: Any) -> Any:
        if isinstance(stored, dict) and "grade" not in stored:
            finding = stored["finding"]
            finding["size"], severity = finding.pop("harm"), finding.pop("severity")
            stored["grade"] = {"severity": severity, "peak": severity, "peak_harm": None}
            if since := finding["evidence"].get("since"):
                finding["started_at"] = to_micros(datetime.fromisoformat(since))
            stored["reviewed"] = finding["position"], finding["time"]
        return stored

    @property
    def key(self) -> str:
        return f"{self.detector}:{self.finding.key}"

    @property
    def severity(self) -> Severity:
        return "info" if self.inhibited_by else self.grade.severity

    @property
    def explanation(self) -> str:
        if (cause := self.inhibited_by) is None:
            return ""
        return f" The {cause.kind.replace('_', ' ')} incident ({cause.subject}) accounts for it."

    @property
    def summary(self) -> str:
        return self.finding.summary + self.explanation


class IncidentState(BaseModel):
    number: int
    kind: str
    position: int
    opened_at: int
    started_at: int | None = None
    """As it seemed at the opening."""
    upgraded_at: int | None = None
    """The position at which it was taken over from storage format 0001."""
    past: bool = False
    """It was found in rows that were logged after newer ones, so users see it as resolved."""
    resolved_at: int | None = None
    ending: str | None = None
    """What ended it, if not the data."""
    members: dict[str, Member] = {}
    history: list[IncidentEvent] = []
    worst: Member | None = None
    """Its leader when it was at its worst, which stands for it once it is resolved."""

    def active(self) -> list[Member]:
        return [member for member in self.members.values() if not member.cleared]

    def leader(self) -> Member:
        """What gives it its severity and subject: the worst that still holds, of which the earlier
        keeps a near tie; in the end, the worst that there was."""
        if self.resolved_at is not None and self.worst:
            return self.worst
        leader, *others = self.active() or self.members.values()
        for member in others:
            size = leader.finding.size * empirical.OVERTAKING_HARM
            if policy.is_diluted(member.finding, leader.finding):
                size = math.inf
            elif policy.is_diluted(leader.finding, member.finding):
                size = -math.inf
            to_beat = (rank(leader.severity), leader.news_at, size)
            if (rank(member.severity), member.news_at, member.finding.size) > to_beat:
                leader = member
        return leader

    @property
    def announced_at(self) -> int:
        """The position of its last message."""
        told = (event.row for event in reversed(self.history) if event.notified)
        return next(told, None) or self.position

    def predates_upgrade(self, finding: Finding) -> bool:
        """Whether the finding's change may have been under way then, and so be this one."""
        row = self.upgraded_at
        return row is not None and policy.began_by(replace(finding, abrupt=False), row)

    def keep_worst(self, *, reviewed: bool) -> None:
        """A review speaks of other rows, so it replaces what was found only if that is worse."""
        leader = self.leader()
        now, before = (
            (rank(member.severity), policy.magnitude(member.finding) if reviewed else 0)
            for member in (leader, self.worst or leader)
        )
        if now >= before:
            self.worst = leader.model_copy()

    def resolve(self, row: int, time: int, ending: str | None, was: Severity) -> None:
        self.resolved_at, self.ending = max(time, self.opened_at), ending
        summary = f"It ended because {ending}." if ending else "The latest rows no longer show it."
        self.append("resolved", "info", summary, row, time, was != "info")

    def append(
        self, event: EventName, severity: Severity, summary: str, row: int, time: int, told: bool
    ) -> None:
        at = max(
            from_micros(time), self.history[-1].at if self.history else from_micros(self.opened_at)
        )
        self.history.append(
            IncidentEvent(
                at=at, event=event, severity=severity, summary=summary, notified=told, row=row
            )
        )

    def to_incident(self, id: str, model: str | None, version: str | None) -> Incident:
        leader = self.leader()
        others = [m for m in self.members.values() if m.key != leader.key]
        others.sort(key=lambda member: (-rank(member.severity), -member.finding.size))
        resolved_at = self.resolved_at
        if self.past and resolved_at is None:
            resolved_at = to_micros(self.history[-1].at)
        ended = resolved_at is not None
        current = [leader, *(m for m in others if ended or not m.cleared)]
        related = list(dict.fromkeys(member.finding.subject for member in current))[1:]
        evidence: dict[str, Any] = leader.finding.evidence | {
            "row": self.position,
            "findings": [_listed(m, ended) for m in (leader, *others)][:_LISTED_FINDINGS],
        }
        if self.ending or self.past:
            evidence["resolved_because"] = self.ending or "newer rows had not shown it"
        if leader.inhibited_by:
            evidence["inhibited_by"] = leader.inhibited_by.kind
        first = min(self.members.values(), key=lambda member: member.position).finding.started_at
        if first is not None and first > self.opened_at:  # a later change has taken its key
            first = self.started_at
        return Incident(
            id=id,
            model=model,
            version=version,
            kind=self.kind,
            subject=leader.finding.subject,
            severity=leader.severity,
            opened_at=from_micros(self.opened_at),
            started_at=None if first is None else from_micros(min(first, self.opened_at)),
            resolved_at=None if resolved_at is None else from_micros(resolved_at),
            summary=leader.summary + (f" Related: {some(related)}." if related else ""),
            harm=leader.finding.harm,
            examples=list(leader.finding.examples),
            history=list(self.history),
            evidence=evidence,
        )


def _listed(member: Member, ended: bool) -> dict[str, Any]:
    public = member.finding.public_summary
    return {
        "subject": member.finding.subject,
        "severity": member.severity,
        "summary": member.summary,
        "public_summary": public and public + member.explanation,
        "row": member.position,
        "cleared": member.cleared or ended,
    }
