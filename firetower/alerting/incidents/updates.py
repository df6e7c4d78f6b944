"""The incidents that have opened, changed or resolved since the engine last reported."""

from collections.abc import Iterable

from firetower.alerting.incidents.grouping import IncidentGrouper
from firetower.alerting.incidents.incident_state import IncidentState
from firetower.alerting.state import EngineState
from firetower.contract.alerts.incidents import Incident
from firetower.tables.values.microseconds import from_micros


class IncidentUpdates:
    """A previewed incident stands in for the settled one of its id, until that resolves."""

    def __init__(self, state: EngineState, model: str | None, version: str | None) -> None:
        self._state, self._model, self._version = state, model, version
        self._changed: dict[str, Incident] = {}

    def add(self, grouper: IncidentGrouper, changed: Iterable[IncidentState]) -> None:
        previews = self._state.previews
        for id, incident in self._by_id(grouper, changed).items():
            if incident.resolved_at is not None:
                previews.pop(id, None)
            if id not in previews:
                self._changed[id] = incident

    def restate_all(self) -> None:
        for grouper in self._state.groupers:
            self.add(grouper, grouper.open)
        self._changed |= self._state.previews

    def replace_previews(self, previewed: Iterable[IncidentState], time: int) -> None:
        state, grouper = self._state, self._state.labels.grouper
        previews, settled = self._by_id(grouper, previewed), self._by_id(grouper, grouper.open)
        for id, incident in state.previews.items():
            if id in previews:
                continue
            if id in settled:
                self._changed[id] = settled[id]
            elif incident.resolved_at is None:
                # A correction, a mute or a new setting has taken its evidence away.
                ended = max(from_micros(time), incident.opened_at)
                self._changed[id] = incident.model_copy(update={"resolved_at": ended})
        self._changed |= {id: new for id, new in previews.items() if state.previews.get(id) != new}
        state.previews = previews

    def take(self) -> list[Incident]:
        changed, self._changed = self._changed, {}
        return list(changed.values())

    def open_incidents(self) -> list[Incident]:
        settled: dict[str, Incident] = {}
        for grouper in self._state.groupers:
            settled |= self._by_id(grouper, grouper.open)
        return [i for i in (settled | self._state.previews).values() if i.resolved_at is None]

    def _by_id(
        self, grouper: IncidentGrouper, states: Iterable[IncidentState]
    ) -> dict[str, Incident]:
        distinct = {id(state): state for state in states}.values()
        incidents = (grouper.to_incident(state, self._model, self._version) for state in distinct)
        return {incident.id: incident for incident in incidents}
