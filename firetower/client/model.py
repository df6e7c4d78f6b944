"""A handle on one model: logging, results, and the life cycle of its versions."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from firetower.client.audit import audit_entries
from firetower.client.handle import WHOLE_MODEL, polls
from firetower.client.integrations import IntegrationMethods
from firetower.client.parameters import Instant, as_json, period
from firetower.client.predictions import PredictionMethods
from firetower.client.pulls import PullMethods
from firetower.client.remedies import RemedyMethods
from firetower.client.replays import ReplayMethods
from firetower.client.retention import RetentionMethods
from firetower.client.reviews import ReviewMethods
from firetower.contract.alerts.incidents import Incident
from firetower.contract.audit import AuditEntry
from firetower.contract.errors import (
    ConflictError,
    FiretowerError,
    InvalidInputError,
    WaitTimeoutError,
)
from firetower.contract.models import Receipt, Status, VersionInfo
from firetower.contract.results.comparison import Comparison
from firetower.contract.results.curves import Curves, Thresholds
from firetower.contract.results.gate import FailOn, GateFailedError, GateOptions, Verdict
from firetower.contract.results.report import Report
from firetower.contract.settings.options import Options
from firetower_client.connection import Connection, model_path, path_segment
from firetower_client.logger import FLUSH_INTERVAL, MAX_MEMORY_BYTES, MAX_SPOOL_BYTES, Logger

if TYPE_CHECKING:
    from firetower.tables.reader import Table

Progress = Callable[[int, float], object]
"""Called after each batch with the rows stored so far, and their share of the table."""

_INCIDENTS_A_PAGE = 500


def _report_query(
    start: Instant | None,
    end: Instant | None,
    where: Mapping[str, Any] | None,
    baseline: int | None,
) -> dict[str, Any]:
    return {**period(start, end), "where": as_json(where) if where else None, "baseline": baseline}


def _gate_query(fail_on: str | None, margin: float | None, rows: int | None) -> dict[str, Any]:
    options = GateOptions.given(fail_on, margin, rows)
    return options.model_dump() if options else {}


class Model(
    PredictionMethods,
    IntegrationMethods,
    PullMethods,
    RemedyMethods,
    ReplayMethods,
    RetentionMethods,
    ReviewMethods,
):
    """One version of a model or, where `version` is None, whichever is its default at the time."""

    def __init__(self, connection: Connection, name: str, version: str | None) -> None:
        self.name = name
        self.version = version
        self._connection = connection
        self._path = model_path(name)

    def log(self, table: Table, *, progress: Progress | None = None, ids: bool = True) -> Receipt:
        """Store predictions, from a table of any size. Once this returns they are on disk.

        The receipt lists every row's id, made up here if the table has none. `ids=False` leaves
        them out, for a file whose ids would not fit in memory.
        """
        from firetower.client.uploads import PredictionUpload

        return PredictionUpload(self._connection, self._path, self.info(), table).run(progress, ids)

    def log_labels(self, table: Table, *, progress: Progress | None = None) -> Receipt:
        """Store outcomes by id, before or after their predictions. The latest label wins."""
        from firetower.client.uploads import LabelUpload

        return LabelUpload(self._connection, self._path, self.info(), table).run(progress, False)

    def logger(
        self,
        *,
        flush_interval: float = FLUSH_INTERVAL,
        max_memory_bytes: int = MAX_MEMORY_BYTES,
        max_spool_bytes: int = MAX_SPOOL_BYTES,
        spool_folder: str | os.PathLike[str] | None = None,
    ) -> Logger:
        """A logger for the request path of a model server. Make one and keep it."""
        return Logger(
            self.name,
            self.version,
            flush_interval=flush_interval,
            max_memory_bytes=max_memory_bytes,
            max_spool_bytes=max_spool_bytes,
            spool_folder=spool_folder,
            connection=self._connection,
        )

    def info(self) -> VersionInfo:
        return VersionInfo.model_validate(self._request("GET", ""))

    def status(self) -> Status:
        return Status.model_validate(self._request("GET", "/status"))

    def wait(
        self, timeout: float = 300.0, *, progress: Callable[[Status], object] | None = None
    ) -> Status:
        """Return once workers have caught up with what was logged."""
        first = None
        for _ in polls(timeout):
            if not (status := self.status()).backlog:
                return status
            first = first or status
            if progress:
                progress(status)
        raise WaitTimeoutError(self._why_behind(first or status, status, timeout))

    def report(
        self,
        start: Instant | None = None,
        end: Instant | None = None,
        *,
        where: Mapping[str, Any] | None = None,
        version: str | int | None = None,
        baseline: int | None = None,
        thresholds: Thresholds = False,
        group_calibration: bool = False,
    ) -> Report:
        """Every figure for the rows from `start` up to, and without, `end`.

        `where` maps segments or groups to a value or a list of values. `version="*"` covers all
        versions that served. `baseline` names an earlier baseline to compare with. `thresholds`
        adds a binary model's figures at those cut-offs or, with True, at about a hundred.
        `group_calibration` adds each group's calibration curve.
        """
        query = _report_query(start, end, where, baseline)
        query |= Curves.of(thresholds, group_calibration).query()
        query["version"] = self.version if version is None else version
        return Report.model_validate(self._request("GET", "/report", query))

    def save_report(
        self,
        path: str | os.PathLike[str],
        start: Instant | None = None,
        end: Instant | None = None,
        *,
        where: Mapping[str, Any] | None = None,
        baseline: int | None = None,
    ) -> None:
        """Write the model's page as one HTML file, which needs no server."""
        self._download("/report.html", _report_query(start, end, where, baseline), path)

    def incidents(self, *, open_only: bool = False) -> list[Incident]:
        """This version's incidents; on a handle without a version, those of all."""
        incidents: list[Incident] = []
        cursor = None
        while True:
            query = {"open": open_only, "cursor": cursor, "limit": _INCIDENTS_A_PAGE}
            page = self._request("GET", "/incidents", query)
            incidents += map(Incident.model_validate, page["incidents"])
            if (cursor := page["next"]) is None:
                return incidents

    def acknowledge(self, incident: Incident | str, note: str = "") -> Incident:
        """Note that someone is on it. The incident stays open until its cause is gone."""
        id = incident if isinstance(incident, str) else incident.id
        route = f"/incidents/{path_segment(id)}/acknowledge"
        return Incident.model_validate(
            self._request("POST", route, WHOLE_MODEL, json={"note": note})
        )

    def audit_log(
        self,
        *,
        action: str | None = None,
        actor: str | None = None,
        start: Instant | None = None,
        end: Instant | None = None,
        limit: int | None = None,
    ) -> list[AuditEntry]:
        """Who changed what, the newest first. It is the whole model's, whatever the version."""
        query = {"action": action, "actor": actor, **period(start, end)}
        return audit_entries(self._connection, self._path, query, limit)

    def mute(self, *features: str) -> VersionInfo:
        """Open no incidents for these features. Reports still show their drift."""
        return self.edit(muted=list(dict.fromkeys([*self.info().columns.options.muted, *features])))

    def unmute(self, *features: str) -> VersionInfo:
        muted = self.info().columns.options.muted
        if unmuted := [name for name in features if name not in muted]:
            raise InvalidInputError(f"{unmuted[0]!r} is not muted. These are: {muted}.")
        return self.edit(muted=[name for name in muted if name not in features])

    def compare(
        self,
        a: str | int,
        b: str | int,
        *,
        start: Instant | None = None,
        end: Instant | None = None,
        fail_on: FailOn | None = None,
        margin: float | None = None,
        rows: int | None = None,
    ) -> Comparison:
        """Paired differences between two versions, on the ids that both scored.

        With `fail_on="worse"` it is of the latest labelled `rows`, and its `verdict` says whether
        they rule out that `b` is worse than `a` by the `margin`, less fair, or breaks a rule.
        """
        query = {**period(start, end), "a": a, "b": b, "version": None}
        query |= _gate_query(fail_on, margin, rows)
        found = Comparison.model_validate(self._request("GET", "/compare", query))
        if fail_on and found.verdict is None:
            raise FiretowerError("This service has no gate. Upgrade it.")
        return found

    def promote(
        self,
        version: str | int | None = None,
        *,
        fail_on: FailOn | None = None,
        margin: float | None = None,
        rows: int | None = None,
    ) -> VersionInfo:
        """Make this version, or the named one, the default.

        With `fail_on="worse"`, only if it passes the gate of `compare` against the present default.
        Otherwise nothing changes, and `GateFailedError` has the `verdict`.
        """
        try:
            info = self._change_state("promote", version, _gate_query(fail_on, margin, rows))
        except ConflictError as error:
            if verdict := (error.problem or {}).get("verdict"):
                raise GateFailedError(Verdict.model_validate(verdict)) from None
            raise
        if info.lost_alerts:
            logging.getLogger("firetower.client").warning("%s", info.lost_alerts)
        return info

    def shadow(self, version: str | int | None = None) -> VersionInfo:
        """Keep monitoring the version, and never page for it."""
        return self._change_state("shadow", version)

    def retire(self, version: str | int | None = None) -> VersionInfo:
        """Take the version out of service. It keeps its history and still takes labels."""
        return self._change_state("retire", version)

    def edit(self, *, correct_history: bool = False, **settings: Any) -> VersionInfo:
        """Change settings such as `threshold` or `label_delay`. None restores the default.

        Rows that are already logged keep the decisions and labels that they have, unless
        `correct_history` says that the settings named here held for them too.
        """
        cleared = {name: None for name, value in settings.items() if value is None}
        given = Options.parse({name: settings[name] for name in settings if name not in cleared})
        changes = given.model_dump(mode="json", exclude_unset=True) | cleared
        query = {"correct_history": correct_history or None}
        return VersionInfo.model_validate(self._request("PATCH", "/settings", query, json=changes))

    def adopt_baseline(
        self, start: Instant | None = None, end: Instant | None = None
    ) -> VersionInfo:
        """Make a logged period the new normal. History and the earlier baselines stay."""
        reply = self._request("POST", "/baselines", repeatable=False, json=period(start, end))
        return VersionInfo.model_validate(reply)

    def delete(self) -> None:
        """Delete this version with all that it logged; on a handle without one, the whole model."""
        self._request("DELETE", "", repeatable=False)

    def __repr__(self) -> str:
        return f"Model({self.name!r}, version={self.version!r})"

    def _change_state(
        self, action: str, version: str | int | None, more: Mapping[str, Any] | None = None
    ) -> VersionInfo:
        if version is None:
            # Named before any retry, since the first attempt may change which is the default.
            version = self.version or self.info().version
        query = {"version": version, **(more or {})}
        return VersionInfo.model_validate(self._request("POST", f"/{action}", query))

    def _why_behind(self, first: Status, last: Status, timeout: float) -> str:
        if last.error:
            cause = f"The workers' last attempt failed: {last.error}"
        elif (last.backlog, last.explained) == (first.backlog, first.explained):
            cause = "Nothing moved in that time. Is a `firetower worker` running?"
        else:
            cause = "Workers are busy with them; wait longer, or add workers."
        return (
            f"After {timeout:g} s, {last.backlog:,} predictions and labels of {self.name} are "
            f"stored and not yet processed. {cause}"
        )
