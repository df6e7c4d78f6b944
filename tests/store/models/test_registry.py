from itertools import combinations

import numpy as np
import polars as pl
import pytest
from sqlalchemy import func, select

from firetower import Monitor
from firetower.contract.errors import ConflictError, InvalidInputError, NotFoundError
from firetower.store.db.tables import metadata
from firetower.store.models.lookup import find_versions
from firetower.store.queries.history import History
from firetower.store.queries.served import Served
from firetower.store.rollups.buckets import span_of
from firetower.tables.values.microseconds import MINUTE, from_micros
from tests.support.stores import DAY, NOW, START, Handle, assert_same_report, traffic

REFERENCE = traffic(300, seed=0, prefix="r")


def test_registering_never_diverts_traffic_and_promoting_retires_the_old_default(store):
    Handle(store, REFERENCE)
    assert not Handle(store, REFERENCE, version="2").info.default
    store.registry.promote("m", "2", now=NOW)
    (listed,) = store.registry.models()
    assert (listed.default_version, listed.versions) == ("2", {"1": "retired", "2": "active"})
    with pytest.raises(ConflictError, match="Promote another"):
        store.registry.set_state("m", "2", "retired", now=NOW)


def test_a_verdict_against_an_earlier_default_promotes_nothing(store):
    for version in "123":
        Handle(store, REFERENCE, version=version)
    with store.queries.history("m", None) as default:
        judged = default.version, default.other_version("2").version
    store.registry.promote("m", "3", now=NOW)
    with pytest.raises(ConflictError, match="while the gate ran"):
        store.registry.promote("m", "2", now=NOW, judged=judged)
    assert store.registry.info("m", None).version == "3"


def test_registering_again_is_safe_but_a_version_cannot_change(store):
    assert Handle(store, REFERENCE, version=None).info.version == "1"
    assert Handle(store, REFERENCE, version=None).info.version == "1"
    assert Handle(store, REFERENCE.head(200), version=None).info.version == "2"
    with pytest.raises(ConflictError, match="other options"):
        Handle(store, REFERENCE, threshold=0.3)


@pytest.mark.parametrize("name", ["", "..", "a/b", "a\0", "*", "x" * 129])
def test_bad_names_are_refused(store, name):
    with pytest.raises(InvalidInputError, match="letters, digits"):
        store.queries.status(name, None)


@pytest.mark.slow
def test_labels_join_every_version_and_are_unmatched_only_without_any(store):
    rows = traffic(100, seed=1)
    old, new = Handle(store, REFERENCE), Handle(store, REFERENCE, version="2")
    store.registry.promote("m", "2", now=NOW)
    old.log(rows.head(60).drop("label"))
    old.work().label(rows.select("id", "label"))
    assert old.work().status().unmatched_labels == 40
    new.log(rows.slice(40, 50).drop("label"))
    assert new.work().status().unmatched_labels == 10
    assert (old.report().labelled_rows, new.report().labelled_rows) == (60, 50)
    assert store.queries.compare("m", "1", "2", now=NOW).rows == 20

    store.registry.delete("m", "1")
    assert new.work().status().unmatched_labels == 50
    assert [published.version for published in store.queries.published()] == ["2"]


@pytest.mark.slow
def test_every_version_means_the_rows_that_were_served(store):
    rows = traffic(900, seed=2)
    first = Handle(store, traffic(300, seed=9))
    second = Handle(store, REFERENCE, version="2", shadow=True)
    first.log(rows.head(500))
    second.log(rows.slice(300, 200))
    store.registry.promote("m", "2", now=NOW)
    second.log(rows.tail(400))
    across = second.work().report(version="*")
    expected = Monitor(REFERENCE).report(rows)
    assert across.rows == 900
    for field in ("drift", "performance", "calibration"):
        only = {"rows": 0, "labelled_rows": 0}
        assert_same_report(
            *(type(r)(**only, **{field: getattr(r, field)}) for r in (across, expected))
        )


@pytest.mark.slow
def test_an_id_that_two_versions_scored_side_by_side_counts_as_the_defaults(store):
    rows = traffic(500, seed=2)
    first, second, third = (Handle(store, REFERENCE, version=name) for name in "123")
    other_scores = rows.with_columns(score=1 - pl.col("score"))
    second.log(pl.concat([other_scores[100:300], rows[300:400]]))
    third.log(pl.concat([other_scores[200:400], rows[400:]]))
    first.log(rows.head(300))
    across, expected = third.work().report(version="*"), Monitor(REFERENCE).report(rows)
    assert across.rows == 500
    assert across.performance.accuracy.value == pytest.approx(expected.performance.accuracy.value)


@pytest.mark.slow
def test_a_table_without_times_that_is_logged_to_two_versions_counts_once(store):
    rows = traffic(50, seed=2).drop("timestamp")
    for delay, name in enumerate("12"):
        (model := Handle(store, REFERENCE, version=name)).log(rows, now=NOW + delay * MINUTE)
    assert model.work().report(version="*").rows == 50


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_an_id_counts_once_in_a_range_however_far_apart_its_times_are(store, seed, monkeypatch):
    monkeypatch.setattr("firetower.store.queries.served._KEYS_AT_ONCE", 1000)
    random, days = np.random.default_rng(seed), []
    for day in range(4):
        model = Handle(store, REFERENCE, version=str(day))
        store.registry.promote("m", model.version, now=NOW)
        # The last two versions have ids in common only with each other.
        ids = day // 2 * 100 + random.choice(100, random.integers(5, 60), replace=False)
        rows = traffic(len(ids), seed=day).with_columns(
            id=pl.Series(ids).cast(pl.String),
            label=ids % 2,
            timestamp=from_micros(START + day * DAY + DAY // 2),
        )
        model.log(rows)
        model.work()
        days.append(rows)
    for first, stop in combinations(range(5), 2):
        earliest = pl.concat(days[first:stop]).unique("id", keep="first")
        report = model.report(start=START + first * DAY, end=START + stop * DAY, version="*")
        right = ((earliest["score"] >= 0.5) == earliest["label"]).mean()
        assert report.rows == len(earliest)
        assert report.performance.accuracy.value == pytest.approx(right)


@pytest.mark.slow
def test_an_id_that_every_version_scored_is_not_looked_up_for_each_pair(store, monkeypatch):
    rows, asked, with_ids = traffic(20, seed=2), [], History.with_ids
    for name in "123456":
        (model := Handle(store, REFERENCE, version=name)).log(rows)
    model.work()

    def counting(history, ids, **options):
        asked.append(len(ids))
        return with_ids(history, ids, **options)

    monkeypatch.setattr(History, "with_ids", counting)
    assert model.report(version="*").rows == 20
    assert asked == [20] * 10  # the default asks the five others, and each of those only it


@pytest.mark.slow
def test_two_versions_rows_on_either_side_of_a_ranges_edge_count_once(store):
    rows, edge = traffic(50, seed=2), START + DAY
    for name, time in [("1", edge - 1), ("2", edge + 1)]:
        model = Handle(store, REFERENCE, version=name)
        model.log(rows.with_columns(timestamp=from_micros(time)))
    assert model.work().report(start=START, end=edge, version="*").rows == 50
    assert model.report(start=edge, version="*").rows == 0


@pytest.mark.slow
def test_an_id_counts_once_while_the_old_default_runs_on_beside_a_promoted_shadow(store):
    rows, old = traffic(300, seed=2), Handle(store, REFERENCE)
    new = Handle(store, REFERENCE, version="2")
    store.registry.set_state("m", "2", "shadow", now=NOW)
    other_scores = rows.with_columns(score=1 - pl.col("score"))
    old.log(rows[:100])
    new.log(other_scores[:100])
    store.registry.promote("m", "2", now=NOW)
    new.log(rows[100:200])
    assert old.work().report(version="*").rows == 200
    with store.database.read() as connection:
        found = [History(connection, store.catalog, v) for v in find_versions(connection, "m")]
        assert Served(found, found[0].schema, span_of(None, None)).is_whole(found[0])

    old.log(other_scores[200:])
    new.log(rows[200:])
    across, expected = old.work().report(version="*"), Monitor(REFERENCE).report(rows)
    assert across.rows == 300
    assert across.performance.accuracy.value == pytest.approx(expected.performance.accuracy.value)


@pytest.mark.slow
def test_versions_that_split_the_traffic_are_added_up_from_their_summaries(store, monkeypatch):
    rows, versions = traffic(200, seed=2), [Handle(store, REFERENCE, version=n) for n in "12"]
    for offset, version in enumerate(versions):
        version.log(rows.gather_every(2, offset))
    monkeypatch.delattr(Served, "mask")
    assert versions[0].work().report(version="*").rows == 200


@pytest.mark.slow
def test_ranks_and_probabilities_are_not_added_up(store):
    model = Handle(store, REFERENCE)
    Handle(store, REFERENCE, version="2", score_kind="rank").log(traffic(10, seed=1))
    with pytest.raises(InvalidInputError, match="score_kind"):
        model.work().report(version="*")
    assert model.report(version="*", end=START).rows == 0


def test_a_new_threshold_cannot_invent_outcomes_for_declined_rows(store):
    model = Handle(store, REFERENCE, label_if={"prediction": 0}, default_label=0, label_delay="1d")
    store.registry.edit("m", None, {"threshold": 0.6})
    model.log(traffic(10, seed=1))
    with pytest.raises(ConflictError, match="had no outcome"):
        store.registry.edit("m", None, {"threshold": 0.9}, correct_history=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"label_delay": 60}, "give a unit, as in 60d"),
        ({"window_span": "7"}, "give a unit, as in 7d"),
        ({"thresold": 0.2}, "Did you mean 'threshold'"),
    ],
)
def test_a_slip_in_an_edit_is_named(store, changes, message):
    Handle(store, REFERENCE)
    with pytest.raises(InvalidInputError, match=message):
        store.registry.edit("m", None, changes)


def test_a_misspelt_filter_and_a_misnamed_score_are_warned_of(store):
    model = Handle(store, REFERENCE, groups=["region"])
    rows = traffic(10, seed=1).drop("region", "income").rename({"score": "proba"})
    assert model.log(rows).warnings[0].endswith("'income', 'region', 'score'.")
    where = {"Region": ["north", "South", None]}
    expected = ["where: the reference has no 'South' in 'region'. Did you mean 'south', 'north'?"]
    assert model.work().report(where=where).warnings[-1:] == expected
    monitor = Monitor(REFERENCE, groups=["region"])
    assert monitor.report(REFERENCE, where=where).warnings[-1:] == expected


def test_a_shadow_that_hides_outcomes_by_its_own_decisions_is_warned(store):
    shadow = Handle(store, REFERENCE, shadow=True, label_if={"prediction": 0})
    assert any("acted on" in warning for warning in shadow.info.warnings)


@pytest.mark.slow
def test_a_new_baseline_keeps_history_and_the_old_one_can_still_be_asked_for(store):
    rows = traffic(1200, seed=3).with_columns(pl.col("income") + 2)
    model = Handle(store, REFERENCE)
    model.log(rows)
    before = model.work().report()
    cut = START + 3 * DAY
    info = store.registry.adopt_baseline("m", None, start=cut, end=None, now=NOW)
    adopted = rows.filter(pl.col("timestamp") >= from_micros(cut))
    assert (info.baseline, info.reference_rows) == (2, len(adopted))
    assert_same_report(model.work().report(), Monitor(adopted).report(rows))
    assert_same_report(model.report(baseline=1), before)
    with pytest.raises(InvalidInputError, match="longer"):
        store.registry.adopt_baseline("m", None, start=NOW, end=None, now=NOW)


def test_deleting_a_model_leaves_nothing_but_its_audit_entries(store):
    model = Handle(store, REFERENCE)
    model.log(traffic(100, seed=1))
    model.work()
    store.registry.delete("m", None)
    with store.database.read() as connection:
        counts = {
            name: connection.scalar(select(func.count()).select_from(table))
            for name, table in metadata.tables.items()
        }
    assert {name: count for name, count in counts.items() if count} == {"audit_log": 2}
    with pytest.raises(NotFoundError):
        model.status()
    assert Handle(store, REFERENCE).log(traffic(100, seed=1)).accepted == 100


@pytest.mark.slow
def test_a_retired_version_leaves_metrics_once_its_labels_have_stopped(store):
    old = Handle(store, REFERENCE)
    Handle(store, REFERENCE, version="2")
    old.log(traffic(100, seed=1).drop("label"))
    store.registry.promote("m", "2", now=NOW)

    def exported(now):
        old.work(now)
        return [published.version for published in store.queries.published()]

    assert exported(NOW) == ["1", "2"]
    assert exported(NOW + 8 * DAY) == ["2"]
    old.label({"id": ["p1"], "label": [1]})
    assert exported(NOW + 9 * DAY) == ["1", "2"]


def test_a_label_may_name_a_class_that_only_an_earlier_version_has(store):
    def reference(*classes):
        return pl.DataFrame({"x": range(300), "label": classes * (300 // len(classes))})

    old = Handle(store, reference("cat", "dog", "eel"), task="multiclass")
    Handle(store, reference("cat", "dog", "fox"), version="2", task="multiclass")
    store.registry.promote("m", "2", now=NOW)
    old.log(pl.DataFrame({"id": ["a"], "x": [1]}))
    assert old.label({"id": ["a"], "label": ["eel"]}).accepted == 1
    assert old.work().report().labelled_rows == 1
    with pytest.raises(InvalidInputError, match="yak"):
        old.label({"id": ["a"], "label": ["yak"]})
