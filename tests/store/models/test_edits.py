"""Edits apply from now on: every figure against pandas and scikit-learn on each row's settings."""

import io
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import accuracy_score, confusion_matrix, recall_score

from firetower import Monitor
from firetower.checks.evaluation import fingerprints
from firetower.contract.errors import ConflictError
from firetower.contract.results.gate import GateOptions
from firetower.contract.results.search import Search
from firetower.store.backup.contents import snapshot
from firetower.store.backup.file import read_backup, write_backup
from firetower.store.backup.restoring import restore
from firetower.store.queries.gate import gate
from firetower.store.rollups.buckets import span_of
from firetower.store.rollups.rebuilding import rebuild
from firetower.tables.schema import edit_history
from firetower.tables.values.microseconds import from_micros
from tests.support import traffic as streams
from tests.support.stores import DAY, NOW, START, Handle, assert_same_report, open_store, traffic

pytestmark = pytest.mark.exhaustive(but="sqlite")

REFERENCE = traffic(1500, seed=0, prefix="r")
OPTIONS = {"groups": {"age": [40]}, "segments": ["region"]}
COSTS = {"false_positive": 1, "false_negative": 5}


def days(first, stop, rows=300, seed=1):
    """Labelled rows in time order."""
    times = START + np.linspace(first * DAY, stop * DAY, rows, endpoint=False).astype(np.int64)
    table = traffic(rows, seed=seed + int(first), prefix=f"s{seed}d{first}-")
    return table.with_columns(timestamp=pl.Series(times).cast(pl.Datetime("us", "UTC")))


def edit(model, *, correct_history=False, **changes):
    registry = model.store.registry
    return registry.edit("m", model.version, changes, correct_history=correct_history, now=NOW)


def positives(model, **arguments):
    report = model.report(**arguments)
    return round(report.decision_shares["1"].value * report.rows)


def above(threshold, *tables):
    return sum((table["score"] >= threshold).sum() for table in tables)


def stored_fingerprints(model):
    with model.store.queries.history("m", model.version) as history:
        return fingerprints(history.baseline)


@pytest.mark.slow
@pytest.mark.usefixtures("small_buckets")
def test_a_report_of_the_past_stays_whole_and_one_of_the_present_is_a_new_models(store):
    model = Handle(store, REFERENCE, costs=COSTS, **OPTIONS)
    old, new = days(0, 10), days(10, 20)
    model.log(old)
    before, stamps = model.work().report(end=START + 10 * DAY), stored_fingerprints(model)
    changes = {"threshold": 0.9, "costs": COSTS | {"false_positive": 3}}
    edit(model, **changes)
    assert stored_fingerprints(model) == stamps  # no bucket is summed again
    model.log(new)
    model.work()

    assert_same_report(model.report(end=START + 10 * DAY), before)
    assert not before.decision_drift.drifted
    moments = {"start": from_micros(START + 10 * DAY), "now": from_micros(NOW)}
    fresh = Monitor(REFERENCE, **OPTIONS, **changes).report(new, **moments)
    assert_same_report(model.report(start=START + 10 * DAY), fresh)

    both = model.report()
    assert [list(own.changes) for own in both.edits] == [["threshold", "costs"]]
    assert "threshold from 0.5 to 0.9" in both.warnings[0]
    assert not both.decision_drift.drifted
    assert both.decision_drift.psi.value < 0.02
    assert not model.report(end=START + 10 * DAY).warnings


@pytest.mark.slow
def test_rows_that_workers_have_not_seen_and_backfills_keep_the_setting_of_their_time(store):
    model = Handle(store, REFERENCE)
    edit(model, threshold=0.2)
    assert not model.store.registry.info("m", None).edits
    first, second, third = days(0, 10), days(10, 20), days(20, 30)
    for table, threshold in ((first, 0.6), (second, 0.2), (third, 0.2)):
        model.log(table)
        edit(model, threshold=0.99)
        info = edit(model, threshold=threshold)
    assert [(e.rows_before, e.changes["threshold"].after) for e in info.edits] == [
        (300, 0.6),
        (600, 0.2),
    ]
    late, untimed = days(12, 14, seed=2), days(0, 1, seed=3).drop("timestamp")
    model.log(late)
    model.log(untimed, now=START)
    assert positives(model.work()) == above(0.2, first, third, untimed) + above(0.6, second, late)


class Oracle:
    """Writes the settings into each row as it is logged."""

    def __init__(self, settings):
        self.settings, self.earlier, self.logged, self.newest = settings, [], 0, None
        self.rows = pd.DataFrame()

    def log(self, table):
        rows = table.to_pandas()
        own = [
            next((then for until, then in self.earlier if time < until), self.settings)
            for time in rows["timestamp"]
        ]
        self.rows = pd.concat([self.rows, rows.assign(known=False, own=own)], ignore_index=True)

    def edit(self, changes, correct):
        if correct:
            self.earlier = [(until, then | changes) for until, then in self.earlier]
            self.rows["own"] = [own | changes for own in self.rows["own"]]
        else:
            self.earlier.append((self.rows["timestamp"].max(), self.settings))
        self.settings = self.settings | changes

    def check(self, report, rows):
        own = pd.DataFrame(list(rows["own"]), rows.index)
        decided = (rows["score"] >= own["threshold"]).astype(int)
        seen = [
            region in only.get("region", [region])
            for region, only in zip(rows["region"], own["label_if"], strict=True)
        ]
        label = rows["label"].where(rows["known"], own["default_label"].astype(float)).where(seen)
        known = label.notna()
        assert (report.rows, report.labelled_rows) == (len(rows), known.sum())
        assert report.decision_shares["1"].value == pytest.approx(decided.mean())
        for name, group in report.fairness["age"].groups.items():
            inside = (rows["age"] < 40) == (name == "<40")
            assert group.selection_rate.value == pytest.approx(decided[inside].mean())
        for name, segment in report.segments["region"].values.items():
            expected = decided[rows["region"] == name].mean()
            assert segment.selection_rate.value == pytest.approx(expected)
        if label.nunique() < 2:
            return
        truth, said = label[known], decided[known]
        assert report.performance.confusion_matrix.rows == confusion_matrix(truth, said).tolist()
        assert report.performance.recall.value == pytest.approx(recall_score(truth, said))
        prices = pd.DataFrame(list(own["costs"]), rows.index)[known]
        cost = prices["false_positive"] * (said > truth) + prices["false_negative"] * (said < truth)
        assert report.costs.cost.value == pytest.approx(cost.mean())


CHOICES = {
    "threshold": [0.3, 0.5, 0.7],
    "default_label": [None, 0],
    "label_if": [{}, {"region": ["north", "south"]}],
    "costs": [COSTS, {"false_positive": 2, "false_negative": 2}],
}


@pytest.mark.slow
@pytest.mark.usefixtures("small_buckets")
@pytest.mark.parametrize("seed", range(2))
def test_any_order_of_rows_labels_edits_and_erasures_agrees_with_pandas(store, seed):
    rng, settings = np.random.default_rng(seed), {n: own[0] for n, own in CHOICES.items()}
    model = Handle(store, REFERENCE.head(90), label_delay="5d", **OPTIONS, **settings)
    oracle = Oracle(settings)
    for step in range(10):
        first = int(rng.integers(3 * step)) if step % 3 == 2 else 3 * step
        table = days(first, first + 3, rows=120, seed=100 * step)
        model.log(table.drop("label"))
        oracle.log(table)
        for _ in range(rng.integers(3)):
            names = rng.choice(list(CHOICES), rng.integers(1, 3), replace=False).tolist()
            changes = {name: CHOICES[name][rng.integers(len(CHOICES[name]))] for name in names}
            edit(model, correct_history=(correct := rng.random() < 0.2), **changes)
            oracle.edit(changes, correct)
        chosen = oracle.rows.sample(80, random_state=rng)
        model.label({"id": list(chosen["id"]), "label": list(chosen["label"])})
        oracle.rows.loc[chosen.index, "known"] = True
        if step == 6:
            gone = oracle.rows.sort_values("timestamp").head(-1).sample(60, random_state=rng)
            store.erasures.erase("m", list(gone["id"]), now=NOW)
            oracle.rows = oracle.rows.drop(gone.index)
        if rng.random() < 0.4:
            oracle.check(model.work().report(), oracle.rows)
    rows, whole = oracle.rows, model.work().report()
    oracle.check(whole, rows)
    oracle.check(model.report(where={"region": "south"}), rows[rows["region"] == "south"])
    span = {"start": START + 4 * DAY, "end": START + 20 * DAY}
    inside = rows["timestamp"].between(*map(from_micros, span.values()), inclusive="left")
    oracle.check(model.report(**span), rows[inside])
    rebuild(store.database, "m")
    assert_same_report(model.work().report(), whole)


@pytest.mark.slow
def test_lookups_searches_what_ifs_and_exports_go_by_each_rows_threshold(store):
    reference, rows = streams.traffic(500, 9), streams.traffic(200, 1)
    model = Handle(store, reference, streams.forest())
    model.log(rows[:100])
    edit(model, threshold=0.2)
    model.log(rows[100:])
    model.work()
    scores = streams.scores(rows)
    decided = np.r_[scores[:100] > 0.5, scores[100:] >= 0.2].astype(int)
    between = np.flatnonzero((scores > 0.2) & (scores < 0.5))
    for place in between[[0, -1]].tolist():
        logged = store.predictions.explain("m", None, str(place), include=["reasons"])
        unchanged = store.predictions.what_if("m", None, str(place), {})
        assert logged.decision == unchanged.decision == str(decided[place])

    found = store.predictions.search("m", None, Search(wrong=True), limit=200).predictions
    wrong = np.flatnonzero(decided != rows["label"].to_numpy())
    assert sorted(int(one.id) for one in found) == wrong.tolist()
    explained = pl.read_parquet(b"".join(store.predictions.export("m", None, Search())))
    assert explained["decision"].cast(int).reverse().to_list() == decided.tolist()
    exported = pl.read_parquet(b"".join(store.exports.predictions("m", None)))
    assert exported["prediction"].to_list() == decided.tolist()
    copy = Handle(store, reference, streams.forest(), name="copy", threshold=0.2)
    copy.log(exported)
    assert copy.work().report().performance == model.report().performance


@pytest.mark.slow
def test_versions_keep_their_own_edits_in_a_report_of_all(store):
    first, second = (Handle(store, REFERENCE, version=name, costs=COSTS) for name in "12")
    old, new = days(0, 10), days(10, 20)
    first.log(old)
    second.log(days(0, 10, seed=2))
    edit(second, threshold=0.8)
    second.log(new)
    first.work()
    for default in "21":
        store.registry.promote("m", default, now=NOW)
        report = first.work().report(version="*")
        assert "failed" not in {check.state for check in report.checks.values()}
        expected = above(0.5, old, days(0, 10, seed=2)) + above(0.8, new)
        assert positives(first, version="*") == expected
        assert [own.version for own in report.edits] == ["2"]


@pytest.mark.slow
@pytest.mark.usefixtures("small_buckets")
def test_the_archive_and_a_restored_backup_keep_each_periods_settings(store, tmp_path):
    model, now = Handle(store, REFERENCE, costs=COSTS, **OPTIONS), START + 12 * DAY
    for first, threshold in ((0, 0.8), (4, 0.3), (8, 0.6)):
        model.log(days(first, first + 4))
        edit(model, threshold=threshold, costs=COSTS | {"false_positive": 10 * threshold})
    whole = model.work(now).report(now)
    store.registry.set_retention("m", timedelta(days=6))
    assert_same_report(model.work(now).report(now), whole)
    assert [own.changes["threshold"].after for own in whole.edits] == [0.8, 0.3]

    backup = io.BytesIO()
    with snapshot(store.database, now=NOW) as contents:
        write_backup(contents, backup)
    with open_store(f"sqlite:///{tmp_path}/restored.db") as restored:
        restore(restored.database, read_backup(io.BytesIO(backup.getvalue())), reserved={})
        assert_same_report(restored.queries.report("m", None, now=now), whole)


@pytest.mark.slow
def test_a_baseline_that_is_adopted_across_an_edit_is_judged_by_one_threshold(store):
    model, logged = Handle(store, REFERENCE), [days(0, 10), days(10, 20)]
    for table, threshold in zip(logged, (0.5, 0.8), strict=True):
        edit(model, threshold=threshold)
        model.log(table.with_columns(prediction=(pl.col("score") >= threshold).cast(int)))
    model.work()
    store.registry.adopt_baseline("m", None, start=None, end=None, now=NOW)
    for span in ({"end": START + 10 * DAY}, {"start": START + 10 * DAY}, {}):
        assert model.work().report(**span).decision_drift.psi.value < 0.02


@pytest.mark.slow
def test_a_comparison_keeps_past_decisions_and_the_gate_judges_those_that_will_serve(store):
    first, second = (Handle(store, REFERENCE, version=name) for name in "12")
    old, new = days(0, 10, rows=1000), days(10, 20, rows=100)
    for rows, threshold in ((old, 0.5), (new, 0.95)):
        edit(second, threshold=threshold)
        first.log(rows)
        second.log(rows)
    first.work()
    both = pl.concat([old, new])
    own = np.repeat([0.5, 0.95], [len(old), len(new)])
    found = store.queries.compare("m", "1", "2", now=NOW)
    right = accuracy_score(both["label"], both["score"].to_numpy() >= own)
    assert found.performance["accuracy"].b.value == pytest.approx(right)
    assert "threshold from 0.5 to 0.95 in version 2" in found.warnings[0]

    with store.queries.history("m", "1") as history:
        judged = gate(
            history, history.other_version("2"), span_of(None, None), GateOptions(), now=NOW
        )
    right = accuracy_score(both["label"], both["score"] >= 0.95)
    assert judged.performance["accuracy"].b.value == pytest.approx(right)


@pytest.mark.slow
def test_a_metric_reads_each_rows_own_decision_and_columns_price_only_later_rows(store):
    model, old, new = Handle(store, REFERENCE, costs=COSTS), days(0, 10), days(10, 20)
    model.log(old)
    edit(model.work(), threshold=0.8, costs=COSTS | {"false_negative": "age"})
    model.log(new)
    edit(model, metrics={"flagged_years": {"sum": "age * prediction"}})
    rows = pl.concat([old, new]).to_pandas()
    later = rows.index >= len(old)
    said, truth = rows["score"] >= np.where(later, 0.8, 0.5), rows["label"]
    report = model.work().report()
    assert report.metrics["flagged_years"].value == pytest.approx((rows["age"] * said).sum())
    cost = (said > truth) + np.where(later, rows["age"], 5) * (said < truth)
    assert report.costs.cost.value == pytest.approx(cost.mean())


def test_a_version_keeps_a_limited_number_of_edits(store, monkeypatch):
    monkeypatch.setattr(edit_history, "MOST_EDITS", 1)
    model = Handle(store, REFERENCE.head(90))
    model.log(days(0, 1, rows=5))
    edit(model, threshold=0.6)
    model.log(days(1, 2, rows=5))
    edit(model, window_rows=500)
    with pytest.raises(ConflictError, match="correct history"):
        edit(model, threshold=0.7)
    assert not edit(model, threshold=0.7, correct_history=True).edits
