"""From findings to incidents: which belong together, what is announced, and when it is over."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import xxhash
from pydantic import BaseModel, Field

from firetower.alerting import policy
from firetower.alerting.incidents.incident_state import IncidentState, Member
from firetower.alerting.policy import Cause, rank
from firetower.checks.detector import Cleared, Event, Finding
from firetower.checks.registry import incident_kind
from firetower.contract.alerts.incidents import EventName, Incident, Severity
from firetower.stats import empirical

_KEPT_CAUSES = 100
"""For labels that come later: older ones inhibit nothing."""


class IncidentGrouper(BaseModel):
    """The open incidents of detectors that advance together, so that their order is certain.

    Each method returns the incidents that changed. `upstream` are the `causes` of a grouper that
    is further on in the log.
    """

    name: str
    open: list[IncidentState] = Field(default=[], alias="cases")
    opened: dict[str, int] = {}
    muted: dict[str, Member] = {}
    dormant: dict[str, Member] = {}
    """Findings that still hold, but whose harm is gone."""
    causes: list[Cause] = []
    retired: bool = False
    """Then most kinds page nobody, and so cannot stand for another."""
    severities: dict[str, Severity] = {}
    """The `policy.chosen_severities` that its findings are graded by."""

    def record(
        self,
        detector: str,
        event: Event,
        muted: Collection[str],
        upstream: Sequence[Cause] = (),
        *,
        past: bool = False,
    ) -> list[IncidentState]:
        """`past`: it is about rows that were logged after newer ones."""
        key = f"{detector}:{event.key}"
        dormant = self.dormant.pop(key, None)
        if isinstance(event, Cleared):
            self.muted.pop(key, None)
            return self.clear(key, event.position, event.time)
        if "segment" in event.evidence and any(i.predates_upgrade(event) for i in self.open):
            event = replace(event, abrupt=False)  # only its detector is new
        incident = self.holding(key)
        before = incident.members[key] if incident else dormant
        anew = event.abrupt and (incident is None or event.since >= incident.announced_at)
        member = Member(
            detector=detector,
            finding=event,
            position=before.position if before and incident else event.position,
            grade=policy.graded(
                event, before.grade if before else None, self.severities, anew=anew
            ),
            reviewed=(event.position, event.time),
            news_at=before.news_at if before and incident else 0,
        )
        if policy.is_muted(event, muted):
            self.muted[key] = member
            return self.clear(key, event.position, event.time, _MUTED)
        if incident is None and policy.is_uneventful(event):
            self.dormant[key] = member
            return []
        causes, held = (*self.causes, *upstream), before if incident else None
        incident = self._admit(_inhibit(member, held, event, causes, event.position), past=past)
        incident.keep_worst(reviewed=False)
        return [incident]

    def restate(
        self, before: Member, latest: Finding, muted: Collection[str], upstream: Sequence[Cause]
    ) -> list[IncidentState]:
        """Take what a review found in the latest rows."""
        earlier, key = before.finding, before.key
        if policy.is_muted(latest, muted):
            return []
        finding = replace(latest, since=earlier.since, started_at=earlier.started_at, abrupt=False)
        grade = policy.graded(finding, before.grade, self.severities, anew=False)
        member = before.model_copy(update={"finding": finding, "grade": grade})
        incident = self.holding(key)
        # A relapse must be clear, or harm that hovers about the limit would open one after another.
        harmless = policy.is_harmless(finding, 1 if incident else 1 / empirical.CLEAR_CHANGE)
        if harmless or (incident is None and grade.severity == "info"):
            self.dormant[key] = member
            return self.clear(key, latest.position, latest.time, _HARMLESS)
        if self.dormant.pop(key, None):
            member.finding, member.position = replace(latest, abrupt=False), latest.position
        # Unless it is clearly worse, what began with it still explains it.
        onset = earlier.since if grade.peak_harm == before.grade.peak_harm else latest.position
        if finding.harm.loss is None:  # then a fault anywhere in these rows has moved their outputs
            onset = min(onset, latest.since)
        causes, held = (*self.causes, *upstream), before if incident else None
        judged = replace(finding, since=onset)
        incident = self._admit(_inhibit(member, held, judged, causes, latest.since))
        incident.keep_worst(reviewed=True)
        return [incident]

    def drop(
        self, detector: str, row: int, time: int, ending: str, only: Collection[str] | None = None
    ) -> list[IncidentState]:
        """End the findings of a detector that starts afresh, or `only` those of some keys."""
        own = {m.key for m in self.members() if m.detector == detector}
        own = own if only is None else own.intersection(only)
        keys = [key for key, _ in self._mildest_first() if key in own]
        changed = [incident for key in keys for incident in self.clear(key, row, time, ending)]
        self.muted = {key: m for key, m in self.muted.items() if key not in own}
        self.dormant = {key: m for key, m in self.dormant.items() if key not in own}
        return changed

    def mute(
        self, features: Collection[str], row: int, time: int, upstream: Sequence[Cause] = ()
    ) -> list[IncidentState]:
        """Set aside the findings about these features; bring back the others that still hold, and
        those that a muted one inhibited."""
        returning, self.muted = self.muted, {}
        changed = []
        for key, member in self._mildest_first():
            if policy.is_muted(member.finding, features):
                self.muted[key] = member.model_copy()
                changed += self.clear(key, row, time, _MUTED)
        for member in returning.values():
            changed += self.record(member.detector, member.finding, features, upstream)
        known = {(cause.kind, cause.number) for cause in (*self.causes, *upstream)}
        for _, member in self._active():
            if (cause := member.inhibited_by) and (cause.kind, cause.number) not in known:
                freed = member.model_copy(update={"inhibited_by": None, "reviewed": (row, time)})
                changed.append(self._admit(freed))
                changed[-1].keep_worst(reviewed=False)
        return changed

    def regrade(self, severities: dict[str, Severity], row: int, time: int) -> list[IncidentState]:
        """Follow an edit of the chosen severities, with the findings that hold."""
        before, self.severities = self.severities, severities
        standing = [(incident, incident.leader().severity) for incident in self.open]
        for member in self.members():
            if before.get(series := policy.series_of(member.finding)) != severities.get(series):
                member.grade = policy.graded(member.finding, None, severities, anew=True)
                cause = member.inhibited_by
                if cause and rank(cause.severity) < rank(member.grade.severity):
                    member.inhibited_by = None
        preface = "Its severity was changed in the settings. "
        changed = [i for i, was in standing if self._follow_severity(i, was, row, time, preface)]
        for incident in changed:
            incident.keep_worst(reviewed=False)
        return changed

    def take_over(self, row: int) -> None:
        """Incidents of storage format 0001 left no causes, and what newer detectors find of the
        same change seems to begin at `row`, where they first looked."""
        for incident in self.open:
            if not incident.history and incident.upgraded_at is None:
                incident.upgraded_at, leader = row, incident.leader()
                self.causes += [
                    policy.cause_of(leader.finding, leader.severity, incident.number, start)
                    for start in (incident.position, row)
                    if leader.severity != "info"
                ]

    def findings(self, detector: str) -> list[Finding]:
        """Those of a detector that still hold, in an incident or not."""
        return [
            m.finding
            for m in self.members()
            if m.detector == detector and not (m.cleared or m.unconfirmed)
        ]

    def members(self) -> list[Member]:
        grouped = (member for incident in self.open for member in incident.members.values())
        return [*grouped, *self.muted.values(), *self.dormant.values()]

    def under_review(self) -> list[tuple[Member, int, list[Member]]]:
        """Each leader and dormant finding, since when it holds, and whom its review stands for."""
        leaders = [(each.leader(), each.opened_at, each.active()) for each in self.open]
        dormant = (
            m for m in self.dormant.values() if not m.finding.minor or policy.may_explain(m.finding)
        )
        return leaders + [(m, m.finding.started_at or 0, [m]) for m in dormant]

    def to_incident(
        self, incident: IncidentState, model: str | None, version: str | None
    ) -> Incident:
        series = policy.series_of(incident.leader().finding)
        identity = repr((model, version, self.name, series, incident.number))
        return incident.to_incident(xxhash.xxh64_hexdigest(identity.encode()), model, version)

    def _active(self) -> list[tuple[str, Member]]:
        members = (item for incident in self.open for item in incident.members.items())
        return [(key, member) for key, member in members if not member.cleared]

    def _mildest_first(self) -> list[tuple[str, Member]]:
        """Findings that end together must not seem to improve on the way."""
        return sorted(self._active(), key=lambda item: rank(item[1].severity))

    def holding(self, key: str) -> IncidentState | None:
        holding = (i for i in self.open if key in i.members and not i.members[key].cleared)
        return next(holding, None)

    def _admit(self, member: Member, *, past: bool = False) -> IncidentState:
        finding, key, (row, time) = member.finding, member.key, member.reviewed
        incident = self.holding(key)
        before = incident.members[key] if incident else None
        incident = incident or self._to_join(member, past)
        if incident is None:
            series = policy.series_of(finding)
            number = self.opened[series] = self.opened.get(series, 0) + 1
            incident = IncidentState(
                number=number,
                kind=finding.kind,
                position=row,
                opened_at=time,
                started_at=finding.started_at,
                members={key: member},
                past=past,
            )
            self.open.append(incident)
            self._append(incident, "opened", member, row, time, member.severity != "info")
            return incident
        leader = incident.leader()
        was, subjects = leader.severity, {other.finding.subject for other in incident.active()}
        incident.members[key] = member
        if not self._follow_severity(incident, was, row, time):
            news = member.severity == was != "info" and _is_news(member, before, leader, incident)
            later = [cause for cause in self.causes if cause.start > incident.announced_at]
            if news and policy.is_told(finding, [c for c in later if not _of(c, incident)]):
                self._append(incident, "worsened", member, row, time, False)
                news = False
            if news:
                member.news_at = row
            # A model's score and its decisions tell one story.
            told_apart = finding.features or "segment" in finding.evidence
            if finding.subject not in subjects and (
                news or (told_apart and row > incident.position)
            ):
                if member.severity != "info":
                    self._append(incident, "joined", member, row, time, news)
            elif news:
                self._append(incident, "worsened", member, row, time, True)
        return incident

    def _to_join(self, member: Member, past: bool) -> IncidentState | None:
        finding = member.finding
        for incident in (each for each in reversed(self.open) if each.past == past):
            others = [other.finding for other in incident.active()]
            joins = policy.joins(finding, others, incident.position)
            if incident.kind == finding.kind and (joins or incident.predates_upgrade(finding)):
                return incident
        return None

    def clear(
        self, key: str, row: int, time: int, ending: str | None = None
    ) -> list[IncidentState]:
        incident = self.holding(key)
        if incident is None:
            return []
        was = incident.leader().severity
        incident.members[key].cleared = True
        if ending == _MUTED:
            self.causes = [cause for cause in self.causes if not _of(cause, incident)]
        left = incident.active()
        if left and (was == "info" or any(member.grade.severity != "info" for member in left)):
            self._follow_severity(incident, was, row, time, "The worst has ended. What remains: ")
        else:
            # Harmless findings that came along must not keep it open.
            self.dormant |= {member.key: member.model_copy() for member in left}
            incident.resolve(row, time, ending, was)
            self._end_cause(incident, row)
            self.open = [other for other in self.open if other is not incident]
        return [incident]

    def _follow_severity(
        self, incident: IncidentState, was: Severity, row: int, time: int, preface: str = ""
    ) -> bool:
        leader = incident.leader()
        if rank(leader.severity) > rank(was):
            self._append(incident, "escalated", leader, row, time, True, preface)
        elif leader.severity != was:
            self._append(
                incident, "improved", leader, row, time, leader.severity == "info", preface
            )
        return leader.severity != was

    def _append(
        self,
        incident: IncidentState,
        event: EventName,
        about: Member,
        row: int,
        time: int,
        notified: bool,
        preface: str = "",
    ) -> None:
        incident.append(event, about.severity, preface + about.summary, row, time, notified)
        if notified or event in ("improved", "worsened"):
            self._end_cause(incident, row)
            heard = not self.retired or incident_kind(incident.kind).outlives_version
            if heard and about.severity != "info" and policy.may_explain(about.finding):
                cause = policy.cause_of(about.finding, about.severity, incident.number, row)
                self.causes = [*self.causes[-_KEPT_CAUSES:], cause]

    def _end_cause(self, incident: IncidentState, row: int) -> None:
        for cause in self.causes:
            if cause.stop is None and _of(cause, incident):
                cause.stop = row


_MUTED, _HARMLESS = "its feature was muted", "the latest rows show no harm from it"


def _of(cause: Cause, incident: IncidentState) -> bool:
    return (cause.kind, cause.number) == (incident.kind, incident.number)


def _is_news(
    member: Member, before: Member | None, leader: Member, incident: IncidentState
) -> bool:
    """Of a finding as severe as its incident already was."""
    finding = member.finding
    if before is None and incident.predates_upgrade(finding):
        return False
    began_since = finding.since >= incident.announced_at
    if finding.abrupt and began_since:
        return True
    if before is None:
        other_cause = began_since and finding.broken and finding.subject != leader.finding.subject
        return other_cause or (began_since and policy.is_worse(finding, leader.grade.peak_harm))
    remeasured = member.grade.peak_harm != before.grade.peak_harm
    # Columns that fail together, or two tests of the same rows, come to their full harm in turn.
    alike = finding.subject == leader.finding.subject or (finding.broken and leader.finding.broken)
    told = (before, leader) if alike else (before,)
    return remeasured and all(policy.is_worse(finding, each.grade.peak_harm) for each in told)


def _inhibit(
    member: Member, before: Member | None, judged: Finding, causes: Sequence[Cause], open_after: int
) -> Member:
    """What has been announced is not taken back when its cause is found: it only rises no more."""
    rises = member.grade.severity == "critical" and not (before and before.severity == "critical")
    if rises and policy.has_paged(judged, causes, open_after):
        grade = member.grade.model_copy(update={"severity": "warning"})
        member = member.model_copy(update={"grade": grade})
    cause = policy.inhibitor(judged, member.grade.severity, causes, open_after)
    if before is None or before.severity == "info":
        return member.model_copy(update={"inhibited_by": cause})
    if cause is None:
        return member
    severity = min(member.severity, before.severity, key=rank)
    return member.model_copy(
        update={"grade": before.grade.model_copy(update={"severity": severity})}
    )
