"""Forgetting the detectors of plugins that are gone, and ending their incidents."""

from collections.abc import Sequence

from firetower.alerting.incidents.updates import IncidentUpdates
from firetower.alerting.state import EngineState
from firetower.checks.detector import Detector
from firetower.checks.registry import PLUGINS


def drop_removed(
    state: EngineState, detectors: Sequence[type[Detector]], updates: IncidentUpdates, now: int
) -> None:
    """A plugin that fails to load keeps its incidents: nothing says that their cause has ended."""
    running = {each.name: (each.plugin, each.kind) for each in detectors if each.plugin}
    for name, (plugin, kind) in list(state.plugins.items()):
        if name in running or (plugin in PLUGINS and PLUGINS[plugin].failure):
            continue
        ending = f"the plugin {plugin} was removed"
        if plugin in PLUGINS:
            ending = f"the plugin {plugin} no longer has the detector {name}"
        for group in (state.features, state.labels):
            group.states.pop(name, None)
            group.failures.pop(name, None)
            updates.add(group.grouper, group.grouper.drop(name, group.cursor.position, now, ending))
        for preview in state.previews.values():  # which the next preview resolves
            if preview.kind == kind:
                preview.evidence["resolved_because"] = ending
        state.wait.seen, state.wait.previewed_rows = None, 0
        state.fingerprints.pop(name, None)
        state.judged = [other for other in state.judged if other != name]
        del state.plugins[name]
    state.plugins |= running
