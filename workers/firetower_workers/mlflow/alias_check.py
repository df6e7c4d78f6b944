"""One look at one alias: promote the version that it points to, and tag versions with health."""

import logging
import shlex
from contextlib import closing
from typing import Any

from firetower.contract.alerts.incidents import SEVERITIES
from firetower.contract.errors import ConflictError, FiretowerError, NotFoundError, UnavailableError
from firetower.contract.models import VersionInfo
from firetower.integrations.mlflow.importing import UnloadableError, import_version
from firetower.integrations.mlflow.tracking import ModelVersion, TrackingError, TrackingServer
from firetower.integrations.mlflow.uris import Alias, tag_prefix, version_uri
from firetower.store.audit.actors import acting_as
from firetower.store.models.mlflow_aliases import LEASE
from firetower.store.scheduling.leases import Lease
from firetower.store.scheduling.retries import IMPORT_RETRIES
from firetower.tables.values.microseconds import MINUTE, SECOND
from firetower_workers.app import Workers
from firetower_workers.clock import now

log = logging.getLogger(__name__)

# A version that could not be loaded is not fetched again at every look.
RETRY_AFTER = 15 * MINUTE
_RETIRED, _UNMONITORED = "retired", "not monitored"


class AliasCheck:
    def __init__(self, workers: Workers, alias: Any, lease: Lease) -> None:
        self._settings, self._store = workers.settings, workers.store
        self._alias, self._lease = alias, lease
        self._model: str = alias.model
        assert self._settings.mlflow_tracking_uri is not None
        self._server = TrackingServer(self._settings.mlflow_tracking_uri.get_secret_value())

    def run(self) -> None:
        alias = Alias(self._alias.name, self._alias.alias)
        with closing(self._server), acting_as(f"MLflow {alias.uri}", "service"):
            try:
                error = self._check()
            except UnavailableError:
                raise
            except FiretowerError as failure:
                error = str(failure)
            except Exception as failure:
                log.exception("following failed", extra={"model": self._model})
                error = f"It failed with {type(failure).__name__}; the worker's log has the place."
        if error and error != self._alias.error:
            # The message may quote the reference.
            log.warning("cannot follow an alias; its status has why", extra={"model": self._model})
        due_at = now() + round(self._settings.mlflow_poll_seconds * SECOND)
        error = error and error.replace("\0", "")
        self._store.mlflow_aliases.release(
            self._lease, error=error, checked_at=now(), due_at=due_at
        )

    def _check(self) -> str | None:
        target = self._server.aliased(Alias(self._alias.name, self._alias.alias))
        error = None if target.version == self._alias.version else self._adopt(target)
        tagged = sorted({*self._alias.tagged, target.version})
        if tagged != self._alias.tagged and not self._record(tagged=tagged):
            return None
        try:
            self._tag(target, error)
            others = [own for own in tagged if own != target.version]
            if over := [own for own in others if not self._tag_earlier(own)]:
                self._record(tagged=[own for own in tagged if own not in over])
        except TrackingError as failure:
            return error or f"The tags cannot be written. {failure}"
        return error

    def _adopt(self, target: ModelVersion) -> str | None:
        """Returns why the version is not monitored, if it is not."""
        uri, refusal = version_uri(target.name, target.version), self._alias.refusal
        known = self._info(target.version)
        if not known and refusal and refusal["uri"] == uri and now() < refusal["until"]:
            return str(refusal["error"])
        try:
            if known is None:
                self._note_attempt(uri)
                self._register(target)
            elif known.columns.options.mlflow_uri != uri:
                raise ConflictError(
                    f"{self._model} already has a version {target.version} from elsewhere. "
                    "Delete that, or follow the alias under another model name."
                )
        except UnavailableError:
            raise
        except (NotFoundError, TrackingError, ConflictError) as failure:
            self._record(refusal=None)
            return f"{uri} is not monitored. {failure}"
        except FiretowerError as failure:
            error = f"{uri} is not monitored. {failure}"
            if isinstance(failure, UnloadableError):
                error += (
                    " If you trust it, load it on your own machine, and it is promoted at the "
                    f"next check: firetower register {self._model} --estimator {shlex.quote(uri)}"
                )
            self._record(refusal={"uri": uri, "error": error, "until": now() + RETRY_AFTER})
            return error
        if self._record(refusal=None):
            info = self._store.registry.promote(self._model, target.version, now=now())
            if info.lost_alerts:
                log.warning(
                    "the new version lacks rules, channels or severities of the former one",
                    extra={"model": self._model, "version": target.version},
                )
            self._record(version=target.version)
            log.info("followed an alias", extra={"model": self._model, "version": target.version})
        return None

    def _note_attempt(self, uri: str) -> None:
        """Before loading, which may take the process with it and leave no other trace."""
        before = self._alias.refusal
        attempts = 1 + (before.get("attempts", 0) if before and before["uri"] == uri else 0)
        until = now() + IMPORT_RETRIES.backoff(attempts)
        error = (
            f"{uri} is not monitored. Loading it failed or killed its worker {attempts} times. "
            "Following the alias again retries at once."
        )
        self._record(refusal={"uri": uri, "error": error, "until": until, "attempts": attempts})

    def _register(self, target: ModelVersion) -> None:
        imported = import_version(
            self._server,
            target,
            most_file_bytes=self._settings.max_body_bytes,
            most_table_bytes=self._settings.max_table_bytes,
        )
        # The model may have been deleted meanwhile, and must not come back.
        if self._record(due_at=now() + LEASE):
            self._store.registry.register(self._model, target.version, *imported, now=now())

    def _tag_earlier(self, version: str) -> bool:
        """Whether its health can still change."""
        try:
            earlier = self._server.version(self._alias.name, version)
        except NotFoundError:
            return False
        return self._tag(earlier, None) not in (_RETIRED, _UNMONITORED)

    def _tag(self, version: ModelVersion, error: str | None) -> str:
        info = self._info(version.version)
        ours = info and info.columns.options.mlflow_uri == version_uri(*version[:2])
        health, kinds = self._health(info) if info and ours else (_UNMONITORED, [])
        base = self._settings.link_base() if ours else None
        tags = {
            "health": health,
            "incidents": ", ".join(kinds) or None,
            "url": base and f"{base}/models/{self._model}?version={version.version}",
            # The reason may quote the reference, and tags are open to all of MLflow's users.
            "error": error and f"It is not monitored. `firetower follow {self._model}` says why.",
        }
        prefix = tag_prefix(self._model, version.name)
        self._server.set_tags(version, {prefix + key: value for key, value in tags.items()})
        return health

    def _health(self, info: VersionInfo) -> tuple[str, list[str]]:
        if info.state == "retired":
            return _RETIRED, []
        found, _ = self._store.incidents.page(self._model, info.version, open_only=True, limit=1000)
        if grave := [incident for incident in found if incident.severity != "info"]:
            worst = max((incident.severity for incident in grave), key=SEVERITIES.index)
            return worst, sorted({incident.kind for incident in grave})
        status = self._store.queries.status(self._model, info.version)
        return "unknown" if status.error else "ok" if status.predictions else "no data", []

    def _info(self, version: str) -> VersionInfo | None:
        try:
            return self._store.registry.info(self._model, version)
        except NotFoundError:
            return None

    def _record(self, **values: object) -> bool:
        return self._store.mlflow_aliases.record(self._lease, **values)
