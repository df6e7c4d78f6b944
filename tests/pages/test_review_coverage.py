"""What a review says of remedies, and of all that it could not cover."""

import html
import re
from datetime import timedelta

import polars as pl
import pytest
from sqlalchemy import delete

from firetower.contract.errors import InvalidInputError
from firetower.processing.remedies import stored_remedies
from firetower.store import reviews
from firetower.store.audit.recording import record_export
from firetower.store.db.tables.access import audit_log
from firetower.tables.values.microseconds import DAY, MINUTE, to_micros
from firetower_service.pages.review.document import review_file
from tests.support.changed import changed
from tests.support.monitored import predictions
from tests.support.stores import NOW, Handle

REFERENCE, FIRST = predictions("binary", 2000), NOW - 7 * DAY


def timed(table):
    number = pl.int_range(pl.len())
    time = (FIRST + number * MINUTE).cast(pl.Datetime("us", "UTC"))
    return table.with_columns(id=pl.format("p{}", number), timestamp=time)


def review(store, start=None, end=None):
    return reviews.review(store, "m", start, end, tokens=True, now=NOW)


def text(store, start=None, end=None):
    page = review_file(review(store, start, end), "ada")
    body = page[page.index("<h1>") : page.index("</main>")]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())


@pytest.mark.slow
def test_an_incident_has_its_remedies_and_counts_in_the_periods_it_touches(store, monkeypatch):
    model = Handle(store, REFERENCE)
    model.log(timed(pl.concat([predictions("binary", 600, 1), changed("binary", 3000, "Oslo")])))
    model.work()
    assert "Workers backtested no remedies" in text(store)
    store.adviser.tend(now=NOW)
    (asked,) = store.jobs.list("m", "1", "remedies")
    while claim := store.jobs.claim("host", now=NOW + MINUTE, automatic=True):
        job, lease = claim
        if job.id == asked.id:
            record = stored_remedies(store, job, now=NOW, progress=lambda *_: None)
            store.jobs.finish(lease, record.model_dump_json().encode(), now=NOW)
        else:
            store.jobs.fail(lease, "Not needed here.", now=NOW)
    store.adviser.tend(now=NOW)
    told = text(store)
    assert record.remedies.summary in told
    assert told.count("Remedy Gain") == 1
    assert f"tried on {record.remedies.test_rows:,} later ones" in told

    (incident,) = store.incidents.page("m", kind="concept_drift")[0]
    began = to_micros(incident.started_at)
    assert began + 1 < to_micros(incident.opened_at)
    assert incident not in review(store, end=began).incidents
    assert incident in review(store, end=began + 1).incidents
    assert incident in review(store, start=NOW).incidents

    every = review(store).incidents
    monkeypatch.setattr(reviews, "MOST_INCIDENTS", len(every))
    assert review(store).incidents == every
    monkeypatch.setattr(reviews, "MOST_INCIDENTS", len(every) - 1)
    with pytest.raises(InvalidInputError, match=f"at most {len(every) - 1} incidents"):
        review(store)
    assert not review(store, end=FIRST).incidents


@pytest.mark.slow
def test_it_says_what_is_missing(store):
    model = Handle(store, REFERENCE, label_delay="30d", muted=["city"])
    model.log(timed(predictions("binary", 300, 1)).drop("label"))
    assert "Workers had yet to process 300 rows" in text(store)
    model.work()
    Handle(store, REFERENCE, version="2")
    store.registry.delete("m", "2")
    told = text(store, end=NOW + DAY)
    for gap in (
        "The period is not over",
        "Version 2 was deleted",
        "300 of its 300 predictions (100%) have no label",
        "labels of the period are still due",
        "It has no X-ray",
        "No figures of fairness",
        "Muted today, and so without incidents: city",
    ):
        assert gap in told
    assert "older than the audit log" not in told
    with store.database.write() as connection:
        connection.execute(delete(audit_log).filter_by(action="register"))
    assert "older than the audit log" in text(store)


def test_expired_rows_stay_in_the_figures_and_a_moved_edge_is_told(store):
    model = Handle(store, REFERENCE)
    model.log(timed(predictions("binary", 300, 1)))
    store.registry.set_retention("m", timedelta(days=2))
    model.work()
    told = text(store, FIRST + 100 * MINUTE, NOW)
    assert "1 version served 300 predictions" in told
    assert "Past the model's retention, figures are kept by the UTC day" in told


def test_exports_are_counted_and_too_many_changes_are_refused(store, monkeypatch):
    Handle(store, REFERENCE)
    monkeypatch.setattr(reviews, "MOST_CHANGES", 1)
    for _ in range(3):
        record_export(store.database, "m", "1", "predictions")
    assert "It also has 3 exports" in text(store)
    store.registry.set_retention("m", timedelta(days=2))
    with pytest.raises(InvalidInputError, match="at most 1 changes"):
        review(store)


@pytest.mark.slow
def test_too_many_versions_are_refused_and_a_shorter_period_is_not(store, monkeypatch):
    monkeypatch.setattr(reviews, "MOST_VERSIONS", 1)
    rows = timed(predictions("binary", 100, 1))
    for version, own in (("1", rows[:50]), ("2", rows[50:])):
        model = Handle(store, REFERENCE, version=version)
        model.log(own)
        model.work()
    with pytest.raises(InvalidInputError, match="at most 1 versions with predictions"):
        review(store)
    assert "1 version served 50 predictions" in text(store, end=FIRST + 50 * MINUTE)


@pytest.mark.slow
def test_charts_mark_an_edit_among_the_rows_and_no_version_that_began_earlier(store):
    rows = timed(predictions("binary", 300, 1))
    first = Handle(store, REFERENCE)
    first.log(rows[:100])
    second = Handle(store, REFERENCE, version="2")
    second.log(rows[100:200])
    store.registry.edit("m", "2", {"threshold": 0.8}, now=NOW)
    second.log(rows[200:])
    for model in (first, second):
        model.work()
    found = review(store)
    events = {own.info.version: own.service.events for own in found.versions}
    assert events == {
        "1": [(FIRST + 100 * MINUTE, "Version 2 begins")],
        "2": [(FIRST + 199 * MINUTE, "Edit of threshold")],
    }
    assert "Edit of threshold" in review_file(found, "ada")
