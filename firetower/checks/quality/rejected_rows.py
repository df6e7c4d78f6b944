"""Predictions or labels that the service keeps refusing."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated

from pydantic import AliasChoices, BeforeValidator, Field

from firetower.checks.arrivals import ArrivalDetector, Arrivals, Stream
from firetower.checks.detector import Cleared, Event, Finding
from firetower.contract.alerts.incidents import Harm
from firetower.contract.models import RejectedRows, RejectionReason
from firetower.formatting import moment, percent, text
from firetower.stats import empirical
from firetower.stats.cusum.recursion import update

_OF_OUTPUTS = ("invalid_output", "missing_output")
# The other reasons are no fault of the row: retention and erasure are the user's own wish.
_CAUSES: dict[RejectionReason, str] = {
    "invalid_output": "{column} holds values that this model cannot give. Check the model that is "
    "deployed, and the code that logs its output.",
    "missing_output": "{column} is NaN or empty, so the rows are stored without it. Check the "
    "model that is deployed, and the code that logs its output.",
    "invalid_label": "{column} holds values that are no labels of this model. Check their source.",
    "invalid_id": "{column} holds ids that are empty or malformed. Check the code that makes them.",
    "invalid_time": "{column} holds times that are unreadable, ambiguous or days ahead. Check the "
    "sender's clock and its format.",
    "invalid_value": "{column} holds values that are ambiguous, too long or out of range. Check "
    "how the sender writes them.",
    "wrong_columns": "they lack this version's columns{such_as}. Check which version the sender "
    "serves, and which it logs to.",
    "conflicting_id": "{column} repeats an id with other content. Give each prediction its own.",
    "unreadable": "they cannot be read as a table. Check the sender's format.",
}


class Rejections(ArrivalDetector):
    kind = "rejected_rows"
    default_tolerance = 0.02
    stored_keys = ("rejected", "rejections")

    stream: Stream = Field(
        validation_alias=AliasChoices("stream", "log"), serialization_alias="log"
    )
    stored: int = 0
    seen: list[RejectedRows] = Field(default_factory=list)
    evidence: float = 0.0
    """The CUSUM, which stops at its alarm level so that it drains soon after a long fault."""
    since: int = 0
    """When the evidence last left 0. `stored_before` and `seen_before` are the counts of then."""
    stored_before: int = 0
    seen_before: list[RejectedRows] = Field(default_factory=list)
    alarmed_at: int = 0
    """When refusals last brought the evidence to its level, or added to it before it got there."""
    stored_at_alarm: int = 0
    longest_pause: int = 0
    holds: Annotated[bool, BeforeValidator(bool)] = Field(
        default=False, validation_alias=AliasChoices("holds", "severity")
    )
    """Whether its finding does."""

    def wake_at(self, tolerance: float) -> int | None:
        """When the finding clears, unless more rows are refused."""
        if not self.holds:
            return None
        if self.stored == self.stored_at_alarm:
            return self.alarmed_at + empirical.LONGEST_QUIET
        quiet = max(empirical.SHORTEST_QUIET, empirical.QUIET_PAUSES * self.longest_pause)
        return self.alarmed_at + min(quiet, empirical.LONGEST_QUIET)

    def reset(self) -> None:
        self.holds, self.evidence = False, 0

    def skip(self, arrivals: Arrivals) -> None:
        """Take the counts without judging them."""
        if intake := arrivals.intake:
            self.stored = intake.predictions if self.stream == "predictions" else intake.labels
            self.seen = [own for own in intake.rejected if own.log == self.stream]

    def advance(self, arrivals: Arrivals, now: int, tolerance: float) -> list[Event]:
        if arrivals.intake is None:
            return []
        stored_before, seen_before = self.stored, self.seen
        self.skip(arrivals)
        stored, row = self.stored, arrivals.intake.predictions
        faults = _faults(self.seen, seen_before)
        refused, valid = faults.total(), stored - stored_before - _stored(faults)
        if not self.holds and not self.evidence:
            self.stored_before, self.seen_before = stored_before, seen_before
            self.alarmed_at, self.longest_pause = now, 0
        excess = refused - tolerance * (refused + valid)
        evidence, since = update(self.evidence, self.since, excess, now)
        self.evidence = min(evidence, empirical.REJECTION_LEVEL)
        self.since = self.since if self.holds else since
        alarmed = excess > 0 and self.evidence == empirical.REJECTION_LEVEL
        if alarmed or (refused and not self.holds):
            # One long lull must not keep the incident of a busy model open for days.
            self.longest_pause = max(self.longest_pause // 2, now - self.alarmed_at)
            self.alarmed_at, self.stored_at_alarm = now, stored
        if alarmed:
            return [self._finding(row, now)]
        if (deadline := self.wake_at(tolerance)) is not None and now >= deadline:
            self.reset()
            return [Cleared(self.stream, row, now)]
        return []

    def _finding(self, row: int, now: int) -> Finding:
        faults = _faults(self.seen, self.seen_before)
        (reason, column), leading = faults.most_common(1)[0]
        refused, stored = faults.total(), self.stored - self.stored_before - _stored(faults)
        beside = _growth(self.seen, self.seen_before)["same_request", None]
        share = refused / (refused + stored)
        outputs = sum(rows for (own, _), rows in faults.items() if own in _OF_OUTPUTS)
        self.holds = True
        named = text(column) if column else "a call"
        cause = _CAUSES[reason].format(column=named, such_as=f", such as {named}" * bool(column))
        lost = f", with {beside:,} more in the same requests" * bool(beside)
        some = f"For {percent(leading / refused)} of them, " if leading < refused else "The cause: "
        verdict = f"were refused{lost}, and {stored:,} stored"
        if _stored(faults):
            verdict = f"were faulty{lost}, and {stored:,} valid"
        summary = f"Since {moment(self.since)}, {refused:,} {self.stream} {verdict}. {some}{cause}"
        return Finding(
            key=self.stream,
            kind=self.kind,
            subject=column or self.stream,
            summary=summary,
            public_summary=summary,
            evidence={
                "reason": reason,
                "column": column,
                "rejected_rows": refused + beside,
                "stored_rows": stored,
            },
            position=row,
            time=now,
            since=row,
            started_at=self.since,
            size=share,
            harm=Harm(decisions=outputs / (refused + stored + beside) or None),
            broken=True,
        )


_Counts = Counter[tuple[RejectionReason, str | None]]


def _growth(now: Sequence[RejectedRows], before: Sequence[RejectedRows]) -> _Counts:
    later, earlier = (
        Counter({(own.reason, own.column): own.rows for own in counts}) for counts in (now, before)
    )
    return later - earlier


def _stored(faults: _Counts) -> int:
    """The faulty rows that are among the stored ones too."""
    return sum(rows for (reason, _), rows in faults.items() if reason == "missing_output")


def _faults(now: Sequence[RejectedRows], before: Sequence[RejectedRows]) -> _Counts:
    return Counter({key: rows for key, rows in _growth(now, before).items() if key[0] in _CAUSES})
