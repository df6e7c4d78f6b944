"""Who is woken: severity by harm, what counts as news, muting, inhibition, and the cap by a
version's state. Detectors only report effects."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from enum import IntEnum

from pydantic import BaseModel

from firetower.checks.detector import Finding
from firetower.checks.registry import incident_kind
from firetower.contract.alerts.incidents import SEVERITIES, Incident, Severity
from firetower.contract.models import VersionState
from firetower.contract.settings import rules
from firetower.contract.settings.options import Options
from firetower.stats import empirical

RETIRED = "the version was retired"

rank = SEVERITIES.index

Chosen = Mapping[str, Severity]
_NONE_CHOSEN: Chosen = {}


class Coverage(IntEnum):
    """How far a serving version has taken over the kinds of incident that outlive a version."""

    NONE = 0
    JUDGING = 1
    ALARMED = 2


class Grade(BaseModel, frozen=True):
    """A finding's severity, and the worst that has been said of it."""

    severity: Severity
    peak: Severity
    peak_harm: float | None
    """Its `_total_harm` then. None for a finding that was stored before harm was measured."""


class Cause(BaseModel):
    """Rows over which an incident stood at one severity, and so could inhibit others."""

    number: int
    kind: str
    subject: str
    severity: Severity
    loss: float | None
    """The rise of the loss over all rows, when it was announced."""
    start: int
    stop: int | None = None


def magnitude(finding: Finding, *, fault: bool = True) -> float:
    """Its greatest harm, as a multiple of what pages for a fault, or else for drift."""
    harm = finding.harm
    decisions, outputs = (
        (empirical.SEVERE_FAULT_DECISIONS, empirical.SEVERE_FAULT_OUTPUTS)
        if fault
        else (empirical.SEVERE_DRIFT_DECISIONS, empirical.SEVERE_DRIFT_OUTPUTS)
    )
    if harm.decisions is not None:
        outputs = max(outputs, empirical.SEVERE_FAULT_SCORES)
    if harm.loss is not None:
        overall = (_overall_loss(finding) or 0) / empirical.SEVERE_OVERALL_LOSS
        return min(harm.loss / empirical.SEVERE_LOSS, overall)
    worst = max((harm.decisions or 0) / decisions, (harm.outputs or 0) / outputs)
    # A small segment's predictions move whenever its customers do, so drift has the loss's floor.
    overall = (harm.share or 1) * empirical.SEVERE_LOSS / empirical.SEVERE_OVERALL_LOSS
    return worst if fault else worst * min(overall, 1)


def is_harmless(finding: Finding, margin: float = 1) -> bool:
    return finding.harm.loss is not None and margin * finding.harm.loss <= empirical.HARMLESS_LOSS


def is_uneventful(finding: Finding) -> bool:
    """The reference had the like, and it costs nothing: that is not even worth a record."""
    return finding.ordinary and finding.harm.loss is not None and finding.harm.loss <= 0


def series_of(finding: Finding) -> str:
    """The findings that share incidents, their numbering and a chosen severity."""
    apart = incident_kind(finding.kind).one_per_subject
    return f"{finding.kind} {finding.subject}" if apart else finding.kind


def chosen_severities(options: Options) -> dict[str, Severity]:
    """Those that the model's options set, by `series_of`."""
    return options.severities | {f"{rules.KIND} {r.name}": r.severity for r in options.rules}


def severity(finding: Finding, margin: float = 1, chosen: Chosen = _NONE_CHOSEN) -> Severity:
    """As if its harm were `margin` times as large."""
    if own := chosen.get(series_of(finding)):
        return own
    kind = incident_kind(finding.kind)
    if finding.minor or is_harmless(finding, margin):
        return "info"
    if kind.fixed_severity:
        return kind.fixed_severity
    size = margin * magnitude(finding, fault=finding.broken)
    # Inputs that merely moved may be served as well as ever: the loss will tell.
    if finding.ordinary or (kind.about == "feature" and not finding.broken):
        return "warning"
    if finding.abrupt and finding.harm.loss is not None:
        size *= empirical.SEVERE_LOSS / empirical.HARMLESS_LOSS
    return "critical" if size >= 1 else "warning"


def is_worse(finding: Finding, than: float | None) -> bool:
    """Clearly, and by enough to matter: `than` is an earlier `_total_harm`."""
    grown = than is not None and _total_harm(finding) >= empirical.CLEAR_CHANGE * than
    return grown and magnitude(finding) >= 1


def graded(finding: Finding, before: Grade | None, chosen: Chosen, *, anew: bool) -> Grade:
    """Harm that hovers about a limit pages once. `anew`: it began after the last was told."""
    now, harm = severity(finding, 1, chosen), _total_harm(finding)
    if before is None or anew:
        return Grade(severity=now, peak=now, peak_harm=harm)
    kept = min(before.severity, severity(finding, empirical.CLEAR_CHANGE, chosen), key=rank)
    if before.peak_harm is None:
        return Grade(severity=kept, peak="critical", peak_harm=harm)
    if rank(now) > rank(before.peak) or (
        now == before.peak and is_worse(finding, before.peak_harm)
    ):
        return Grade(severity=now, peak=now, peak_harm=harm)
    return before.model_copy(
        update={"severity": max(kept, min(now, "warning", key=rank), key=rank)}
    )


def is_muted(finding: Finding, muted: Collection[str]) -> bool:
    return any(feature in muted for feature in finding.features)


def began_by(finding: Finding, row: int) -> bool:
    """Whether it may have. The longer its evidence took, the less is known of when it began."""
    if finding.abrupt:
        return finding.since < row
    delay = finding.position - finding.since
    return finding.since - empirical.ONSET_SLACK_DELAYS * delay - empirical.ONSET_SLACK_ROWS <= row


def joins(finding: Finding, others: Sequence[Finding], opened_at_row: int) -> bool:
    """Whether it belongs to an open incident of its kind, which has these other findings."""
    same_subject = any(other.subject == finding.subject for other in others)
    if incident_kind(finding.kind).one_per_subject:
        return same_subject
    return same_subject or severity(finding) == "info" or began_by(finding, opened_at_row)


def may_explain(finding: Finding) -> bool:
    """A drift of inputs is no excuse for a loss, but a fault or a change of outcomes is."""
    return finding.broken or finding.harm.loss is not None


def inhibitor(
    finding: Finding, own: Severity, causes: Iterable[Cause], open_after: int
) -> Cause | None:
    """An incident that already says as much: it began with the finding, or told of no less loss."""
    explaining = incident_kind(finding.kind).explained_by
    return _covering(finding, own, (c for c in causes if c.kind in explaining), open_after)


def has_paged(finding: Finding, causes: Iterable[Cause], open_after: int) -> bool:
    """Whether its symptom has, about the same rows. To learn the cause, nobody is woken again."""
    symptoms = (
        each
        for each in causes
        if finding.kind in incident_kind(each.kind).explained_by and each.subject == finding.subject
    )
    return _covering(finding, "critical", symptoms, open_after) is not None


def is_told(finding: Finding, causes: Sequence[Cause]) -> bool:
    """Whether its present loss has paged: as a symptom, or in the segment that it comes from."""
    now, row = replace(finding, since=finding.position), finding.position
    parts = [each for each in causes if each.kind == finding.kind and finding.harm.share == 1]
    return has_paged(now, causes, row) or _covering(now, "critical", parts, row) is not None


def is_diluted(finding: Finding, part: Finding) -> bool:
    """Whether it only shows in all rows the loss that `part` has found in a segment."""
    whole, own = _overall_loss(finding), _overall_loss(part)
    within = finding.harm.share == 1 and "segment" in part.evidence
    return within and (whole or 0) < empirical.CLEAR_CHANGE * (own or 0)


def _covering(
    finding: Finding, own: Severity, causes: Iterable[Cause], open_after: int
) -> Cause | None:
    loss = _overall_loss(finding)
    # A record of a loss, as of calibration, says which incident has told of that loss.
    for cause in causes if own != "info" or (finding.minor and loss is not None) else ():
        is_open = cause.start <= finding.position and (cause.stop or open_after + 1) > open_after
        if not is_open or rank(cause.severity) < rank(own):
            continue
        if began_by(finding, cause.start):
            return cause
        comparable = not finding.abrupt and loss is not None and cause.loss is not None
        if comparable and (loss or 0) < empirical.CLEAR_CHANGE * (cause.loss or 0):
            return cause
    return None


def cause_of(finding: Finding, severity: Severity, number: int, row: int) -> Cause:
    subject = incident_kind(finding.kind).public_subject(finding.subject, finding.evidence)
    if segment := finding.evidence.get("segment"):  # erasure does not reach a cause
        subject = f"in one value of {segment['column']}"
    return Cause(
        number=number,
        kind=finding.kind,
        subject=subject,
        severity=severity,
        loss=_overall_loss(finding),
        start=row,
    )


def capped(
    incident: Incident, state: VersionState, *, was_shadow: bool, succeeded: bool
) -> Incident:
    """At `info`, if its version does not serve. `succeeded`: another has the `Coverage` needed."""
    quiet = state == "shadow" or (
        # The world's changes outlive a version; its own inputs and outputs stop with it.
        state == "retired"
        and (succeeded or not incident_kind(incident.kind).outlives_version)
        # What retirement ends goes into the history as severe as it was.
        and (was_shadow or incident.evidence.get("resolved_because") != RETIRED)
    )
    if not quiet:
        return incident
    unsent = {"severity": "info", "notified": False}
    history = [event.model_copy(update=unsent) for event in incident.history]
    return incident.model_copy(update={"severity": "info", "history": history})


def _total_harm(finding: Finding) -> float:
    """A loss counts over all rows, or finding where it lies would pass for a worsening."""
    loss = _overall_loss(finding)
    return magnitude(finding) if loss is None else loss / empirical.SEVERE_LOSS


def _overall_loss(finding: Finding) -> float | None:
    loss, share = finding.harm.loss, finding.harm.share
    return loss if loss is None or share is None else loss * share
