"""Some fifty faulty plugins at once, against the same day without any. This process has none."""

import json
import os
import shutil
import subprocess
import sys
from copy import copy
from types import SimpleNamespace

import pytest

from firetower.checks import registry
from firetower.checks.base import Aggregator
from firetower.checks.baseline import Baseline
from firetower.checks.detector import budget_share
from firetower.checks.plugins.guards import guarded_aggregator
from firetower.checks.plugins.loading import RESERVED_SERIES, Plugin
from firetower.checks.topic import Topic
from firetower.contract.errors import InvalidInputError
from firetower.processing.scheduler import Scheduler
from firetower_service.metrics.versions import METRICS, OWN_METRICS
from tests.support import faulty_plugins as faulty
from tests.support.examples import ROOT
from tests.support.stores import NOW, open_store

pytestmark = pytest.mark.slow

OPENED = {"sound_detector", "sound_on_labels", "no_subject"}


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    (installed := folder / "faulty-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: faulty\nVersion: 1\n")
    lines = (f"{name} = {value}" for name, value in faulty.ENTRY_POINTS.items())
    (installed / "entry_points.txt").write_text("\n".join(["[firetower.checks]", *lines]))
    program = f"import sys, {faulty.__name__} as own; own.main(sys.argv[1])"
    run = subprocess.run(
        [sys.executable, "-c", program, f"sqlite:///{folder}/with.db"],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(folder)},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert run.returncode == 0, run.stderr[-5000:]
    with open_store(f"sqlite:///{folder}/without.db") as store:
        model, aged = faulty.history(store)
        plain = json.loads(json.dumps({"m": faulty.seen(model), "aged": faulty.seen(aged)}))
    return SimpleNamespace(
        seen=json.loads(run.stdout), plain=plain, log=run.stderr, model=model, folder=folder
    )


@pytest.fixture
def removed(day, tmp_path):
    """The model that the plugins watched, in this process."""
    shutil.copy(day.folder / "with.db", tmp_path)
    with open_store(f"sqlite:///{tmp_path}/with.db") as store:
        model = copy(day.model)
        model.store = store
        yield model


def lasting(samples):
    return [each for each in samples if each[0] != "firetower_check_duration_seconds"]


@pytest.mark.parametrize("name", ["m", "aged"])
def test_all_that_is_built_in_gives_the_same_results(day, name):
    seen, plain = day.seen[name], day.plain[name]
    assert {path: seen["report"][path] for path in plain["report"]} == plain["report"]
    assert "error" not in seen["status"]  # as retention has, when it is held up
    assert seen["status"] | {"detectors": 0} == plain["status"] | {"detectors": 0}
    assert all(seen["status"]["detectors"][n] == s for n, s in plain["status"]["detectors"].items())
    assert [each for each in lasting(plain["samples"]) if each not in seen["samples"]] == []
    identities = [(name, *sorted(labels.items())) for name, labels, _ in seen["samples"]]
    assert len(set(identities)) == len(identities)
    assert [each for each in seen["incidents"] if each["kind"] not in OPENED] == plain["incidents"]
    assert day.plain["m"]["incidents"]


def test_a_plugin_takes_no_false_alarms_from_others_and_few_for_itself(day):
    shares = day.seen["shares"]
    assert all(shares[each.name] == budget_share(each.budget_weight) for each in registry.DETECTORS)
    assert shares["sound_detector"] == pytest.approx(5 * shares["sound_on_labels"])
    assert shares["sound_detector"] <= 0.05


def test_each_failure_shows_and_quotes_no_value(day):
    report, status, samples = (day.seen["m"][part] for part in ("report", "status", "samples"))
    refused = {f"plugin {name}" for name in (*faulty.REFUSED, "absent")}
    failed = {path.split("/")[2] for path, value in report.items() if value == "failed"}
    assert failed == refused | set(faulty.FAILING_CHECKS)
    failed = {name for name, own in status["detectors"].items() if own["state"] == "failed"}
    assert failed == refused | set(faulty.FAILING_DETECTORS) - {"samples_rubbish"}

    failed = {own["detector"] for _, own, _ in samples if own.get("state") == "failed"}
    assert failed == refused | set(faulty.FAILING_DETECTORS)
    failed = {own["check"] for name, own, ok in samples if name.endswith("_success") and not ok}
    assert failed == {*faulty.FAILING_CHECKS, *faulty.FAILING_SERIES} - {"sum_widths"}  # one batch

    assert [n for n in faulty.ENTRY_POINTS if f" {n} " not in day.log] == [
        name for name in faulty.HARMLESS if name != "no_subject"
    ]
    assert "secret" not in json.dumps(day.seen)
    assert report["/checks/plugin absent/reason"].endswith("No module named 'no_such_module'")
    assert report["/checks/plugin takes_kind/reason"].endswith("detector named 'data_drift'.")


def test_the_sound_ones_among_them_work(day):
    seen = day.seen["m"]
    assert seen["report"]["/figures/sound_check/rows/value"] == 900
    assert day.seen["aged"]["report"]["/figures/sound_check/rows/value"] == 200
    assert seen["report"]["/figures/not_a_number/rows/reason"] == "it is not a finite number"
    assert {each["kind"] for each in seen["incidents"]} > OPENED


def test_removing_them_resolves_their_incidents_alone_without_traffic(day, removed):
    store = removed.store
    assert "the service does not" in removed.status().detectors["plugin sound_check"].reason
    assert removed.report().checks.keys() == registry.CHECKS.keys()
    store.erasures.erase("aged", ["1-0"], now=NOW)

    scheduler = Scheduler(store)
    assert "m" in scheduler.behind(NOW)
    assert "m" not in scheduler.behind(NOW)
    seen, plain = json.loads(json.dumps(faulty.seen(removed.work()))), day.plain["m"]
    assert (seen["report"], seen["status"]) == (plain["report"], plain["status"])
    assert lasting(seen["samples"]) == lasting(plain["samples"])
    assert [each for each in seen["incidents"] if each["kind"] not in OPENED] == plain["incidents"]
    ended = [each for each in seen["incidents"] if each["kind"] in OPENED and each["resolved_at"]]
    assert {each["evidence"]["resolved_because"] for each in ended} == {
        f"the plugin {name} was removed" for name in OPENED
    }
    assert "m" not in Scheduler(store).behind(NOW)


def test_settings_that_name_a_removed_plugin_stop_no_edit(removed):
    edit = removed.store.registry.edit
    edit("m", None, {"tolerances": {"sound_detector": 0.2, "data_drift": 0.3}})
    with pytest.raises(InvalidInputError, match="no kind 'scribbles'"):
        edit("m", None, {"tolerances": {"scribbles": 0.2}})


def test_a_plugin_that_no_longer_loads_keeps_its_incidents_open(removed, monkeypatch):
    monkeypatch.setitem(registry.PLUGINS, "sound_detector", Plugin(Topic(), "It was not loaded."))
    still_open, _ = removed.work().store.incidents.page("m", open_only=True)
    assert {incident.kind for incident in still_open} & OPENED == {"sound_detector"}


def test_the_status_tells_of_a_plugin_that_only_the_service_has(removed, monkeypatch):
    removed.work()
    monkeypatch.setitem(registry.PLUGINS, "new", Plugin(Topic()))
    assert "the workers do not" in removed.status().detectors["plugin new"].reason


def test_no_plugin_can_take_the_name_of_a_series_that_no_topic_declares():
    declaring = (*registry.CHECKS.values(), *registry.DETECTORS)
    declared = {m.name for each in declaring for group in each.metrics for m in group.metrics()}
    others = {*METRICS, *OWN_METRICS} - declared
    assert [name for name in others if not name.startswith(RESERVED_SERIES)] == []


def test_a_new_release_of_a_plugin_sums_stored_rows_again_and_keeps_the_archive():
    own, baseline = Aggregator("sums", lambda *_: {}, lambda _: []), Baseline(None, None)
    old, new = (guarded_aggregator(own, release) for release in ("1.0", "1.1"))
    assert old.placement.revision != new.placement.revision  # which wakes the workers
    assert old.fingerprint(baseline) != new.fingerprint(baseline)
    assert len({each.fingerprint(baseline, layout_only=True) for each in (old, new)}) == 1
