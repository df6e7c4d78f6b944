"""The logger's requests: which version gets a batch, and what became of each of its rows."""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from firetower_client.buffer import log
from firetower_client.connection import Connection
from firetower_client.errors import ConflictError, NotFoundError, TooLargeError
from firetower_client.records import RecordFormat, logged_at
from firetower_client.spool_folder import Destination, SpoolFolder

START_SECONDS = 2.0
REQUEST_SECONDS = 15.0
# A version may be deleted, and registered again with other columns.
_COLUMNS_LIFETIME = 60.0
_SECONDS_BETWEEN_WARNINGS = 600.0
_DISCARDED = {"expired": "they are past the model's retention", "erased": "their ids were erased"}


class _Target(NamedTuple):
    """Only these few facts are read, so that an upgrade of the service breaks no model server."""

    version: str
    format: RecordFormat
    label_format: RecordFormat
    registered_at: float
    shadow: bool
    expires: float


@dataclass
class Outcome:
    stored: int = 0
    drops: list[tuple[int, str]] = field(default_factory=list)
    """Numbers of rows, each with its reason."""


def _cause(rejection: dict[str, Any]) -> str:
    """For the log, which gets no `detail` since that quotes a value or an id."""
    column = f", column {rejection['column']!r}" if "column" in rejection else ""
    return f"refused as {rejection['reason']}{column}"


def _warning(notice: dict[str, Any]) -> str:
    """Likewise: the `text` of a warning about a column quotes a value, and its `kind` does not."""
    return f"{notice['total']:,} {notice['text']}" if "total" in notice else str(notice["kind"])


class Delivery:
    """Any error but a refusal of single rows is raised, and the batch can then be sent again."""

    noun = "row"

    def __init__(
        self, connection: Connection, path: str, version: str | None, folder: SpoolFolder
    ) -> None:
        self.format = RecordFormat(id=folder.id_columns())
        """For the rows that are logged now."""
        self._connection, self._path, self._version = connection, path, version
        self.folder = folder
        self._targets: dict[str | None, _Target] = {}
        self._serving: str | None = None
        """The version that the rows of this logger are for, as far as is known."""
        self._rerouted = False
        """Whether the last rows had the columns of another version than the default."""
        self._next_warning = 0.0

    @property
    def destination(self) -> Destination:
        """Of rows that have to wait, which a promotion meanwhile must not take elsewhere."""
        return Destination(self._version or self._serving, self._version is not None)

    @property
    def started(self) -> bool:
        return self._serving is not None

    def start(self, timeout: float = START_SECONDS) -> None:
        """Learn the version, and its columns of ids and times."""
        self._target(self._version, timeout)

    def versions(self, timeout: float = REQUEST_SECONDS) -> list[str]:
        return list(self._connection.request_once("GET", f"{self._path}/versions", timeout=timeout))

    def send_new(self, records: list[bytes]) -> Outcome:
        outcome = Outcome()
        if receiver := self._post(records, self._version, outcome, best_fit=self._version is None):
            self._rerouted = receiver.version != self._targets[self._version].version
            self._follow(receiver)
        return outcome

    def send(self, records: list[bytes], destination: Destination) -> Outcome:
        outcome, by_version = Outcome(), {destination.version: records}
        if destination.version is None:
            by_version = self._by_likely_version(records)
        for version, own in by_version.items():
            try:
                self._post(own, version, outcome, best_fit=not destination.named)
            except NotFoundError:
                if destination.named or version is None:
                    raise
                self._post(own, None, outcome, best_fit=True)
        return outcome

    def _follow(self, target: _Target) -> None:
        if target.format.id != self.format.id:
            self.folder.save_id_columns(target.format.id)
        self._serving, self.format = target.version, target.format

    def _by_likely_version(self, records: list[bytes]) -> dict[str | None, list[bytes]]:
        """A row is for the default, unless that was registered only after the row was logged."""
        times, default = list(map(logged_at, records)), self._target(None)
        if min(times) >= default.registered_at:
            return {None: records}
        others = [target for target in map(self._target, self.versions()) if not target.shadow]
        found = defaultdict(list)
        for at, record in zip(times, records, strict=True):
            existing = (t.version for t in (default, *others[::-1]) if t.registered_at <= at)
            found[next(existing, None)].append(record)
        return found

    def _post(
        self, records: list[bytes], version: str | None, outcome: Outcome, *, best_fit: bool
    ) -> _Target | None:
        """Adds to `outcome`, and returns the last version that took any rows.

        With `best_fit`, rows that have another version's columns go on to that one.
        """
        try:
            target, receipt = self._request(records, version, best_fit)
        except TooLargeError as error:
            # The operator, or a proxy, may allow less than a batch.
            if len(records) == 1:
                outcome.drops.append((1, str(error)))
                return None
            middle = len(records) // 2
            first = self._post(records[:middle], version, outcome, best_fit=best_fit)
            return self._post(records[middle:], version, outcome, best_fit=best_fit) or first
        stored = receipt["accepted"] + receipt["duplicates"]
        outcome.stored += stored
        outcome.drops += [(receipt[n], why) for n, why in _DISCARDED.items() if receipt.get(n)]
        if receipt.get("notices") and time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
            log.warning("Firetower warns: %s", " ".join(map(_warning, receipt["notices"])))
        receiver = target if stored else None
        for rejection in receipt.get("rejected", ()):
            rejected = [records[position] for position in rejection["positions"]]
            if other := rejection.get("version"):
                receiver = self._post(rejected, other, outcome, best_fit=False) or receiver
            else:
                outcome.drops.append((len(rejected), _cause(rejection)))
        return receiver

    def _request(
        self, records: list[bytes], version: str | None, best_fit: bool
    ) -> tuple[_Target, Any]:
        def post(target: _Target) -> tuple[_Target, Any]:
            addressed = {"version": version} if version else {"default": target.version}
            query = {**addressed, "best_fit": best_fit or None}
            return target, self._post_rows(
                "predictions", query, target.format.request_body(records)
            )

        try:
            return post(self._target(version))
        except ConflictError:
            # Another version has been promoted, and may want ids and times in other columns.
            return post(self._target(version, fresh=True))

    def _post_rows(self, route: str, query: dict[str, Any], body: bytes) -> Any:
        return self._connection.request_once(
            "POST",
            f"{self._path}/{route}",
            query={**query, "partial": True},
            headers={"Content-Type": "application/json"},
            timeout=REQUEST_SECONDS,
            content=body,
        )

    def _target(
        self, version: str | None, timeout: float = REQUEST_SECONDS, *, fresh: bool = False
    ) -> _Target:
        known = self._targets.get(version)
        if known and not fresh and time.monotonic() < known.expires:
            return known
        info = self._connection.request_once(
            "GET", self._path, query={"version": version}, timeout=timeout
        )
        columns = info["columns"]
        outputs = [columns["prediction"]] if columns["task"] == "regression" else columns["score"]
        target = self._targets[version] = _Target(
            info["version"],
            RecordFormat(columns["timestamp"], columns["id"], outputs),
            RecordFormat(columns["labelled_at"], columns["id"]),
            datetime.fromisoformat(info["registered_at"].replace("Z", "+00:00")).timestamp(),
            info["state"] == "shadow",
            time.monotonic() + _COLUMNS_LIFETIME,
        )
        if version == self._version and not self._rerouted:
            self._follow(target)
        return target


class LabelDelivery(Delivery):
    """Labels belong to the model, so the version only says how their columns are named."""

    noun = "label"

    @property
    def started(self) -> bool:
        """Nothing is asked of the service until there is a label to send."""
        return True

    def send_new(self, records: list[bytes]) -> Outcome:
        return self.send(records, self.destination)

    def send(self, records: list[bytes], destination: Destination) -> Outcome:
        outcome = Outcome()
        self._post(records, destination.version, outcome, best_fit=False)
        if empty := len(records) - outcome.stored - sum(rows for rows, _ in outcome.drops):
            outcome.drops.append((empty, "the label is empty"))
        return outcome

    def _follow(self, target: _Target) -> None:
        """A promotion changes nothing for a label that waits."""

    def _request(
        self, records: list[bytes], version: str | None, best_fit: bool
    ) -> tuple[_Target, Any]:
        target = self._target(version)
        body = target.label_format.request_body(records)
        return target, self._post_rows("labels", {"version": target.version}, body)
