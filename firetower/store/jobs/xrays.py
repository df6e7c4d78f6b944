"""Stored X-rays. Each is the result of a heavy job, and has that job's id."""

from typing import Any

from sqlalchemy import Connection

from firetower.contract.errors import InvalidInputError, NotFoundError
from firetower.contract.jobs import Job
from firetower.contract.results.xray import Edit, EditResult, XRay
from firetower.store.db.database import Database
from firetower.store.jobs.queue import Jobs, enqueue
from firetower.store.models.lookup import find_version
from firetower.xray.record import Record

KIND = "xray"


def _of_reference(settings: int) -> dict[str, Any]:
    """A version's `settings` counts its edits and baselines, so a job for them stays valid."""
    return {"source": "reference", "settings": settings}


def queue_xray(connection: Connection, version_id: int, settings: int, *, now: int) -> None:
    enqueue(connection, version_id, KIND, _of_reference(settings), now=now, automatic=True)


class XRays:
    def __init__(self, database: Database, jobs: Jobs) -> None:
        self._database, self._jobs = database, jobs

    def parameters(
        self, model: str, version: str | None, start: int | None, end: int | None, logged: bool
    ) -> dict[str, Any]:
        """Of the job for a period or, without one, for the reference."""
        if start is not None and end is not None and start > end:
            raise InvalidInputError("start is after end.")
        if logged or start is not None or end is not None:
            return {"source": "logged", "start": start, "end": end}
        with self._database.read() as connection:
            return _of_reference(find_version(connection, model, version).settings)

    def finished(
        self, model: str, version: str | None, parameters: dict[str, Any] | None = None
    ) -> Job | None:
        """The newest job that X-rayed the reference. A period's rows may have changed since."""
        jobs = self._jobs.list(model, version, KIND, parameters)
        done = (job for job in jobs if job.state == "done")
        return next((job for job in done if job.parameters["source"] == "reference"), None)

    def latest(self, model: str, version: str | None) -> XRay | None:
        job = self.finished(model, version)
        return None if job is None else self.get(model, job.id)

    def get(self, model: str, id: int) -> XRay:
        return self._record(model, id).xray.model_copy(update={"id": id})

    def try_edit(self, model: str, id: int, edit: Edit) -> EditResult:
        return self._record(model, id).try_edit(edit)

    def _record(self, model: str, id: int) -> Record:
        if self._jobs.get(model, id).kind != KIND:
            raise NotFoundError(f"Job {id} of {model!r} is no X-ray.")
        return Record.from_bytes(self._jobs.result(model, id))
