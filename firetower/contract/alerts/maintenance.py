"""Maintenance windows, during which messages are held back."""

from datetime import datetime, timedelta
from typing import Literal, Self

from pydantic import Field, model_validator

from firetower.contract.alerts.incidents import Incident
from firetower.contract.results.base import Result
from firetower.contract.settings.fields import Duration, Name, Names, Note, Strict

LONGEST_WINDOW = timedelta(days=90)


class NewWindow(Strict):
    model: str | None = Field(None, description="Left out, every model")
    version: Name | None = Field(None, description="Left out, every version")
    kinds: Names = Field([], max_length=100, description="Of incident; left out, all")
    subject: Note | None = Field(None, min_length=1, description="A rule's name, or a feature")
    start: str | int | float | None = Field(None, description="Left out, now")
    end: str | int | float | None = Field(None, description="Give this or `duration`")
    duration: Duration | None = Field(None, description="From the start, such as 2h")
    author: Note | None = Field(None, min_length=1, description="Left out, the token's name")
    note: Note = Field("", description="What is being done")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.end is None) == (self.duration is None):
            raise ValueError("give either an end or a duration, such as 2h")
        if self.version is not None and self.model is None:
            raise ValueError("a version needs its model")
        return self


def sole_subject(incident: Incident) -> str | None:
    """None if findings about something else have joined it."""
    joined = {
        finding["subject"]
        for finding in incident.evidence.get("findings", ())
        if not finding.get("cleared") and finding.get("severity") != "info"
    }
    return incident.subject if joined <= {incident.subject} else None


class MaintenanceWindow(Result):
    """A part of the scope that is None, or empty, stands for all."""

    id: int
    model: str | None
    version: str | None
    kinds: list[str]
    subject: str | None
    start: datetime
    end: datetime
    state: Literal["scheduled", "active", "ended"]
    author: str
    note: str
    ended_by: str | None
    """The token that ended it early."""

    def applies_to(self, model: str | None, version: str | None) -> bool:
        return self.model in (None, model) and self.version in (None, version)

    def covers(self, incident: Incident) -> bool:
        """A window for one subject does not hide another that has joined its incident."""
        return (
            self.applies_to(incident.model, incident.version)
            and (not self.kinds or incident.kind in self.kinds)
            and (self.subject is None or sole_subject(incident) == self.subject)
        )

    @property
    def scope(self) -> str:
        """In words."""
        what = f"{', '.join(self.kinds) or 'all'} incidents"
        about = "" if self.subject is None else f", about {self.subject}"
        version = "" if self.version is None else f", version {self.version}"
        return f"{what} of {self.model or 'every model'}{version}{about}"
