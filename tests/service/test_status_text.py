from datetime import UTC, datetime

from firetower.contract.alerts.incidents import DetectorStatus
from firetower.contract.models import Status
from firetower_service.status_text import troubles

COUNTS = dict.fromkeys(("predictions", "labels", "unmatched_labels", "explained", "backlog"), 0)


def test_each_trouble_is_told_and_waiting_is_none():
    waiting = {"silence": DetectorStatus(state="waiting", reason="An hour.")}
    assert troubles(Status(**COUNTS, detectors=waiting)) == []
    status = Status(
        **COUNTS,
        error="MemoryError",
        set_aside_until=datetime(2030, 1, 2, 3, 4, tzinfo=UTC),
        detectors={"data_drift": DetectorStatus(state="failed", reason="ValueError")},
    )
    failure, set_aside, detector = troubles(status)
    assert "MemoryError" in failure
    assert "2030-01-02 03:04 UTC" in set_aside
    assert detector == "The detector of data drift has failed: ValueError"
