"""Making a store match a file of settings, on both databases."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from firetower.contract.errors import InvalidInputError
from firetower.contract.settings.options import EDITABLE_OPTIONS, Options
from firetower.contract.settings_file.reading import SettingsFile
from firetower.contract.settings_file.writing import yaml_text
from firetower.store.models import settings_files
from tests.support.installation import stored_rows
from tests.support.settings_files import EVERY_SETTING
from tests.support.stores import NOW, Handle, traffic

REGISTERED = {"features": ["income", "age"], "groups": ["region", "age"]}


def register(store, name="m", version="1", **options):
    return Handle(store, traffic(300, 0), name=name, version=version, **REGISTERED | options)


def apply(store, text, **how):
    file = SettingsFile.parse(text if isinstance(text, str) else yaml_text({"models": text}))
    return store.settings_files.apply(file, now=NOW, **how)


def options(store, name="m", version=None):
    return store.registry.info(name, version).columns.options


@pytest.mark.slow
def test_any_settings_are_reached_once_and_survive_the_round_trip(store):
    assert EVERY_SETTING.keys() == EDITABLE_OPTIONS
    register(store)
    choose = random.Random(0)
    some = ({n: v for n, v in EVERY_SETTING.items() if choose.random() < 0.5} for _ in range(6))
    for wanted in (EVERY_SETTING, *some, {}):
        wanted = wanted | {"label_delay": "1d"} if "default_label" in wanted else wanted
        before = stored_rows(store)
        planned = apply(store, {"m": wanted}, dry_run=True).changes
        assert stored_rows(store) == before
        assert apply(store, {"m": wanted}).changes == planned != []
        assert options(store) == Options.parse(wanted | {"features": REGISTERED["features"]})

        after = stored_rows(store)
        assert apply(store, {"m": wanted}).changes == []
        assert apply(store, yaml_text(store.settings_files.describe())).changes == []
        assert stored_rows(store) == after


def test_one_problem_stops_every_change_and_each_is_placed(store):
    for name in "abcd":
        register(store, name)
    text = """models:
      a: {threshold: 0.2, retention: 30d, versions: {7: {}}}
      b:
        threshold: 0.2
        muted: [incom]
      c:
        features: [income]
      d: {threshold: 0.3}
      e: {}
    """
    before, refusals = stored_rows(store), set()
    for dry_run in (True, False):
        with pytest.raises(InvalidInputError) as refused:
            apply(store, text, dry_run=dry_run)
        refusals.add(str(refused.value))
    assert stored_rows(store) == before
    (refusal,) = refusals
    _, version, muted, fixed, unknown = (line.strip() for line in refusal.splitlines())
    assert version.startswith("line 2, models.a.versions.7: no such version")
    assert muted.startswith("line 5, models.b.muted: ")
    assert "Did you mean 'income'?" in muted
    assert fixed.startswith("line 7, models.c.features: it cannot be edited")
    assert unknown.startswith("line 9, models.e: no model of this name is registered")


def test_a_failure_while_writing_leaves_nothing_changed(store, monkeypatch):
    register(store)
    before = stored_rows(store)
    monkeypatch.setattr(settings_files, "store_retention", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        apply(store, {"m": {"threshold": 0.2, "retention": "30d"}})
    assert stored_rows(store) == before


def test_versions_in_use_follow_the_model_unless_they_have_their_own(store):
    register(store, threshold=0.1)
    register(store, version="2")
    register(store, version="1.10", shadow=True, features=["income"])
    store.registry.promote("m", "2", now=NOW)

    def thresholds():
        return [options(store, version=name).threshold for name in ("1", "2", "1.10")]

    apply(store, {"m": {"threshold": 0.3, "task": "binary", "label": "label"}})
    assert thresholds() == [0.1, 0.3, 0.3]
    apply(store, "models: {m: {threshold: 0.3, versions: {1: {}, 1.10: {threshold: null}}}}")
    assert thresholds() == [0.3, 0.3, None]
    described = store.settings_files.describe()
    own = {"1.10": {"features": ["income"], "threshold": None}}
    assert described["models"]["m"]["versions"] == own
    assert apply(store, yaml_text(described)).changes == []


def test_retention_is_set_and_removed_and_an_unlisted_model_keeps_its_own(store):
    model, other = register(store), register(store, "other", threshold=0.2)
    store.registry.set_retention("other", timedelta(days=9))
    for kept, drops in (("90d", True), ("30d", True), ("60d", False), (None, False)):
        applied = apply(store, {"m": REGISTERED | {"retention": kept}})
        assert [(own.after, own.drops_data) for own in applied.changes] == [(kept, drops)]
        assert model.status().retention == (kept and timedelta(days=int(kept[:-1])))
    assert applied.unlisted == ["other"]
    assert (other.status().retention.days, options(store, "other").threshold) == (9, 0.2)


@pytest.mark.slow
@pytest.mark.parametrize("correct_history", [False, True])
def test_past_rows_keep_their_threshold_unless_history_is_corrected(store, correct_history):
    model, rows = register(store), traffic(200, 1)
    model.log(rows)
    apply(store, {"m": {"threshold": 0.8}}, correct_history=correct_history)
    found = rows.filter(label=1)["score"] >= (0.8 if correct_history else 0.5)
    assert model.work().report().performance.recall.value == pytest.approx(found.mean())


def test_files_that_are_applied_at_once_do_not_mix(store):
    for name in "ab":
        register(store, name)
    files = [{name: {"threshold": n / 10} for name in "ab"[:: (-1) ** n]} for n in range(1, 9)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda file: apply(store, file), files))
    assert options(store, "a").threshold == options(store, "b").threshold


def test_an_edit_is_checked_once_and_a_faulty_rule_is_named_once_at_its_line(store, monkeypatch):
    register(store)
    register(store, version="2")
    checked, check = [], settings_files.edited_schema

    def counted(connection, version, *more, **how):
        checked.append(version.name)
        return check(connection, version, *more, **how)

    monkeypatch.setattr(settings_files, "edited_schema", counted)
    text = "models:\n m:\n  rules:\n  - {name: a, metric: performance.recall, below: 30%}\n"
    apply(store, text)
    assert sorted(checked) == ["1", "2"]
    assert options(store, version="2").rules[0].below == 0.3
    with pytest.raises(InvalidInputError) as refusal:
        apply(store, text + "  - {name: b, metric: recal, below: 0.3}")
    _, problem = str(refusal.value).splitlines()
    assert problem.startswith("  line 5, models.m.rules.1: for versions 1, 2, a report has no")
