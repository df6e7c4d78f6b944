"""A detector that cannot judge for long is an incident, and one that waits as usual is not."""

from functools import cache

import polars as pl
import pytest

from firetower import Monitor
from firetower.alerting.incidents.disclosure import public_incident
from firetower.checks.drift.prediction_detector import PredictionDrift
from firetower.checks.performance.detector import Performance
from firetower.tables.values.microseconds import DAY
from tests.support.traffic import ROW, START, Worker, changed, of_kind, scores, traffic

SECONDS, DAILY = 86_400, 150
POSITIVE = pl.col("label") == 1


def scored(rows, seed):
    table = traffic(rows, seed, seconds=SECONDS // DAILY)
    return table.select("id", "timestamp", "income", "label", score=scores(table))


@cache
def monitor(**options):
    return Monitor(scored(3_000, 999).drop("timestamp"), **options)


class Days(Worker):
    """A turn at the end of each day, by the clock of the rows."""

    def __init__(self, table, delay=60, keep=True, detector=Performance, **options):
        known_at = pl.col("timestamp") + delay
        labels = table.filter(keep).select("id", "label", labelled_at=known_at)
        super().__init__(monitor(**options), table.drop("label"), labels, detectors=[detector])
        self.day = 0

    def until(self, day, every=1):
        for self.day in range(self.day + every, day + 1, every):  # noqa: B020
            self.now = START * 10**6 + self.day * DAY
            self.log(min(self.day * DAILY, len(self.times)), self.now)
        return of_kind(self.incidents.values(), "stalled_detector")


def test_labels_of_one_outcome_stall_until_the_others_come():
    table = scored(22 * DAILY, 1)
    rest = START + 20 * SECONDS - pl.col("timestamp")
    days = Days(table, pl.when(POSITIVE).then(60).otherwise(rest.clip(60)))
    assert days.until(11) == []
    (stall,) = days.until(19)
    assert (stall.severity, stall.subject, stall.resolved_at) == ("warning", "labels", None)
    assert stall.summary.startswith(
        "Changes may go unseen: performance has been unable to judge since 15 November 2023"
    )
    assert "labels of class 0 seem to have stopped" in stall.summary
    assert "default_label" in stall.summary
    assert public_incident(stall).summary == stall.summary
    (ended,) = days.until(22)
    assert (ended.id, len(days.incidents)) == (stall.id, 1)
    assert ended.resolved_at is not None


@pytest.mark.slow
@pytest.mark.parametrize(
    "labels",
    [
        {"keep": False},
        {"keep": ROW % 50 == 0},
        {"delay": 7 * SECONDS * POSITIVE},
        {"delay": 25 * SECONDS},
        {"delay": 90 * SECONDS * POSITIVE, "label_delay": "90d"},
    ],
    ids=["none", "a few", "one class a week late", "all late", "known to take months"],
)
def test_a_usual_wait_is_no_stall(labels):
    assert Days(scored(40 * DAILY, 2), **labels).until(40, every=2) == []


def test_labels_that_stop_are_reported_once():
    days = Days(scored(40 * DAILY, 3), keep=ROW < 12 * DAILY)
    days.until(40)
    assert [(i.kind, i.subject) for i in days.incidents.values()] == [("silence", "labels")]

    too_few_for_silence = Days(scored(20 * DAILY, 3), keep=ROW < 2 * DAILY)
    (stall,) = too_few_for_silence.until(20)
    assert "newer predictions have no labels" in stall.summary
    assert len(too_few_for_silence.incidents) == 1


def test_a_greater_tolerance_ends_a_stall():
    days = Days(changed(scored(12 * DAILY, 5), 2 * DAILY, score=None), detector=PredictionDrift)
    assert days.until(7)[0].resolved_at is None
    reference = scored(3_000, 999).drop("timestamp")
    days.baseline = Monitor(reference, tolerances={"stalled_detector": 7}).baseline
    (stall,) = days.until(12)
    assert stall.resolved_at is not None


def test_a_failing_detector_stalls_only_while_traffic_goes_on(monkeypatch):
    days = Days(scored(8 * DAILY, 4))
    days.until(1)
    with monkeypatch.context() as patch:
        patch.setattr(Performance, "advance", lambda *_: {}["a value of a row"])
        assert days.until(4) == []
        assert of_kind(days.turn(after=DAY), "stalled_detector") == []
        (stall,) = days.until(5)
    assert (stall.subject, stall.evidence["detectors"]) == ("performance", ["performance"])
    assert "raises an error" in stall.summary
    assert "a value of a row" not in stall.model_dump_json()
    assert days.until(6)[0].resolved_at is not None


@pytest.mark.parametrize(("first", "stalls"), [(0, 0), (2 * DAILY, 1)])
def test_only_a_detector_that_had_scores_misses_them(first, stalls):
    table = changed(scored(8 * DAILY, 5), first, score=None)
    assert len(Days(table, detector=PredictionDrift).until(8)) == stalls
