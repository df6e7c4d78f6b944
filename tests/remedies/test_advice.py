"""The remedies that workers try by themselves, and who hears of them."""

import io
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from firetower import Monitor
from firetower.contract.alerts.maintenance import NewWindow
from firetower.contract.errors import NotFoundError
from firetower.contract.results.remedies import Remedies
from firetower.processing.remedies import stored_remedies
from firetower.store.incidents.channels import Declaration
from firetower.store.incidents.records import record_incidents
from firetower.store.jobs.remedies import job_parameters
from firetower.store.models.lookup import find_version
from firetower.tables.values.microseconds import DAY, HOUR, MINUTE, from_micros
from firetower_workers.notifications.messages import incident_message
from tests.support.changed import changed
from tests.support.monitored import predictions
from tests.support.stores import NOW, Handle, assert_same_report

pytestmark = pytest.mark.exhaustive(but="sqlite")

REFERENCE = predictions("binary", 2000)
BOTH = ["critical", "warning"]


def timed(table, first=0):
    """A row a minute, from a week ago."""
    number = pl.int_range(pl.len()) + first
    time = (NOW - 7 * DAY + number * MINUTE).cast(pl.Datetime("us", "UTC"))
    return table.with_columns(id=pl.format("p{}", number), timestamp=time)


LIVE = timed(pl.concat([predictions("binary", 600, 1), changed("binary", 3000, "Oslo")]))


def run_jobs(store, now):
    ran = []
    while claim := store.jobs.claim("host", now=now + MINUTE, automatic=True):
        job, lease = claim
        if job.kind == "remedies":
            ran.append(stored_remedies(store, job, now=now, progress=lambda *_: None))
        store.jobs.finish(lease, ran[-1].model_dump_json().encode() if ran else b"", now=now)
    return [record.remedies for record in ran]


def sweep(store, now=NOW):
    store.adviser.tend(now=now)
    ran = run_jobs(store, now)
    store.adviser.tend(now=now)
    return ran


def asked(model, now=NOW):
    model.store.jobs.request(
        "m", model.version, "remedies", job_parameters(None, None, None), now=now
    )
    return run_jobs(model.store, now)[-1]


def messages(store, channel="webhook"):
    sent = []
    while claimed := store.outbox.claim(channel, now=NOW + 9 * DAY, until=NOW + 10 * DAY):
        sent.append(incident_message(claimed, "https://firetower.example"))
        store.outbox.finish(claimed, now=NOW)
    return sent


def drift_of(store):
    return store.incidents.page("m", kind="concept_drift")[0][0]


def training_rows(store, found, option=None):
    return pl.read_parquet(
        io.BytesIO(b"".join(store.remedies.training_rows("m", found.id, option)))
    )


@pytest.fixture
def drifted(store):
    channels = {"webhook": Declaration("webhook", BOTH), "pager": Declaration("pagerduty", BOTH)}
    store.channels.declare(channels, now=NOW)
    model = Handle(store, REFERENCE)
    model.log(LIVE)
    return model.work()


@pytest.mark.slow
def test_an_incident_gets_remedies_which_are_told_once_and_renewed_at_a_pace(store, drifted):
    assert {message.event for message in messages(store)} == {"opened"}
    assert drift_of(store).advice is None
    [found] = sweep(store)
    incident = drift_of(store)
    assert (incident.advice.summary, incident.advice.action) == (found.summary, "retrain")
    assert store.adviser.retraining() == {("m", "1"): True}
    *remedies, retrain = messages(store)
    assert {message.event for message in remedies} == {"remedy"}
    assert all(found.summary in message.body for message in (*remedies, retrain))
    assert retrain.event == "retrain_advised"
    assert retrain.fields["incident"]["advice"]["job"] == found.id
    assert {message.event for message in messages(store, "pager")} == {"opened", "remedy"}

    drifted.log(timed(changed("binary", 300, "Oslo", seed=5), len(LIVE)))
    drifted.work()
    assert drift_of(store).advice == incident.advice
    assert sweep(store, NOW + 14 * MINUTE) == []
    [renewed] = sweep(store, NOW + 15 * MINUTE)
    assert drift_of(store).advice.job == renewed.id == store.remedies.latest("m", None).id
    assert not {"remedy", "retrain_advised"} & {message.event for message in messages(store)}
    assert sweep(store, NOW + DAY) == []

    store.erasures.erase("m", ["p3000"], now=NOW)
    drifted.work()
    with pytest.raises(NotFoundError):
        store.remedies.get("m", renewed.id)
    [again] = sweep(store, NOW + DAY)
    assert {"p2999", "p3000"} & {*training_rows(store, again)["id"]} == {"p2999"}
    assert "retrain_advised" not in {message.event for message in messages(store)}


@pytest.mark.slow
def test_an_advice_is_announced_again_only_after_it_has_ended(store, drifted):
    def announced(cost, hour):
        store.registry.edit("m", "1", {"retrain_cost": cost}, correct_history=False, now=NOW)
        drifted.work()
        [found] = sweep(store, NOW + hour * HOUR)
        assert found.retrain.advised == (cost < 100)
        return [message.event for message in messages(store)].count("retrain_advised")

    costs = [1, 1e6, 2, 2e6, 3e6, 3]
    assert [announced(cost, hour) for hour, cost in enumerate(costs)] == [1, 0, 0, 0, 0, 1]


@pytest.mark.slow
def test_rare_labels_all_count_in_a_period_too_long_to_read_whole(store, monkeypatch):
    live = LIVE.with_columns(label=pl.when(pl.int_range(pl.len()) % 6 == 0).then("label"))
    whole = Monitor(REFERENCE).remedies(live)
    monkeypatch.setattr("firetower.store.queries.history._BLOCKS_AT_ONCE", (1, 1))
    monkeypatch.setattr("firetower.remedies.sample.most_drawn", lambda _: 900)
    model = Handle(store, REFERENCE)
    model.log(live)
    found = asked(model.work())
    assert_same_report(Remedies.model_validate(found.to_dict()), Monitor(REFERENCE).remedies(live))
    assert (found.labelled_rows, found.warnings) == (600, whole.warnings)
    assert found.best.gain.value == pytest.approx(whole.best.gain.value)
    assert found.retrain.forgone.value == pytest.approx(whole.retrain.forgone.value, rel=0.1)


@pytest.mark.slow
def test_decay_without_an_incident_is_advised_after_any_maintenance(store):
    store.channels.declare({"webhook": Declaration("webhook", BOTH)}, now=NOW)
    tolerant = dict.fromkeys(["concept_drift", "performance", "calibration"], 2)
    model = Handle(store, predictions("regression", 2000), tolerances=tolerant)
    store.maintenance.create(NewWindow.parse({"model": "m", "duration": "2h"}), by="me", now=NOW)
    ageing = pl.col("label") + pl.int_range(pl.len()) / 16_000
    model.log(timed(predictions("regression", 4000, 1).with_columns(ageing)))
    model.work()
    assert store.incidents.page("m")[0] == []
    assert sweep(store)[0].retrain.advised
    assert messages(store) == []
    sweep(store, NOW + 3 * HOUR)
    sweep(store, NOW + 4 * HOUR)
    assert [message.event for message in messages(store)] == ["retrain_advised"]
    Handle(store, predictions("regression", 500), version="2")
    store.registry.promote("m", "2", now=NOW)
    assert store.adviser.retraining() == {}


@pytest.mark.slow
def test_advice_that_a_receiver_fails_on_holds_up_no_alert(store, drifted):
    messages(store)
    sweep(store)
    for at in (NOW + HOUR, NOW + 2 * HOUR):
        store.outbox.retry(store.outbox.claim(now=at, until=at + MINUTE), "HTTP 500", now=at)
    ended = drift_of(store).model_copy(update={"resolved_at": from_micros(NOW)})
    with store.database.write() as connection:
        record_incidents(connection, find_version(connection, "m", "1").id, [ended], now=NOW)
    store.outbox.make_way()
    first, *later = messages(store)
    assert first.event == "resolved"
    assert later[-1].event == "retrain_advised"
    assert ended.id not in {message.fields["incident"]["id"] for message in later}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "options", "lack"),
    [
        (LIVE[:150], {}, "Needs 200 labelled rows, and has 150."),
        (LIVE[:900].with_columns(label=0), {}, "labels of a second class"),
        (LIVE[:900], {"default_label": 0, "label_delay": "30d"}, "younger than label_delay"),
        (LIVE[:900], {"retention": timedelta(days=1)}, "900 rows of the period are past their"),
    ],
)
def test_the_result_says_what_it_lacks(store, table, options, lack):
    model = Handle(store, REFERENCE, **{k: v for k, v in options.items() if k != "retention"})
    model.log(table)
    if "retention" in options:
        store.registry.set_retention("m", options["retention"])
    found = asked(model.work())
    assert lack in found.lacks[0]
    assert lack in found.summary
    assert not found.retrain.advised


@pytest.mark.slow
def test_an_earlier_version_and_an_open_fault_are_among_the_options(store):
    table = timed(predictions("binary", 2000, 1))
    old = Handle(store, REFERENCE)
    old.log(table)
    new = Handle(store, REFERENCE, version="2")
    broken = pl.when((pl.int_range(pl.len()) < 1000) | (pl.int_range(pl.len()) % 4 > 0))
    noise = np.random.default_rng(0).random(len(table))
    new.log(table.drop("label").with_columns(broken.then("city"), score=noise))
    found = asked(new.work())
    assert found.option("roll_back").version == "1"
    assert found.option("roll_back").gain.low > 0
    assert found.option("mend_feed").features == ["city"]


@pytest.mark.slow
@pytest.mark.parametrize("dated", [True, False])
def test_training_rows_do_not_depend_on_the_sample_or_the_chunks(store, monkeypatch, dated):
    monkeypatch.setattr("firetower.store.queries.history._BLOCKS_AT_ONCE", (1, 1))
    monkeypatch.setattr("firetower.remedies.sample.most_drawn", lambda _: 1500)
    codes = pl.col("city").rank("dense").cast(pl.String)
    reference, live = (own.with_columns(zone=codes) for own in (REFERENCE, LIVE))
    live = live.with_columns(zone=pl.when(id="p3500").then(pl.lit("new")).otherwise("zone"))
    live = live if dated else live.drop("timestamp")
    model = Handle(store, reference, categorical=["zone"])
    model.log(live)
    found = asked(model.work())
    local = Monitor(reference, categorical=["zone"]).remedies(live)
    assert found.labelled_rows == len(live)
    for option in (each for each in found.options if each.training):
        assert_frame_equal(training_rows(store, found, option.name), local.training_rows(option))
