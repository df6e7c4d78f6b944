"""Erasing rows of a reference takes their values, and leaves what was learnt of other rows."""

import json
import sqlite3
import struct
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sqlalchemy import select

from firetower import Monitor
from firetower.checks.rebinning import carry_histogram
from firetower.integrations.kserve.events import Event
from firetower.stats.binning.histograms import CategoryHistogram, NumericHistogram
from firetower.store.db.tables.alerts import notifications
from firetower.store.db.tables.registry import models
from firetower.store.retention.kserve_erasure import drop_events
from firetower.tables.values.microseconds import from_micros
from tests.support.stores import DAY, NOW, START, Handle, open_store, stored_bytes, traffic

OPTIONS = {"groups": ["region"]}
TODAY = START + 8 * DAY
MARKS = [b"the-id", b"Atlantis", b"ancient", struct.pack("<d", 123456.789)]
MARKED = traffic(1, seed=9).with_columns(
    id=pl.lit("the-id"), income=123456.789, region=pl.lit("Atlantis")
)


@pytest.fixture
def store(tmp_path):
    with open_store(f"sqlite:///{tmp_path}/firetower.db") as opened:
        yield opened


def erase(model, *ids):
    return model.store.erasures.erase(model.name, ids, now=TODAY)


def marks_in(store):
    stored = stored_bytes(store)
    return [mark for mark in MARKS if mark in stored]


def over_eight_days(rows):
    times = START + np.arange(len(rows)) * 8 * DAY // len(rows)
    return rows.with_columns(timestamp=pl.Series(times).cast(pl.Datetime("us", "UTC")))


def harmed(rows):
    """Incomes have risen, ages go missing, and the north's outcomes and scores have changed."""
    north = pl.col("region") == "north"
    return rows.with_columns(
        pl.col("income") + 1,
        age=pl.when(pl.int_range(pl.len()) % 3 > 0).then("age"),
        label=pl.when(north).then(1).otherwise("label"),
        score=pl.when(north).then(pl.col("score") / 3).otherwise("score"),
    )


def open_incidents(model):
    found = model.work(TODAY).store.incidents.page("m", limit=100)[0]
    return {incident.id: incident.kind for incident in found if incident.resolved_at is None}


def messages(store):
    with store.database.read() as connection:
        return connection.execute(select(*notifications.c["id", "event"])).all()


@pytest.mark.slow
def test_history_evidence_and_incidents_outlive_the_erasure_of_reference_rows(database_url):
    others = traffic(1500, seed=0, prefix="r")
    rows = over_eight_days(harmed(traffic(3000, seed=1)))
    with open_store(database_url) as store:
        model = Handle(store, pl.concat([MARKED, others]).drop("timestamp"), **OPTIONS)
        model.log(rows.head(2500), now=TODAY)
        store.registry.set_retention("m", timedelta(days=3))
        before, told = open_incidents(model), messages(store)
        assert {"data_drift", "data_quality", "concept_drift", "fairness"} <= set(before.values())
        assert len(marks_in(store)) == 3

        assert erase(model, "the-id").reference_rows == 1
        assert marks_in(store) == []
        assert erase(model, *others["id"].head(5)).reference_rows == 5
        assert open_incidents(model) == before
        model.log(rows.tail(500), now=TODAY)
        assert open_incidents(model) == before
        assert messages(store) == told
        assert "failed" not in {own.state for own in model.status().detectors.values()}
        report = model.report(TODAY)

    left = others.slice(5).drop("timestamp")
    wanted = Monitor(left, **OPTIONS).report(rows, now=from_micros(TODAY))
    assert report.warnings == []
    for found, exact in [
        *((report.drift[name], wanted.drift[name]) for name in ("income", "age", "region")),
        (report.score_drift, wanted.score_drift),
    ]:
        assert found.psi.value == pytest.approx(exact.psi.value, abs=0.005)
        assert found.missing_share.value == pytest.approx(exact.missing_share.value)
    distance = stats.ks_2samp(left["income"].drop_nans(), rows["income"].drop_nans()).statistic
    assert report.drift["income"].ks.value == pytest.approx(distance, abs=0.005)
    for figure in (
        lambda own: own.concept_drift.observed_minus_expected,
        lambda own: own.estimated_performance.accuracy,
    ):
        assert figure(report).value == pytest.approx(figure(wanted).value, abs=0.01)
    assert report.concept_drift.segments[0].rows == wanted.concept_drift.segments[0].rows


@pytest.mark.slow
def test_dropped_days_stay_in_reports_when_an_erasure_would_move_the_origin(store):
    def amounts(rows, seed, prefix):
        rng = np.random.default_rng(seed)
        values = np.linspace(1000, 1008, rows)
        own = traffic(rows, seed, prefix).drop("score")
        return own.with_columns(prediction=values, label=values + rng.normal(size=rows))

    # Outputs are measured from a multiple of 16 near the median, which passes 1,000 here.
    reference = amounts(301, 0, "r").with_columns(pl.col("prediction", "label") - 3.99)
    rows = over_eight_days(amounts(400, 1, "p"))
    model = Handle(store, reference.drop("timestamp"), task="regression", **OPTIONS)
    model.log(rows, now=TODAY)
    store.registry.set_retention("m", timedelta(days=3))
    model.work(TODAY)
    for id in ("r300", "r299", "r298"):
        erase(model, id)
    report = model.work(TODAY).report(TODAY)
    assert report.warnings == []
    errors = (rows["prediction"] - rows["label"]).to_numpy()
    assert report.performance.rmse.value == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert report.performance.r2.value == pytest.approx(
        1 - np.mean(errors**2) / rows["label"].var(ddof=0)
    )


@pytest.mark.slow
def test_findings_still_clear_after_their_groups_and_pairs_have_changed_places(store):
    rng = np.random.default_rng(0)

    def table(rows, seed):
        own = traffic(rows, seed, prefix=f"{seed}-").drop("timestamp", "income", "age", "label")
        a, b, c = rng.normal(size=(3, rows))
        return own.with_columns(a=a, b=b, c=c, d=c)

    def subjects():
        found = model.work(TODAY).store.incidents.page("m", open_only=True)[0]
        return {own["subject"] for incident in found for own in incident.evidence["findings"]}

    # Only these rows make the west the largest group, and relate a to b.
    doomed = table(1200, 1).with_columns(b="a", region=pl.lit("west"))
    rest = table(1000, 0).filter((pl.col("region") != "west") | (pl.col("a") > 0))
    model = Handle(store, pl.concat([doomed, rest]), features=list("abcd"), **OPTIONS)
    broken = table(2000, 2).with_columns(
        b="a",
        d=rng.normal(size=2000),
        score=pl.when(region="north").then(pl.col("score") / 3).otherwise("score"),
    )
    model.log(broken, now=TODAY)
    assert {"c and d", "region"} <= subjects()
    before = open_incidents(model)
    erase(model, *doomed["id"])
    model.log(broken.head(300).with_columns(id="again " + pl.col("id")), now=TODAY)
    assert open_incidents(model) == before
    model.log(table(8000, 3), now=TODAY)
    assert not {"c and d", "region"} & subjects()


@pytest.mark.parametrize("seed", range(4))
def test_a_histogram_keeps_its_mass_its_mean_and_its_shape_through_many_erasures(seed):
    rng = np.random.default_rng(seed)
    reference, live = rng.lognormal(size=2000), rng.lognormal(0.5, size=5000)
    live[:500], live[500:600] = -999, np.inf
    weights = rng.random(5000) + 0.5

    def laid_out(values):
        return NumericHistogram(pl.Series(values), np.ones(len(values)))

    bins = laid_out(reference)
    cells = bins.to_summary(bins.count(pl.Series(live), weights))
    for _ in range(30):
        reference = np.delete(reference, rng.choice([0, reference.argmax(), reference.argmin()]))
        cells = carry_histogram(cells, bins, bins := laid_out(reference), pl.Series(reference))
    carried, exact = bins.from_summary(cells), bins.count(pl.Series(live), weights)
    np.testing.assert_allclose(carried[:, :3].sum(axis=0), exact[:, :3].sum(axis=0))
    # Beyond the reference's range, distances go only by the mass and its mean.
    assert np.abs((carried - exact)[:, 1].cumsum()[bins.in_range]).max() / weights.sum() < 0.005
    below = bins.origins
    finite = np.isfinite(live)
    assert below @ carried[bins.valid, 1] + carried[bins.valid, 3].sum() == pytest.approx(
        live[finite] @ weights[finite]
    )


def test_a_category_that_leaves_the_reference_counts_as_unseen():
    live, ones = pl.Series(["a", "b", "b", "c", "new", None]), np.ones(6)
    old, new = (CategoryHistogram(pl.Series(list(own)), ones[: len(own)]) for own in ("abc", "ac"))
    cells = old.to_summary(old.count(live, ones))
    carried = carry_histogram(cells, old, new, pl.Series(["a", "c"]))
    np.testing.assert_array_equal(new.from_summary(carried), new.count(live, ones))


def test_rare_categories_that_share_cells_keep_their_rows():
    reference = pl.Series([f"c{number:03}" for number in range(400)])
    live = pl.Series(["c005"] * 90 + ["new"] * 10)
    old, new = (
        CategoryHistogram(own, np.ones(len(own))) for own in (reference, reference.head(399))
    )
    cells = old.to_summary(old.count(live, np.ones(100)))
    carried = carry_histogram(cells, old, new, reference.head(399))
    np.testing.assert_allclose(new.from_summary(carried), new.count(live, np.ones(100)))


@pytest.mark.slow
def test_a_reference_that_is_registered_after_the_erasure_loses_the_row(store):
    marked = MARKED.with_columns(age=pl.lit("ancient"))
    reference = pl.concat([traffic(300, seed=0, prefix="r"), marked], how="vertical_relaxed")
    first = Handle(store, reference, **OPTIONS)
    assert marks_in(store) == MARKS
    erase(first, "the-id")
    assert marks_in(store) == []
    for version in "12":  # a deploy script may run again
        assert Handle(store, reference, version=version, **OPTIONS).info.reference_rows == 300
    assert marks_in(first.work().store) == []


def test_a_reference_with_several_rows_for_an_id_loses_them_all(store):
    model = Handle(store, pl.concat([MARKED, traffic(300, seed=0, prefix="r"), MARKED]))
    assert erase(model, "the-id", "7").reference_rows == 2
    assert marks_in(store) == []
    assert erase(model, "r7").reference_rows == 1


@pytest.mark.slow
def test_the_name_of_a_small_group_leaves_the_days_that_retention_has_dropped(store):
    rows = over_eight_days(pl.concat([MARKED, traffic(300, seed=1)]))
    model = Handle(store, traffic(300, seed=0, prefix="r"), groups=["region", "age"])
    model.log(rows.with_columns(pl.col("region").replace("west", "east")), now=TODAY)
    store.registry.set_retention("m", timedelta(days=3))
    before = model.work(TODAY).report(TODAY).fairness["region"].groups
    assert marks_in(store) == [b"Atlantis"]
    erase(model, "the-id")
    assert marks_in(model.work(TODAY).store) == []
    after = model.report(TODAY).fairness["region"].groups
    assert {name: group.rows for name, group in after.items()} == {
        name.replace("Atlantis", "(other)"): group.rows for name, group in before.items()
    }


def test_an_incident_forgets_a_rare_category_of_a_row_that_retention_has_dropped(store):
    rows = over_eight_days(traffic(400, seed=1))
    model = Handle(store, traffic(300, seed=0, prefix="r"))
    model.log(rows.with_columns(region="Atlantis' " + pl.col("id")), now=TODAY)
    store.registry.set_retention("m", timedelta(days=1))
    assert marks_in(model.work(TODAY + 2 * DAY).store) == [b"Atlantis"]
    erase(model, "p0")
    assert marks_in(model.work(TODAY + 2 * DAY).store) == []


def test_more_kserve_events_are_erased_than_a_statement_has_parameters(store):
    Handle(store, traffic(300, seed=0, prefix="r"))
    ids = [f"call-{number}" for number in range(2500)]
    store.kserve.receive("m", None, [Event(id, False, NOW, b"{}", True) for id in ids], now=NOW)
    with store.database.write() as connection:
        connection.connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 2400)
        drop_events(connection, connection.scalar(select(models.c.id)), ids[1:])
    status = store.kserve.status("m")
    assert (status.waiting, status.requests_without_response) == (1, 2499)


def test_kserve_events_that_hold_an_erased_row_stop_waiting(store):
    model = Handle(store, traffic(300, seed=0, prefix="r"))
    row, other = {"region": "Atlantis", "age": 7}, {"region": "west", "age": 7}
    bodies = {
        "call": {"instances": [other, row]},
        "named": {"id": "own", "instances": [row, other]},
        "column": {"instances": [row | {"id": "the-id"}, other | {"id": "x"}]},
        "innocent": {"instances": [other, other]},
    }
    events = [Event(id, False, NOW, json.dumps(body).encode(), True) for id, body in bodies.items()]
    store.kserve.receive("m", None, events, now=NOW)
    erase(model, "call-1", "own-0", "the-id", "7", "innocent-2")
    status = store.kserve.status("m")
    assert (status.waiting, status.requests_without_response, marks_in(store)) == (1, 3, [])
