"""The figures behind /metrics, computed over a version's newest rows and stored ready to serve."""

from firetower.alerting.log.event_clock import EventClock
from firetower.alerting.state import saved_event_clock
from firetower.checks.detector import STEP_ROWS
from firetower.checks.evaluation import label_horizon
from firetower.checks.series import rehearse, window_samples
from firetower.store.db.tables import publications, versions
from firetower.store.db.writes import Writes
from firetower.store.incidents.detector_state import read_detector_state
from firetower.store.incidents.records import resolve_open
from firetower.store.log.window import read_windows
from firetower.store.queries.history import History
from firetower.store.rollups.series import SCREENED, detector_samples, encode_samples
from firetower.store.scheduling.plugins import plugins_key
from firetower.tables.values.microseconds import MICROSECOND

SERVICE_SERIES = 30  # of each version's budget, left to the service's own
_HORIZON_STEP = 3_600_000_000  # how far `label_delay` may move on before the figures follow it
_EXPIRED = "expired"


def publish(history: History, writes: Writes, *, now: int, settled: bool) -> None:
    """`settled` says that the detectors and buckets, too, have caught up with the cursors."""
    version, options = history.version, history.schema.options
    progress = {}
    if settled:
        progress = {
            "published_settings": version.settings,
            "published_rows": version.joined,
            "published_labels": version.joined_labels,
        }
    inputs = f"{SCREENED} {version.settings} {version.joined} {version.label_changes}"
    horizon = label_horizon(history.schema, now)
    clock = saved_event_clock(read_detector_state(history.connection, version.id))
    published = version.published_for or ""
    # A change to all of a model's versions must not bring back the series of long-retired ones.
    still_gone = published.endswith(f" {version.joined} {version.label_changes}/{_EXPIRED}")
    unchanged = still_gone or published.partition("/")[0] == inputs
    idle = now - version.published_at > options.window_span // MICROSECOND
    if version.state == "retired" and unchanged:
        # Weekly retraining would otherwise add series without end.
        moment = _EXPIRED if idle else version.published_for.partition("/")[2]
    else:
        moment = "" if horizon is None else str(horizon // _HORIZON_STEP)
        # The detectors may tell the backfill from the live rows only after these are published.
        behind = version.joined - clock.scanned >= STEP_ROWS
        moment += f" {clock.backfill_rows} {clock.restarted} {clock.unset_at} {behind}"
        moment += plugins_key()
    if version.published_for != f"{inputs}/{moment}":
        progress |= {"published_for": f"{inputs}/{moment}", "published_at": now}
        if moment == _EXPIRED:
            del progress["published_at"]
            writes.delete(publications, version_id=version.id)
            writes.actions.append(lambda connection: resolve_open(connection, version.id, now=now))
        else:
            writes.put(publications, [_publication(history, clock, horizon, now)])
    if any(getattr(version, name) != value for name, value in progress.items()):
        writes.set(versions, version.id, **progress)


def _publication(
    history: History, clock: EventClock, horizon: int | None, now: int
) -> dict[str, object]:
    version = history.version
    if not version.joined:
        rehearse(history.baseline, now)
    recent, labelled = read_windows(history, clock, horizon, now)
    budget = history.schema.options.max_series - SERVICE_SERIES
    budget -= len(detector_samples(history.connection, version.id))
    samples = window_samples(history.baseline, recent, labelled, now=now, budget=max(budget, 0))
    return {
        "version_id": version.id,
        "window_end": recent.facts["time"].max(),
        "label_window_end": labelled.facts["time"].max(),
        "samples": encode_samples(samples),
    }
