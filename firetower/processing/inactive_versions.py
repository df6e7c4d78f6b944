"""Retired versions with nothing to do, which a turn leaves out however many there are."""

from collections.abc import Sequence

from firetower.processing.detection import detector_revisions, needs_detection
from firetower.processing.expiry import expiry_key
from firetower.processing.publishing import stays_published
from firetower.processing.rollups import aggregator_revisions, fill_key
from firetower.store.db.tables import versions
from firetower.store.db.writes import Writes
from firetower.store.models.surrogates import awaits_surrogate
from firetower.store.queries.history import History


def inactive_ids(histories: Sequence[History], now: int) -> set[int]:
    of_sums, of_detectors = aggregator_revisions(), detector_revisions()

    def is_inactive(history: History) -> bool:
        version = history.version
        return (
            version.state == "retired"
            and not version.retry_at
            and version.rows == version.joined == version.published_rows
            and version.published_settings == version.settings
            and version.watched_rejections == version.rejected_rows
            and version.filled_for == fill_key(version, of_sums)
            and (version.retention is None or version.expired_for == expiry_key([version], now))
            and not awaits_surrogate(version)
            and not needs_detection(version, now, of_detectors)
            and stays_published(history, now)
        )

    return {history.version.id for history in histories if is_inactive(history)}


def pass_labels(histories: Sequence[History], writes: Writes, *, now: int) -> None:
    """Record that the figures of inactive versions reflect the labels, which were for others."""
    joined = histories[0].version.joined_labels
    behind = [history for history in histories if history.version.published_labels < joined]
    writes.set(versions, *inactive_ids(behind, now), published_labels=joined)
