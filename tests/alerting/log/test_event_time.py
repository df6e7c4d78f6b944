"""Backfills, first loads and wrong clocks, as a worker meets them."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firetower import Monitor
from firetower.alerting.incidents.history import announced, extended
from firetower.alerting.log.event_clock import EventClock
from firetower.alerting.state import saved_event_clock
from firetower.checks.registry import DETECTORS
from firetower.stats.empirical import UPLOAD_TIMEOUT
from firetower.tables.values.microseconds import from_micros
from tests.support.traffic import (
    NOW,
    ROW,
    START,
    Worker,
    changed,
    of_kind,
    traffic,
    usual_monitor,
    watched,
)

MINUTE, HOUR, DAY, YEAR = 60, 3_600, 86_400, 365 * 86_400
MICROS, TODAY = 1_000_000, from_micros(NOW)
QUALITY = [detector for detector in DETECTORS if detector.kind == "data_quality"]


def faulty(table, start=0):
    return changed(table, start, income=None, label=1 - pl.col("label"))


def earlier(rows, by=YEAR, seconds=MINUTE):
    return traffic(rows, 77, seconds).with_columns(id=-1 - ROW, timestamp=pl.col("timestamp") - by)


def live_worker(table, monitor=None):
    """For a version that was registered before the stream began. Labels come with their rows."""
    worker = Worker(monitor or usual_monitor(), table)
    worker.stored.registered_at = START * MICROS
    worker.labels = worker.labels.sort("position")
    return worker


def send(worker, rows, after=0):
    worker.now += after * MICROS
    clock = worker.stored.label_clock or 0
    worker.stored.deliver(worker.labels[worker.stored.length : rows])
    worker.stored.length, worker.stored.label_clock = rows, max(clock, worker.stored.label_clock)
    return worker.turn()


def all_sent(table, cuts=(), monitor=None):
    worker = live_worker(table, monitor)
    for rows in sorted({*cuts, len(table)}):
        send(worker, rows)
    return worker


def verdicts(incidents):
    return sorted((i.kind, i.severity, i.opened_at, i.resolved_at) for i in incidents)


def mixed(live, old, at, interleaved):
    order = np.r_[np.arange(len(live)), at + interleaved * np.linspace(0, 900, len(old)) - 0.5]
    return pl.concat([live, old], how="vertical_relaxed")[np.argsort(order, kind="stable")]


@pytest.mark.slow
@pytest.mark.parametrize("small_reads", [False, True])
@pytest.mark.parametrize("interleaved", [False, True])
def test_a_healthy_backfill_leaves_a_live_fault_as_it_was(monkeypatch, interleaved, small_reads):
    if small_reads:
        monkeypatch.setattr("firetower.checks.detector._VALUES_PER_READ", 1)
    live = faulty(traffic(2_001, 1), 500)
    worker = all_sent(mixed(live, earlier(4_000), 1_020, interleaved), [1_020, 3_000, 5_020])
    assert {"data_quality", "concept_drift"} <= {incident.kind for incident in worker.turn()}
    assert not any(update.resolved_at for update in worker.updates)
    assert verdicts(worker.turn()) == verdicts(all_sent(live).turn())
    assert {status.state for status in worker.engine.statuses().values()} <= {"watching", "waiting"}


@pytest.mark.slow
@settings(max_examples=4)
@given(st.sets(st.integers(1, 3_500), max_size=6), st.booleans())
def test_a_faulty_backfill_opens_nothing_and_batching_changes_nothing(cuts, interleaved):
    table = mixed(faulty(traffic(2_001, 2), 1_500), faulty(earlier(1_500)), 520, interleaved)
    incidents = all_sent(table, cuts).turn()
    assert min(incident.opened_at for incident in incidents).timestamp() > START + 1_500 * MINUTE
    assert incidents == all_sent(table).turn()


def test_a_backfill_that_runs_up_to_the_present_is_one_to_its_end():
    old = faulty(earlier(2_000, 2_000 * 10 * MINUTE, 10 * MINUTE))
    assert all_sent(pl.concat([traffic(500, 3), old], how="vertical_relaxed")).turn() == []


def test_a_backfill_is_not_left_pending_and_the_status_tells_of_it():
    worker = all_sent(pl.concat([traffic(520, 3), earlier(700)]))
    worker.turn(after=UPLOAD_TIMEOUT)
    for name in ("data_drift", "concept_drift"):
        status = worker.engine.statuses()[name]
        assert (status.state, status.pending_rows) == ("waiting", 0)
        assert "700 predictions are a backfill" in status.reason


def test_a_backfill_within_a_sorted_batch_does_not_split_it(monkeypatch):
    monkeypatch.setattr("firetower.checks.detector._VALUES_PER_READ", 1)
    nights = traffic(7_501, 5).with_columns(timestamp=START + DAY * (ROW // 2_500))
    table = mixed(nights.sort("timestamp", "income"), earlier(3_000), 3_700, interleaved=False)
    worker = all_sent(table, range(700, len(table), 1_700))
    assert worker.turn() == []
    assert worker.engine.statuses()["data_drift"].pending_rows == 1


def test_a_backfill_does_not_end_a_silence():
    worker = live_worker(pl.concat([traffic(600, 4), earlier(300), traffic(601, 4).tail(1)]))
    for rows in range(60, 601, 60):
        send(worker, rows, after=HOUR)
    worker.turn(after=DAY * MICROS)
    assert not of_kind(send(worker, 900), "silence")[0].resolved_at
    assert of_kind(send(worker, 901), "silence")[0].resolved_at


def test_a_backfills_labels_do_not_make_live_rows_give_up_on_theirs():
    table = pl.concat([changed(traffic(2_001, 6), 1_000, label=1 - pl.col("label")), earlier(500)])
    worker = live_worker(table)
    send(worker, 1_000)
    worker.stored.length = len(table)
    worker.stored.deliver(worker.labels[2_001:])
    worker.stored.label_clock = (START + 2_000 * MINUTE) * MICROS
    for _ in range(3):
        worker.turn(after=UPLOAD_TIMEOUT)
    worker.stored.deliver(worker.labels[1_000:2_001])
    assert of_kind(worker.turn(), "concept_drift")


ORDERS = {
    "shuffled": lambda t: t.sample(fraction=1, shuffle=True, seed=0),
    "newest first": lambda t: t.reverse(),
    "files newest first": lambda t: t.sort(-(ROW // 240), ROW),
    "files in no order": lambda t: t.sort((ROW // 240 * 7 + 20) % 24, ROW),
    "after a trial": lambda t: pl.concat(
        [traffic(60, 0).with_columns(id=-1 - ROW, timestamp=NOW // MICROS + ROW), t]
    ),
}


@pytest.mark.parametrize("order", ORDERS)
def test_a_first_load_is_no_backfill(order):
    two_years = changed(traffic(5_760, 7, 3 * HOUR), 0, 1_500, income=None)
    worker = Worker(usual_monitor(), ORDERS[order](two_years), detectors=QUALITY)
    worker.stored.registered_at = NOW
    assert of_kind(worker.finish(), "data_quality")
    assert saved_event_clock(worker.saved).backfill_rows == 0


def months(*faults):
    """A file for each month, from the oldest."""
    table = traffic(1_440 * len(faults), 16, 30 * MINUTE)
    files = [table[1_440 * at : 1_440 * (at + 1)] for at in range(len(faults))]
    return [faulty(file) if fault else file for file, fault in zip(files, faults, strict=True)]


def messages_of(*files):
    """What the service would send, with a turn after each file; and the incidents in the end."""
    worker, told, messages = live_worker(pl.concat(files, how="vertical_relaxed")), {}, []
    worker.stored.registered_at = NOW
    for rows in np.cumsum([len(file) for file in files]).tolist():
        send(worker, rows)
        for incident in worker.turn(after=UPLOAD_TIMEOUT):
            before = told.get(incident.id)
            event, told[incident.id] = announced(before, extended(before, incident, TODAY))
            messages += [(incident.kind, event)] if event else []
    return messages, list(told.values())


@pytest.mark.slow
def test_older_healthy_files_neither_resolve_the_newest_fault_nor_make_it_page_again():
    first, second, third, live = months(False, False, True, True)
    messages, _ = messages_of(third, second, first, live)
    assert ("data_quality", "opened") in messages
    assert messages == messages_of(third)[0]


def test_a_fault_that_older_files_interrupted_resolves_once_present_rows_are_healthy():
    first, second, live = months(False, True, False)
    messages, incidents = messages_of(second, first, live)
    assert ("data_quality", "resolved") in messages
    assert min(i.resolved_at for i in incidents).timestamp() > live["timestamp"][0]


def test_a_fault_in_older_files_is_history_until_present_rows_have_it_too():
    first, second, live = months(True, False, True)
    messages, incidents = messages_of(second, first)
    assert messages == []
    assert {"data_quality", "concept_drift"} <= {i.kind for i in incidents if i.resolved_at}
    assert ("data_quality", "opened") in messages_of(second, first, live)[0]


@pytest.mark.slow
@settings(max_examples=4)
@given(st.sets(st.integers(1, 5_700), max_size=5), st.tuples(*[st.booleans()] * 4))
def test_batching_changes_nothing_in_a_load_that_is_out_of_order(cuts, faults):
    first, second, third, live = months(*faults)
    found = []
    for own in (cuts, ()):
        worker = live_worker(pl.concat([third, first, second, live], how="vertical_relaxed"))
        worker.stored.registered_at = NOW
        found.append([send(worker, rows) for rows in sorted({*own, 5_760})][-1])
    assert found[0] == found[1]


def test_last_year_is_a_backfill_to_a_stream_of_past_times_too():
    worker = Worker(usual_monitor(), pl.concat([traffic(500, 8), faulty(earlier(500))]))
    assert worker.finish() == []


def test_monthly_batches_in_no_order_are_live():
    table = traffic(3_000, 9, 45 * MINUTE).with_columns(month=ROW // 1_000)
    reference = traffic(2_000, 6).drop("timestamp", "label").with_columns(month=0)
    worker = Worker(Monitor(reference, batch="month"), table.drop("label").sort("month", -ROW))
    worker.stored.registered_at = 0
    worker.finish()
    assert saved_event_clock(worker.saved).backfill_rows == 0


def test_one_row_far_ahead_hides_nothing():
    table = changed(faulty(traffic(1_501, 10), 1_000), 600, 601, timestamp=START + YEAR)
    kinds = {incident.kind for incident in all_sent(table).turn()}
    assert {"data_quality", "concept_drift"} <= kinds


def test_one_row_far_ahead_in_a_first_load_makes_no_history_of_the_rest():
    table = changed(faulty(traffic(1_501, 10), 1_000), 600, 601, timestamp=START + YEAR)
    worker = live_worker(table)
    worker.stored.registered_at = NOW
    still_open = {each.kind for each in send(worker, len(table)) if not each.resolved_at}
    assert {"data_quality", "concept_drift"} <= still_open


def test_one_row_far_ahead_does_not_hold_up_the_labels():
    table = changed(traffic(3_001, 10), 620, 621, timestamp=START + YEAR, label=None)
    worker = all_sent(table, monitor=watched(label_delay="1h"))
    assert worker.engine.statuses()["concept_drift"].pending_rows < 100


@pytest.mark.parametrize(("seconds", "resumes"), [(MINUTE, True), (HOUR, False)])
def test_a_clock_that_is_set_back_for_good_is_judged_within_hours(seconds, resumes):
    """Times that run sixty times as fast as the service's are a slow backfill."""
    worker = live_worker(pl.concat([traffic(500, 11), faulty(earlier(300, seconds=seconds))]))
    send(worker, 500)
    for rows in range(530, 801, 30):
        incidents = send(worker, rows, after=30 * MINUTE)
    assert bool(of_kind(incidents, "data_quality")) == resumes


def test_a_clock_that_is_set_back_by_a_zone_is_judged_at_once():
    table = pl.concat([traffic(500, 11), faulty(earlier(101, by=14 * HOUR))])
    assert of_kind(all_sent(table).turn(), "data_quality")


@pytest.mark.slow
@pytest.mark.parametrize("time", [pl.lit(0), pl.lit(-HOUR), (START + ROW) // 1_000])
def test_times_of_1970_are_judged_like_no_times(time):
    table = faulty(traffic(1_000, 12), 500)
    worker = Worker(usual_monitor(), table.with_columns(timestamp=pl.from_epoch(time)))
    found = worker.log(1_000, labels_until=NOW)
    expected = usual_monitor().replay(table.drop("timestamp"))
    assert sorted(i.summary for i in found) == sorted(i.summary for i in expected) != []


def test_a_sender_whose_clock_falls_to_1970_is_no_backfill():
    table = changed(faulty(traffic(700, 13), 500), 500, timestamp=0)
    table = table.with_columns(pl.from_epoch("timestamp"))
    assert of_kind(all_sent(table).turn(), "data_quality")


def test_dates_are_judged_by_the_end_of_their_day():
    table = faulty(traffic(1_501, 14), 1_200).with_columns(timestamp=DAY * (19_700 + ROW // 500))
    (incident,) = of_kind(all_sent(table).turn(), "data_quality")
    assert incident.evidence["row"] == 1_500


def test_a_stuck_clock_is_judged_within_about_a_day_though_rows_never_pause():
    table = faulty(traffic(400, 15)).with_columns(timestamp=START)
    worker = Worker(usual_monitor(), table, detectors=QUALITY)
    for rows in range(1, 180):
        worker.now += 9 * MINUTE * MICROS
        incidents = worker.log(rows)
    assert of_kind(incidents, "data_quality")


@given(st.integers(0, 999), st.sets(st.integers(1, 2_999), max_size=8))
def test_a_later_read_agrees_with_the_first_however_rows_were_batched(seed, cuts):
    rng = np.random.default_rng(seed)
    back = rng.choice([0, 12, 90], 3_000, p=[0.7, 0.2, 0.1]) * rng.random(3_000) * DAY
    back[:50] = 0
    times = (START + HOUR * np.arange(3_000) - back.astype(int)) * MICROS
    facts = pl.DataFrame({"id": "a", "time": times, "timed": True, "batch": None})
    clocks = EventClock(), EventClock()
    for clock, ends in zip(clocks, ([3_000], [*sorted(cuts), 3_000]), strict=True):
        for end in ends:
            clock.follow(facts[clock.scanned : end], np.zeros(end - clock.scanned, bool), 0, NOW)
    backfill = clocks[0].is_backfill(np.arange(3_000), times)
    assert clocks[0].spans == clocks[1].spans
    assert backfill.sum() == clocks[0].backfill_rows > 0
    assert not backfill[back == 0].any()
    assert backfill[back > 30 * DAY].all()


@pytest.mark.parametrize("interleaved", [False, True])
def test_the_rows_that_an_incident_counts_are_no_backfill(interleaved):
    live = changed(traffic(721, 1), 500, income=pl.col("income") + 1)
    table = mixed(live, earlier(4_000), 520, interleaved)
    (drift,) = of_kind(all_sent(table).turn(), "data_drift")
    cited = table[drift.evidence["since_row"] : drift.evidence["last_row"] + 1]
    assert drift.evidence["rows"] == (cited["id"] >= 0).sum() < len(cited)
