"""A worker's turn at one model, and the sweep that finds the models that need one."""

import time
from collections.abc import Callable
from functools import partial

from sqlalchemy import and_, delete, func, or_, select, update

from firetower.contract.errors import NotFoundError, fault_text
from firetower.store.catalog import (
    VERSIONS,
    Catalog,
    Version,
    find_versions,
    label_logs,
    prediction_logs,
)
from firetower.store.database import Database, upsert
from firetower.store.derive.joining import join_labels, join_predictions
from firetower.store.derive.publishing import publish
from firetower.store.derive.rollups import fill_bucket, fill_key
from firetower.store.derive.watching import needs_watching, watch
from firetower.store.derive.writes import Writes
from firetower.store.history import History
from firetower.store.log.compaction import merge_runs
from firetower.store.tables import heartbeats, models, versions

_SECOND = 1_000_000
# A lease only saves duplicate work, so a step that outlasts one is harmless.
LEASE = 20 * _SECOND
RETRY_AFTER = 10 * _SECOND
REVISIT_AFTER = 600 * _SECOND
_PUBLISH_WHILE_BEHIND = 10 * _SECOND
_MERGE_STEPS = 4
_FORGET_WORKER_AFTER = 86_400 * _SECOND

Clock = Callable[[], int]
VersionStep = Callable[[History, list[History], Writes], None]


class _OvertakenError(Exception):
    """Another worker, or a user's edit, changed the model during a step."""


class Work:
    def __init__(self, database: Database, catalog: Catalog) -> None:
        self._database, self._catalog = database, catalog

    def advance(self, model: str, *, now: Clock, seconds: float) -> bool:
        """Work for about `seconds`. Returns whether the model should be queued again at once."""
        named = update(models).where(models.c.name == model)
        with self._database.write() as connection:
            lease = named.where(models.c.leased_until <= now())
            taken = lease.values(leased_until=now() + LEASE, due_at=now() + REVISIT_AFTER)
            if not connection.execute(taken).rowcount:
                # The holder sees this when it lets go, so a wake-up during its turn is not lost.
                connection.execute(named.values(due_at=0))
                return False
        try:
            more = _Turn(self._database, self._catalog, model, now, seconds).run()
        except NotFoundError:
            more = False
        except _OvertakenError:
            more = True
        except Exception as error:
            with self._database.write() as connection:
                connection.execute(
                    named.values(
                        error=fault_text(error), leased_until=now() + RETRY_AFTER, due_at=0
                    )
                )
            raise
        with self._database.write() as connection:
            released = named.values(leased_until=0, error=None).returning(models.c.due_at)
            due_at = connection.scalar(released)
        return due_at is not None and (more or due_at <= now())

    def behind(self, now: int) -> list[str]:
        waiting = or_(
            models.c.due_at <= now,
            versions.c.watch_at <= now,
            versions.c.published_rows < prediction_logs.c.rows,
            versions.c.published_labels < label_logs.c.rows,
            versions.c.published_settings < versions.c.settings,
        )
        query = VERSIONS.with_only_columns(models.c.name).order_by(None).distinct()
        with self._database.read() as connection:
            return list(
                connection.scalars(query.where(and_(waiting, models.c.leased_until <= now)))
            )

    def release_leases(self) -> None:
        """For a process that starts as the only worker: whoever holds one now is dead."""
        with self._database.write() as connection:
            connection.execute(update(models).values(leased_until=0))

    def heartbeat(self, worker: str, now: int) -> None:
        with self._database.write() as connection:
            upsert(connection, heartbeats, [{"worker": worker, "seen_at": now}])
            gone = heartbeats.c.seen_at < now - _FORGET_WORKER_AFTER
            connection.execute(delete(heartbeats).where(gone))

    def last_heartbeat(self) -> int | None:
        with self._database.read() as connection:
            latest: int | None = connection.scalar(select(func.max(heartbeats.c.seen_at)))
        return latest


class _Turn:
    """Catches up with the logs as they stood at its start; later rows wake a turn of their own."""

    def __init__(
        self, database: Database, catalog: Catalog, model: str, now: Clock, seconds: float
    ) -> None:
        self._database, self._catalog, self._model, self._now = database, catalog, model, now
        self._began = now()
        self._deadline = time.monotonic() + seconds
        with database.read() as connection:
            self._goals = {version.id: version for version in find_versions(connection, model)}
        self._latest: dict[int, Version] = dict(self._goals)
        self._failures: dict[int, Exception] = {}

    def run(self) -> bool:
        while (more := self._round()) and time.monotonic() < self._deadline:
            pass
        for version in self._versions():
            if not more or self._now() - version.published_at >= _PUBLISH_WHILE_BEHIND:
                self._version_step(version.id, self._publish)
        for failure in self._failures.values():
            raise failure
        return more

    def _round(self) -> bool:
        """One step of each kind that is due, so that nothing starves. Says whether any was."""
        model = next(iter(self._goals.values()))
        worked = False
        if self._latest_of(model).joined_labels < model.label_rows:
            self._step(join_labels)
            worked = True
        for version in self._versions():
            steps: list[VersionStep] = []
            if version.joined < self._goals[version.id].rows:
                steps.append(join_predictions)
            if version.filled_for != fill_key(version):
                steps.append(lambda history, _, writes: fill_bucket(history, writes))
            for step in steps:
                self._version_step(version.id, step)
            worked |= bool(steps) | self._watch(version)
            if version.published_rows < self._goals[version.id].rows:
                worked |= self._merge_index(version.id)
        return self._merge_index(model.model_id) or worked

    def _merge_index(self, log_id: int) -> bool:
        """Gets several steps a round, since each unmerged run slows every request."""
        return all(merge_runs(self._database, log_id) for _ in range(_MERGE_STEPS))

    def _watch(self, version: Version) -> bool:
        """Detectors read less in one step than joining does, so they get as many as they need."""
        watched = False
        while version.id not in self._failures and needs_watching(
            self._latest_of(version), self._began
        ):
            self._version_step(version.id, partial(watch, now=self._now()))
            watched = True
            if time.monotonic() >= self._deadline:
                break
        return watched

    def _publish(self, history: History, _: list[History], writes: Writes) -> None:
        version = history.version
        settled = version.filled_for == fill_key(version) and not needs_watching(
            version, self._began
        )
        publish(history, writes, now=self._now(), settled=settled)

    def _versions(self) -> list[Version]:
        healthy = self._goals.keys() - self._failures.keys()
        return [version for key, version in self._latest.items() if key in healthy]

    def _latest_of(self, version: Version) -> Version:
        if version.id not in self._latest:
            raise _OvertakenError
        return self._latest[version.id]

    def _version_step(self, version_id: int, step: VersionStep) -> None:
        """A version that fails is left alone for the rest of the turn, and the others carry on."""
        try:
            self._step(partial(_for_version, version_id, step))
        except (_OvertakenError, NotFoundError):
            raise
        except Exception as error:
            self._failures[version_id] = error

    def _step(self, step: Callable[[list[History], Writes], None]) -> None:
        writes = Writes()
        with self._database.read() as connection:
            found = find_versions(connection, self._model)
            step([History(connection, self._catalog, version) for version in found], writes)
        if writes.actions:
            unchanged = update(models).where(
                models.c.id == found[0].model_id, models.c.revision == found[0].revision
            )
            claim = unchanged.values(
                revision=found[0].revision + 1, leased_until=self._now() + LEASE
            )
            with self._database.write() as connection:
                if not connection.execute(claim).rowcount:
                    raise _OvertakenError
                for action in writes.actions:
                    action(connection)
                found = find_versions(connection, self._model)
        self._latest = {version.id: version for version in found}


def _for_version(
    version_id: int, step: VersionStep, histories: list[History], writes: Writes
) -> None:
    others = [history for history in histories if history.version.id != version_id]
    for history in histories:
        if history.version.id == version_id:
            step(history, others, writes)
