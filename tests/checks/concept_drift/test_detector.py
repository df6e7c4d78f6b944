import re
from functools import cache

import numpy as np
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from benchmarks import datasets
from firetower import Monitor
from firetower.checks.concept_drift.detector import ConceptDrift
from firetower.checks.detector import Chunk, Cleared, Finding
from tests.support.outcomes import late_delta, of_kind, timed, trip_monitor, trips

TASKS = ["binary", "multiclass", "regression"]
LABEL_KINDS = ("concept_drift", "performance", "calibration")


@cache
def monitor(task="binary", seed=0):
    return trip_monitor(trips(seed, 8_000, task))


def advance(monitor, table, state=None, *, rows_at_once=100_000, unknown=None, resumed=None):
    """The detector alone, in steps of 50 rows."""
    baseline = monitor.baseline
    rows = baseline.completed(monitor._inputs.labelled(table, None, 0)[0])
    detector = baseline.prepared(ConceptDrift)
    state, events = resumed or detector.start(state), []
    for start in range(0, len(rows), rows_at_once):
        part = rows.slice(start, start + rows_at_once)
        ends = np.arange(50, len(part) + 1, 50)
        missing = part.facts["label"].is_null().to_numpy()
        chunk = Chunk(
            baseline=baseline,
            rows=part,
            ends=ends,
            positions=start + ends,
            start=start,
            times=start + ends,
            weights=np.ones(len(part)),
            daily_rows=np.zeros(len(ends)),
            history=rows.slice,
            unknown=missing & bool(unknown),
        )
        events += detector.advance(state, chunk)
    return events, state


def test_an_alarm_waits_a_little_while_its_place_is_in_doubt():
    detector = monitor().baseline.prepared(ConceptDrift)
    tests, table = detector.tests, trips(1, 50)
    rival = int(np.flatnonzero(tests.segments.rivals(1))[-1])

    def opens(lead, runner_up):
        state = detector.start(None)
        for segment, past in ((1, lead), (rival, runner_up)):
            state["evidence"][segment, 0] = tests.levels(50) + tests.offsets[segment, 0] + past
        return bool(advance(monitor(), table, resumed=state)[0])

    assert [opens(3, -9), opens(3, 2), opens(9, 8)] == [True, False, True]


def described_rows(table, evidence):
    rows = table[evidence["first_row"] : evidence["last_row"] + 1]
    for condition in evidence["conditions"]:
        column = pl.col(condition["feature"])
        tests = {
            "above": column.gt,
            "at_most": column.le,
            "in": lambda names, column=column: column.cast(str).is_in(names),
            "not_in": lambda names, column=column: ~column.cast(str).is_in(names),
        }
        rows = rows.filter(tests[key](value) for key, value in condition.items() if key in tests)
    return rows


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_names_the_segment_and_resolves_by_itself(task):
    changed = trips(2, 6_000, task, nudge=late_delta(2.0))
    table = timed(pl.concat([trips(1, 2_000, task), changed, trips(3, 8_000, task)]), 1_000)
    incidents = of_kind(monitor(task).replay(table), *LABEL_KINDS)
    (incident,) = [incident for incident in incidents if incident.severity != "info"]
    assert incident.kind == "concept_drift"
    assert sorted(incident.subject.split(" and ")) == ["carrier = DL", "hour > 17"]
    assert table["timestamp"][2_000] < incident.opened_at < table["timestamp"][4_000]
    assert table["timestamp"][8_000] < incident.resolved_at
    assert re.search(r"not the expected \S+, since \d+ November 2023", incident.summary)
    assert table["timestamp"][1_500] < incident.started_at < table["timestamp"][2_500]
    assert len(described_rows(table, incident.evidence)) == incident.evidence["rows"]


@pytest.mark.parametrize("task", TASKS)
def test_a_shift_of_inputs_is_no_concept_drift(task):
    assert advance(monitor(task), trips(4, 40_000, task, tilt=1.0))[0] == []


@pytest.mark.slow
def test_a_certain_but_trivial_change_opens_nothing_until_the_tolerance_is_lowered():
    reference, table = trips(5, 100_000), trips(6, 300_000, nudge=lambda _: 0.12)
    assert (table["label"].mean() - reference["label"].mean()) / (0.2 / 75_000) ** 0.5 > 8
    assert advance(trip_monitor(reference), table)[0] == []
    assert advance(trip_monitor(reference, tolerances={"concept_drift": 0.05}), table[:50_000])[0]


def as_ranks(table):
    return table.with_columns(score=(pl.col("score") * 10).ceil() * 100)


def as_decisions(table):
    return table.with_columns(prediction=(pl.col("score") > 0.5).cast(int)).drop("score")


def with_sampled_negatives(table):
    kept = (pl.col("label") == 1) | (pl.int_range(pl.len()) % 4 == 0)
    return table.filter(kept).with_columns(weight=4.0 - 3 * pl.col("label"))


def with_declines(table):
    declined = pl.col("score") > 0.5
    return table.with_columns(
        prediction=declined.cast(int), label=pl.when(declined).then(0).otherwise("label")
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reshape", "options"),
    [
        (as_ranks, {"score_kind": "rank"}),
        (as_decisions, {}),
        (lambda table: table.drop("score"), {"task": "binary"}),
        (with_sampled_negatives, {"weight": "weight"}),
        (with_declines, {"label_if": {"prediction": 0}}),
    ],
)
def test_every_kind_of_output_is_quiet_under_a_shift_and_finds_a_change(reshape, options):
    watching = trip_monitor(reshape(trips(7, 12_000)), **options)
    quiet = reshape(trips(8, 10_000, tilt=0.7))
    changed = trips(9, 8_000, nudge=lambda table: 1.5 * (table["carrier"] == "UA").to_numpy())
    (incident,) = of_kind(watching.replay(pl.concat([quiet, reshape(changed)])), "concept_drift")
    assert incident.evidence["row"] > len(quiet)
    assert incident.subject == "carrier = UA"


def test_a_reference_with_weights_serves_unweighted_traffic():
    watching = trip_monitor(with_sampled_negatives(trips(10, 12_000)), weight="weight")
    assert advance(watching, trips(11, 20_000).with_columns(weight=1.0))[0] == []


@pytest.mark.slow
def test_day_to_day_variation_is_normal_only_where_the_reference_shows_it():
    def stormy(seed, days, per_day, first_day=0, level=0.0):
        luck = np.repeat(np.random.default_rng(seed).normal(level, 0.5, days), per_day)
        return timed(trips(seed, days * per_day, nudge=lambda _: luck), per_day, first_day)

    reference, live = stormy(12, 80, 100), stormy(13, 30, 1_000, 80)
    watching = trip_monitor(reference)
    assert of_kind(watching.replay(live), *LABEL_KINDS) == []
    assert advance(trip_monitor(reference.drop("timestamp")), live)[0]
    assert of_kind(watching.replay(stormy(14, 10, 1_000, 80, level=1.5)), "concept_drift")


def test_evidence_carries_to_the_next_version():
    first, second = monitor(), monitor(seed=20)
    table = trips(21, 12_000, nudge=lambda table: 0.8 * (table["carrier"] == "DL").to_numpy())
    before = advance(first, table)[0][0].position - 100
    events, state = advance(first, table[:before])
    assert events == []
    afresh, carried = (advance(second, table[before:], s)[0][0] for s in (None, state))
    assert carried.position < 0.7 * afresh.position
    assert carried.subject == "carrier = DL"


def test_a_version_that_learnt_the_change_does_not_inherit_the_alarm():
    changed = {"nudge": late_delta(2.0)}
    events, state = advance(monitor(), trips(22, 5_000, **changed))
    assert events
    retrained = trip_monitor(trips(23, 8_000, **changed))
    assert advance(retrained, trips(24, 5_000, **changed), state)[0] == []


def test_grouping_of_steps_changes_nothing():
    table = pl.concat([trips(25, 2_000, nudge=lambda _: 1.0), trips(26, 2_000)])
    (whole, state), (parts, other) = (
        advance(monitor(), table, rows_at_once=n) for n in (4_000, 150)
    )
    assert [type(event) for event in (whole[0], whole[-1])] == [Finding, Cleared]
    assert whole == parts
    assert all(np.array_equal(state[key], other[key]) for key in state)


def test_labels_that_may_be_missing_because_of_their_value_open_nothing():
    table = trips(27, 3_000).with_columns(label=pl.when(pl.col("label") == 1).then(1))
    assert advance(monitor(), table)[0]
    assert advance(monitor(), table, unknown=True)[0] == []


def test_evidence_is_exported_as_a_share_of_the_alarm_level():
    def share(table):
        (sample,) = monitor().baseline.prepared(ConceptDrift).samples(advance(monitor(), table)[1])
        assert sample[:2] == ("firetower_detector_evidence", {"detector": "concept_drift"})
        return sample.value

    table = trips(28, 4_000, nudge=lambda _: 0.6)
    opened = advance(monitor(), table)[0][0].position
    assert share(trips(29, 4_000)) < 0.6 < share(table[: opened - 50]) < 1 <= share(table[:opened])


def test_says_why_it_is_off_without_reference_labels():
    status = trip_monitor(trips(30, 500).drop("label")).replay(trips(31, 200)).detectors
    assert all(status[kind].state == "off" for kind in LABEL_KINDS)
    assert "0 labelled rows" in status["concept_drift"].reason


@pytest.mark.slow
@pytest.mark.parametrize(("name", "early"), [("bank", 12_000), ("bike", 5_000)])
@pytest.mark.exhaustive(but="bike")
def test_real_drift_opens_with_a_summary_that_is_true_of_the_data(real_data, name, early):
    data = getattr(datasets, name)()
    table, regression = data.table.select(*data.features, data.label), name == "bike"
    if regression:
        hours = pl.col("dteday").str.to_datetime(time_zone="UTC") + pl.duration(hours="hr")
        table = table.with_columns(data.table.select(timestamp=hours))
    held_out = np.arange(early) // 24 % 2 == 1
    train, reference, live = (
        table[:early].filter(~held_out),
        table[:early].filter(held_out),
        table[early:],
    )
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    forest = RandomForestRegressor if regression else RandomForestClassifier
    model = make_pipeline(
        make_column_transformer((encoder, data.categorical), remainder="passthrough"),
        forest(15, max_depth=10, random_state=0),
    ).fit(train.select(data.features).to_pandas(), train[data.label].to_numpy())

    incidents = of_kind(Monitor(reference, model, label=data.label).replay(live), "concept_drift")
    assert incidents[-1].resolved_at is None
    assert incidents[-1].severity == "critical"
    for incident in incidents:
        rows = described_rows(live, incident.evidence)
        inputs, labels = rows.select(data.features).to_pandas(), rows[data.label].to_numpy()
        outputs = model.predict(inputs) if regression else model.predict_proba(inputs)[:, 1]
        evidence, scale = incident.evidence, 1 if regression else 100
        seen, since = re.search(
            r"([\d.]+)\D*, not the expected \S+, since (.+?)(?:\.| \()", incident.summary
        ).groups()
        assert evidence["rows"] == len(rows)
        if evidence["predicted"] is None:
            labels = np.abs(labels - (outputs if regression else outputs > 0.5))
        else:
            assert evidence["predicted"] == pytest.approx(outputs.mean())
        assert float(seen) == pytest.approx(scale * labels.mean(), abs=0.5)
        assert evidence["observed"] == pytest.approx(labels.mean())
        if regression:
            assert since.startswith(f"{rows['timestamp'][0].day} {rows['timestamp'][0]:%B %Y}")
        else:
            assert since == f"row {evidence['first_row']:,}"
