"""Retention, erasure and a rebuild, as a user runs them."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest

from firetower import Client
from firetower.contract.errors import InvalidInputError, NotFoundError
from tests.support import loans
from tests.support.server_fixtures import embedded_service
from tests.support.service import bearer


@pytest.fixture
def client(shared_service):
    with Client(shared_service.url, shared_service.token) as connected:
        yield connected


def test_retention_drops_old_rows_and_keeps_their_figures(firetower, client, model_name):
    model = client.register(model_name, loans.reference(), loans.forest(), **loans.OPTIONS)
    recent = loans.loans(50, seed=1, first=300).with_columns(timestamp=datetime.now(UTC))
    model.log(loans.loans(300))
    model.log(recent)
    model.wait()
    before = model.report()
    assert "for good" in firetower(f"retention {model_name}").out
    assert "180d" in firetower(f"retention {model_name} 6m", code=1).err

    assert "for 30 days" in firetower(f"retention {model_name} 30d --yes").out
    assert model.wait().retention == timedelta(days=30)
    with pytest.raises(NotFoundError, match="retention"):
        model.explain("loan-5")
    assert model.explain("loan-305").id == "loan-305"
    assert model.report().performance.accuracy.value == pytest.approx(
        before.performance.accuracy.value
    )
    assert "kept by the UTC day" in firetower(f"report {model_name} --start 2023-11-15T01:00").err
    assert "for good" in firetower(f"retention {model_name} off").out


def test_an_erased_row_is_in_no_export_lookup_page_or_stored_report(
    firetower, client, shared_service, model_name
):
    model = client.register(model_name, loans.reference(), loans.forest(), **loans.OPTIONS)
    marked = loans.loans(1, first=300).with_columns(
        region=pl.lit("Atlantis"), sex=pl.lit("Atlantis")
    )
    model.log(pl.concat([loans.loans(300), marked]))
    model.wait()
    firetower(f"evidently {model_name} before.html")
    assert "Atlantis" in Path("before.html").read_text()
    [job] = [
        job for job in shared_service.get(model_name, "/jobs")["jobs"] if job["kind"] == "evidently"
    ]

    def everything():
        firetower(f"export {model_name} rows.parquet")
        exported = pl.read_parquet("rows.parquet").write_csv()
        Path("rows.parquet").unlink()
        routes = (
            "/report",
            "/report.html",
            "/incidents",
            "/explanations/loan-300",
            f"/evidently/{job['id']}",
        )
        replies = [shared_service.call("GET", model_name, route).text for route in routes]
        return [exported, *replies, str(shared_service.samples(model_name))]

    assert ["Atlantis" in text for text in everything()] == [
        True,
        True,
        True,
        False,
        True,
        True,
        False,  # /metrics names no group of one row
    ]
    assert "1 prediction(s), 1 label(s)" in firetower(f"erase {model_name} loan-300 --yes").out
    assert not [text for text in everything() if "Atlantis" in text]
    assert model.wait().predictions == 300


def test_ids_are_taken_singly_in_lists_and_from_files(firetower, client, model_name):
    rows = loans.loans(700).with_columns(shop=pl.lit("007"), id=pl.int_range(700))
    model = client.register(model_name, loans.reference(), id=["shop", "id"], **loans.OPTIONS)
    model.log(rows)
    assert model.erase("007|0").predictions == 1
    assert model.erase([("007", 1), ("7", 2)]).predictions == 1
    assert model.erase([]).predictions == 0
    rows.head(600).select("id", "shop").write_csv("gone.csv", separator=";")
    erased = firetower(f"erase {model_name} --file gone.csv --yes --json").json()
    assert erased == {"predictions": 598, "labels": 598, "reference_rows": 0}
    with pytest.raises(InvalidInputError, match="lacks the id column"):
        model.erase(rows.select("income"))


def test_only_an_admin_drops_rows(client, shared_service, model_name):
    client.register(model_name, loans.reference())
    token = shared_service.create_token(model_name, "ingest", "read")
    http, path = shared_service.http, f"/api/v1/models/{model_name}"
    replies = [
        http.post(f"{path}/erasures", json={"ids": ["a"]}, headers=bearer(token)),
        http.put(f"{path}/retention", json={"retention": "9d"}, headers=bearer(token)),
    ]
    assert [reply.status_code for reply in replies] == [403, 403]


def test_a_rebuild_beside_a_running_service(firetower, tmp_path, monkeypatch):
    with embedded_service(tmp_path / "home") as api, Client(api.url, api.token) as client:
        model = client.register("loans", loans.reference(), **loans.OPTIONS)
        model.log(loans.loans(300))
        before = model.wait(), model.report().performance
        monkeypatch.setenv("FIRETOWER_HOME", str(tmp_path / "home"))
        assert "loans: workers will go through 300 predictions" in firetower("rebuild").out
        assert (model.wait(), model.report().performance) == before
        assert [entry.actor_kind for entry in model.audit_log(action="rebuild")] == ["command"]
