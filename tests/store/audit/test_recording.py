"""Each change's entry, on both kinds of database."""

from datetime import timedelta
from urllib.parse import urlencode

import polars as pl
import pytest

from firetower.contract.alerts.maintenance import NewWindow
from firetower.contract.errors import ConflictError, InvalidInputError
from firetower.contract.results.search import Search
from firetower.store.audit import recording
from firetower.store.audit.actors import acting_as
from tests.support import loans
from tests.support.settings_files import EVERY_SETTING
from tests.support.stores import NOW, Handle, stored_bytes, traffic

REFERENCE = traffic(200, 0).drop("id", "timestamp")


def told(store, **filters):
    entries = store.audit_log.of_service(**filters).entries
    return [(entry.action, entry.before, entry.after) for entry in reversed(entries)]


def note(store, text, model="m"):
    window = NewWindow.parse({"model": model, "duration": "1h", "note": text})
    return store.maintenance.create(window, by="someone", now=NOW)


def notes(store):
    return [after["note"] for _, _, after in told(store, action="open_maintenance")]


def test_an_edit_keeps_each_changed_value_and_a_repeat_or_refusal_nothing(store):
    Handle(store, REFERENCE, groups={"age": [40], "region": {}})
    with acting_as("ana", "person"):
        for _ in range(2):
            store.registry.edit("m", None, EVERY_SETTING)
            store.registry.set_retention("m", timedelta(days=90))
            store.registry.promote("m", "1", now=NOW)
        with pytest.raises(InvalidInputError):
            store.registry.edit("m", None, {"muted": ["absent"]})
    (_, before, after), retention = told(store, actor="ana")
    assert before.keys() == after.keys() == EVERY_SETTING.keys()
    assert (before["muted"], after["muted"]) == ([], ["income"])
    assert retention == ("set_retention", {"retention": None}, {"retention": "90d"})
    assert [action for action, *_ in told(store, actor="firetower")] == ["register"]


def test_a_change_whose_entry_cannot_be_written_does_not_happen(store, monkeypatch):
    def refuse(*_):
        raise ConflictError("no entry")

    Handle(store, REFERENCE)
    Handle(store, REFERENCE, version="2")
    before = store.registry.models(), store.registry.info("m", None)
    monkeypatch.setattr(recording, "without_erased_ids", refuse)
    for change in (
        lambda: store.registry.edit("m", None, {"threshold": 0.3}),
        lambda: store.registry.promote("m", "2", now=NOW),
        lambda: store.registry.delete("m", None),
        lambda: store.tokens.create("new", ["read"], None, now=NOW),
        lambda: note(store, "release"),
    ):
        with pytest.raises(ConflictError, match="no entry"):
            change()
    assert (store.registry.models(), store.registry.info("m", None)) == before
    assert not store.tokens.list()
    assert not store.maintenance.windows(now=NOW)


def test_no_entry_keeps_an_erased_id_whether_written_before_or_after(store):
    model = Handle(store, loans.reference(200).drop("score"), loans.forest(), **loans.OPTIONS)
    model.log(loans.loans(20).drop("score"))
    erased = ["loan-17", "0b9c1f2e-7d41-4c55-9a1b-3f6e2d8c7a90", "ana@example.org", "4711"]
    text = "Complaints: " + ", ".join(erased) + ". Not loan-1 or 47110."

    def mention():
        note(store, text)
        note(store, text, model=None)
        conditions = [{"feature": "region", "not_in": ["loan-17", 4711]}, "debt < 4711"]
        store.predictions.export("m", None, Search.parse({"conditions": conditions}))

    mention()
    store.erasures.erase("m", erased, now=NOW)
    assert b"loan-17" not in stored_bytes(store)
    mention()
    cleaned = "Complaints: " + ", ".join(["(erased)"] * 4) + ". Not loan-1 or 47110."
    assert notes(store) == [cleaned] * 4
    filters = [after["conditions"] for *_, after in told(store, action="export")]
    assert [region["not_in"] for region, _ in filters] == [["(erased)", "(erased)"]] * 2
    assert all("4711" in str(bound) for _, bound in filters)
    store.erasures.erase("m", erased, now=NOW)
    counts = {"ids": 4, "predictions": 1, "labels": 1, "reference_rows": 0}
    assert told(store, action="erase") == [("erase", {}, counts)]


def test_a_numeric_id_leaves_a_rules_filter_and_an_equal_count_stays(store):
    Handle(store, REFERENCE.with_columns(branch=pl.col("age") % 3 + 500), segments=["branch"])
    rule = {"name": "7 and 500", "metric": "performance.recall", "below": 0.5, "window": 500}
    store.registry.edit("m", None, {"rules": [rule | {"where": {"branch": 500}}]})
    store.erasures.erase("m", ["500"], now=NOW)
    [(_, _, after)] = told(store, action="edit_settings")
    [kept] = after["rules"]
    assert (kept["where"], kept["window"]) == ({"branch": "(erased)"}, 500)
    assert kept["name"] == "7 and (erased)"


ODD_IDS = ["Ana Maria 7", "#4/2(b)", "a.b+c@example.org", "o'neil;--", "客户12", "K-9", "2.5", "86"]


@pytest.mark.slow
def test_odd_ids_leave_the_whole_database_also_from_links_and_later_notes(store):
    model = Handle(store, loans.reference(200), **loans.OPTIONS)
    rows = loans.loans(300).with_columns(debt=pl.lit(None, pl.Float64))
    model.log(rows.with_columns(id=pl.Series([*ODD_IDS, *rows["id"][len(ODD_IDS) :]])))
    model.work()
    [incident, *_], _ = store.incidents.page("m")
    form = "{0} asked ({0}), see predictions?{1}&version=1. 关于{0}的投诉"

    def mention():
        for id in ODD_IDS:
            text = form.format(id, urlencode({"id": id}))
            note(store, text)
            store.incidents.acknowledge("m", incident.id, now=NOW, note=text)

    mention()
    store.erasures.erase("m", ODD_IDS, now=NOW)
    mention()
    kept = [
        *notes(store),
        *(after["note"] for *_, after in told(store, action="acknowledge")),
        *(window.note for window in store.maintenance.windows(now=NOW)),
        *(event.note for event in store.incidents.get("m", incident.id).history if event.note),
    ]
    assert set(kept) == {form.format("(erased)", "id=(erased)")}
    stored = stored_bytes(store)
    assert not [id for id in ODD_IDS[:5] if id.encode() in stored]


@pytest.mark.parametrize("removal", ["erase", "delete"])
def test_row_numbers_as_ids_leave_settings_and_figures_whole(store, removal):
    ids = [str(number) for number in range(100)]
    metric = "CASE WHEN age BETWEEN 20 AND 30 AND decision = 1 THEN age - 18 ELSE 0 END"
    options = {"groups": {"age": [30, 50]}, "classes": [0, 1], "metrics": {"own": {"mean": metric}}}
    Handle(store, REFERENCE, **options).log(traffic(100, 1).with_columns(id=pl.Series(ids)))
    note(store, text := "From 10:30 on 2024-05-17, 15% score under 0.5")
    before = told(store)
    note(store, "Rows 17,18 and 5.")
    if removal == "erase":
        store.erasures.erase("m", ids, now=NOW)
    else:
        store.registry.delete("m", None)
    assert told(store)[:2] == before
    assert notes(store) == [text, "Rows (erased),(erased) and (erased)."]


def test_a_pasted_secret_is_not_kept(store):
    secret = store.tokens.create("ci", ["read"], None, now=NOW).secret
    note(store, f"Use {secret} meanwhile", model=None)
    assert notes(store) == ["Use (secret) meanwhile"]
    assert secret.encode() not in stored_bytes(store)


def test_entries_outlive_their_model_without_its_ids_and_are_not_its_namesakes(store):
    Handle(store, REFERENCE).log(traffic(20, 1))
    store.tokens.create("own", ["read"], "m", now=NOW)
    note(store, "About p7 and p70")
    store.registry.delete("m", None)
    Handle(store, REFERENCE)
    actions = "register create_token open_maintenance revoke_token delete_model register"
    assert " ".join(action for action, *_ in told(store, model="m")) == actions
    assert notes(store) == ["About (erased) and p70"]
    assert [e.action for e in store.audit_log.of_model("m", tokens=True).entries] == ["register"]


def test_pages_have_every_entry_once_while_more_arrive(store):
    for number in range(7):
        store.tokens.create(f"t{number}", ["read"], None, now=NOW)
    seen, page = [], store.audit_log.of_service(limit=3)
    while page.next:
        seen += page.entries
        store.tokens.create(f"later{len(seen)}", ["read"], None, now=NOW)
        page = store.audit_log.of_service(limit=3, cursor=page.next)
    assert [entry.subject for entry in seen + page.entries] == [f"t{6 - n}" for n in range(7)]
    for wrong in ({"cursor": "x"}, {"cursor": "9" * 30}, {"action": "edit"}, {"actor": "a\0"}):
        with pytest.raises(InvalidInputError):
            store.audit_log.of_service(**wrong)
