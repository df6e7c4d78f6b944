"""The audit log as callers see it, and that no route changes anything behind its back."""

import re
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from typing import get_args

import polars as pl
import pytest
from fastapi.routing import iter_route_contexts

import firetower
from firetower.contract.audit import Action
from firetower.contract.errors import ForbiddenError
from firetower_service.app import create_app
from firetower_service.cli import main
from firetower_workers.settings import Settings
from tests.support import loans
from tests.support.pages import visitor

# Routes by their endpoints' names. A page's form reaches the same function of the store.
AUDITED = {
    "register": "register",
    "promote": "promote",
    "shadow": "shadow",
    "retire": "retire",
    "edit_settings": "edit_settings",
    "apply_settings": "edit_settings",
    "adopt_baseline": "adopt_baseline",
    "set_retention": "set_retention",
    "erase": "erase",
    "delete": "delete_model",
    "acknowledge": "acknowledge",
    "acknowledge_incident": "acknowledge",
    "create_window": "open_maintenance",
    "end_window": "end_maintenance",
    "create_token": "create_token",
    "revoke_token": "revoke_token",
    "submit_baseline": "adopt_baseline",
    "submit_window": "open_maintenance",
    "submit_end": "end_maintenance",
    "submit_promotion": "promote",
    "submit_token": "create_token",
    "submit_revocation": "revoke_token",
    **dict.fromkeys(("submit_settings", "submit_rule", "mute", "unmute"), "edit_settings"),
    "follow": "follow",
    "unfollow": "unfollow",
    "open_pull": "restart_pull",
    "forget_pull": "forget_pull",
    "export_predictions": "export",
    "export_labels": "export",
    "export": "export",
    "export_training_rows": "export",
    "training_rows_file": "export",
}
EXEMPT = {
    "logs rows": {"log_predictions", "log_labels", "log_kserve_event"},
    "moves a pull on": {"find_marks", "take_step", "report_on_pull"},
    "computes an answer": {"what_if", "flip", "try_edit", "dry_run_settings"},
    "starts a job that only reads": {
        *("start_xray", "start_xray_job", "start_remedies", "start_remedies_job", "start_replay"),
        *("start_evidently_report", "start_incident_report", "ask_about_range"),
        *("ask_about_incident", "retry_report"),
    },
    "changes nothing that is kept": {"sign_in", "sign_out", "send_test_message"},
}
# The tests of MLflow, of backups and of rebuilding hold these.
ELSEWHERE = {"follow", "unfollow", "backup", "restore", "rebuild"}


def test_every_route_that_changes_or_exports_is_audited_or_exempt():
    routes = iter_route_contexts(create_app(SimpleNamespace(settings=Settings())).routes)
    changing = {
        route.endpoint.__name__
        for route in routes
        if route.methods - {"GET", "HEAD"} or route.path_format.endswith(".parquet")
    }
    listed = set(AUDITED).union(*EXEMPT.values())
    assert not changing - listed, "Record it in the store and list it in AUDITED, or in EXEMPT."
    assert not listed - changing
    assert set(AUDITED.values()) <= set(get_args(Action))


@pytest.fixture(scope="module")
def client(shared_service, tmp_path_factory):
    """Of a service where the token `ops` has done everything once."""
    secret = shared_service.create_token("ops", "admin")
    with firetower.Client(shared_service.url, secret) as client:
        model, second = (
            client.register("loans", loans.reference(), version=version, **loans.OPTIONS)
            for version in "12"
        )
        client.register("other", loans.reference(100), **loans.OPTIONS).delete()
        model.log(loans.loans(600).with_columns(debt=pl.lit(None, pl.Float64)))
        model.wait()
        with visitor(shared_service.url, secret) as http:
            http.post(f"/models/loans/incidents/{model.incidents()[0].id}/acknowledge")
        model.acknowledge(model.incidents()[0].id, note="Seen in loan-3")
        model.mute("income")
        client.end_maintenance(client.start_maintenance("loans", duration="1h", note="<b>x</b>").id)
        model.export(tmp_path_factory.mktemp("export") / "rows.parquet", start="2023-01-01")
        model.pull(tmp_path_factory.mktemp("empty"), from_start=True)
        model.forget_pull(model.pulls()[0])
        model.erase(["loan-3"])
        model.adopt_baseline()
        second.shadow()
        second.promote()
        model.promote()
        second.shadow()
        second.retire()
        second.delete()
        shared_service.http.put(
            "/api/v1/settings",
            headers={"Authorization": f"Bearer {secret}"},
            json={"models": {"loans": {"groups": ["sex"], "retention": "9000d"}}},
        ).raise_for_status()
        client.create_token("gone", ["read"], model="loans")
        client.revoke_token("gone")
        yield client


def test_every_action_names_its_actor_and_both_sides(client):
    entries = client.audit_log(actor="ops")
    assert {entry.action for entry in entries} == set(get_args(Action)) - ELSEWHERE
    assert not client.audit_log(actor="firetower", model="loans")
    assert all(datetime.now(UTC) - entry.at < timedelta(hours=1) for entry in entries)

    def sides(action):
        return [(e.before, e.after) for e in client.model("loans").audit_log(action=action)][::-1]

    muted, unmuted = {"muted": ["income"]}, {"muted": []}
    assert sides("edit_settings") == [(unmuted, muted), (muted, unmuted)]
    assert sides("promote")[0] == (
        {"default": "1", "state": "shadow"},
        {"default": "2", "state": "active", "gate": "skipped"},
    )
    assert sides("export") == [({}, {"table": "predictions", "start": "2023-01-01T00:00:00Z"})]
    notes = [(before["acknowledged"], after.get("note")) for before, after in sides("acknowledge")]
    assert notes == [(False, None), (True, "Seen in (erased)")]
    assert "loan-3" not in str(entries)


def test_the_client_reads_page_after_page(client, monkeypatch):
    whole = client.audit_log()
    monkeypatch.setattr("firetower.client.audit.MOST_ENTRIES_A_PAGE", 4)
    assert client.audit_log() == whole
    assert client.audit_log(limit=6) == whole[:6]
    assert client.audit_log(start=whole[3].at, end=whole[0].at) == whole[1:4]


def test_a_reader_sees_its_model_without_tokens(client, shared_service):
    secret = shared_service.create_token("reader", "read", model="loans")
    with firetower.Client(shared_service.url, secret) as reader:
        entries = reader.model("loans").audit_log()
        assert {entry.model for entry in entries} == {"loans"}
        assert not [entry for entry in entries if "token" in entry.action]
        for refused in (reader.audit_log, reader.model("other").audit_log):
            with pytest.raises(ForbiddenError):
                refused()
    assert client.model("loans").audit_log(action="revoke_token")[0].subject == "gone"


def test_the_command_shows_a_change(client, shared_service, monkeypatch, capsys):
    monkeypatch.setenv("FIRETOWER_TOKEN", shared_service.token)
    with pytest.raises(SystemExit, match="0"):
        main(["audit-log", "loans", "--action", "set_retention", "--url", shared_service.url])
    assert re.search(
        r"ops +set_retention +loans +retention: none -> 9000d", capsys.readouterr().out
    )


def test_the_pages_filter_and_keep_notes_as_text(client, shared_service, tab):
    page = tab.page
    page.goto(f"{shared_service.url}/audit-log")
    page.get_by_label("Token").fill(shared_service.token)
    page.keyboard.press("Enter")
    assert "other" in page.locator("[data-action=delete_model]").inner_text()
    page.goto(f"{shared_service.url}/models/loans/versions")
    page.get_by_role("link", name="Audit log").click()
    page.get_by_label("Action").select_option("open_maintenance")
    page.get_by_role("button", name="Show").click()
    page.wait_for_url("**action=open_maintenance**")
    assert "<b>x</b>" in page.locator(".audit li").inner_text()
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{shared_service.url}/models/loans/audit-log")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert not tab.errors
