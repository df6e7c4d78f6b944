import numpy as np
import polars as pl
import pytest
from sklearn.metrics import recall_score

from firetower import Monitor
from firetower.alerting.detector_status import METRICS
from firetower.alerting.erasure import erased_state
from firetower.alerting.incidents.disclosure import public_incident
from firetower.alerting.state import EngineState
from firetower.checks.rules.panes import Panes, Window
from firetower.checks.rules.topic import Rules
from firetower.tables.values.microseconds import DAY
from tests.support.approvals import loans
from tests.support.traffic import ROW, START, Worker, changed

APPROVALS = {"name": "approvals", "metric": "decision_shares.1", "below": 0.3, "window": 500}
RECALL = {"name": "recall", "metric": "performance.recall", "below": 0.55, "window": 500}


def monitor(*rules, **options):
    reference = loans((3_000, 0.4), seed=99).drop("timestamp")
    return Monitor(reference, rules=list(rules), segments=["region"], threshold=0.5, **options)


def worker(table, *rules, labels=None, state="active", **options):
    return Worker(monitor(*rules, **options), table, labels, detectors=[Rules], state=state)


def edit(running, *rules, **options):
    running.baseline = monitor(*rules, **options).baseline
    return running.turn()


def series(running, name):
    samples = running.engine.samples()
    assert {sample.name for sample in samples} <= METRICS.keys()
    return {s.labels["rule"]: s.value for s in samples if s.name == f"firetower_rule_{name}"}


def missed(table, start, stop=None):
    return changed(table, start, stop, label=1)


@pytest.mark.parametrize("window", [None, 500, "3d"])
def test_a_breach_opens_one_incident_that_resolves(window):
    table = loans((2_000, 0.4), (2_000, 0.15), (2_000, 0.4))
    (incident,) = worker(table, APPROVALS | {"window": window, "severity": "critical"}).finish()
    assert (incident.kind, incident.subject, incident.severity) == ("rule", "approvals", "critical")
    opened, resolved = incident.history
    assert 2_000 < opened.row <= 2_600
    assert 4_000 < resolved.row <= 5_000
    assert table.filter(pl.col("id").cast(pl.String).is_in(incident.examples))["score"].max() < 0.5
    assert public_incident(incident).summary == incident.summary


def test_the_figure_is_that_of_the_rows_that_it_cites():
    table = missed(loans((3_000, 0.4)), 1_500)
    (incident,) = worker(table, RECALL | {"where": {"region": "north"}}).finish()
    found = incident.evidence
    rows = table[found["since_row"] : found["last_row"] + 1].filter(region="north")
    assert found["judged_rows"] == len(rows)
    assert found["value"] == pytest.approx(recall_score(rows["label"], rows["score"] > 0.5), 1e-5)
    assert "performance.recall where region = north is" in incident.summary


def test_a_figure_that_hovers_about_its_limit_does_not_flap():
    table = loans((1_000, 0.1), *[(1_000, 0.3), (1_000, 0.28)] * 6)
    assert len(worker(table, APPROVALS).finish()) == 1


def test_a_slight_breach_is_found_over_several_windows():
    (incident,) = worker(loans((20_000, 0.27)), APPROVALS).finish()
    assert incident.evidence["judged_rows"] > 1_000
    assert incident.resolved_at is None


@pytest.mark.slow
@pytest.mark.parametrize("size", [137, 1_111])
def test_batching_changes_no_incident(size):
    table = missed(loans((1_500, 0.4), (1_000, 0.1), (2_000, 0.4)), 800, 2_000)
    rules = APPROVALS | {"window": "2d", "where": {"region": "south"}}, RECALL
    running = worker(table, *rules)
    for rows in range(size, len(table), size):
        running.log(rows)
    assert running.finish() == worker(table, *rules).finish()
    assert sorted(each.subject for each in running.incidents.values()) == ["approvals", "recall"]


def test_rules_that_break_together_have_an_incident_each():
    found = worker(loans((1_000, 0.05)), APPROVALS, APPROVALS | {"name": "other"}).finish()
    assert sorted(each.subject for each in found) == ["approvals", "other"]


def test_an_edit_restarts_only_its_rule_and_a_deletion_resolves():
    other = APPROVALS | {"name": "other"}
    running = worker(loans((2_000, 0.05)), APPROVALS, other)
    running.log(1_000)
    kept, ended = sorted(edit(running, APPROVALS, other | {"below": 0.01}), key=lambda i: i.subject)
    assert (kept.resolved_at, len(kept.history)) == (None, 1)
    assert ended.evidence["resolved_because"] == "the baseline or a setting changed"

    edit(running, APPROVALS | {"severity": "critical"})
    assert [each.event for each in running.incidents[kept.id].history] == ["opened", "escalated"]
    edit(running)
    assert running.incidents[kept.id].evidence["resolved_because"] == "the rule was deleted"
    assert not [name for name in running.engine.statuses() if name.startswith("rule")]


def test_a_rule_may_change_from_labels_to_decisions():
    running = worker(missed(loans((2_000, 0.4)), 0), RECALL)
    (incident,) = running.log(1_500)
    edit(running, APPROVALS | {"name": "recall"})
    assert running.incidents[incident.id].resolved_at is not None


def test_a_new_reference_keeps_a_breach_open():
    running = worker(loans((2_000, 0.05)), APPROVALS)
    before = running.log(1_000)
    running.settings["baseline_number"] = 2
    assert running.finish() == before


@pytest.mark.slow
def test_outcomes_that_come_first_raise_no_alarm():
    """Mistakes are reported within the hour, and the rest after a month."""
    table = loans((6_000, 0.4))
    wrong = (pl.col("score") > 0.5) != (pl.col("label") == 1)
    at = pl.col("timestamp") + pl.when(wrong).then(3_600).otherwise(30 * 86_400)
    labels = table.select("id", "label", labelled_at=at)
    running = worker(table.drop("label"), RECALL, labels=labels, label_delay="31d")
    for rows in range(500, len(table), 1_000):
        running.log(rows)
    status = running.engine.statuses()["rule recall"]
    assert status.state == "waiting"
    assert status.reason.startswith("Holds: performance.recall is")
    assert "Waiting for" in status.reason
    assert running.finish() == []


def test_a_backfill_is_not_judged():
    table = loans((3_000, 0.4), (1_500, 0.0), (1_000, 0.4))
    table = changed(table, 3_000, 4_500, timestamp=START - 300 * 86_400 + ROW)
    running = worker(table, APPROVALS)
    running.stored.registered_at = (START - 400 * 86_400) * 1_000_000
    running.log(3_000)
    assert running.finish() == []


def test_a_shadow_never_pages_and_retirement_resolves():
    table, rule = loans((1_000, 0.05)), APPROVALS | {"severity": "critical"}
    assert [each.severity for each in worker(table, rule, state="shadow").finish()] == ["info"]
    running = worker(table, rule)
    running.finish()
    running.settings["state"] = "retired"
    assert running.turn()[0].evidence["resolved_because"] == "the version was retired"


def test_muting_a_feature_mutes_its_rules():
    rule = {"name": "nulls", "metric": "drift.income.missing_share", "above": 0.1}
    running = worker(changed(loans((1_500, 0.4)), 1_000, income=None), rule)
    (incident,) = running.finish()
    assert min(map(int, incident.examples)) >= 1_000
    (muted,) = edit(running, rule, muted=["income"])
    assert muted.evidence["resolved_because"] == "its feature was muted"


def test_too_few_rows_are_said_and_not_published():
    rare = APPROVALS | {"name": "isles", "where": {"region": "isles"}, "window": "1d"}
    running = worker(loans((2_000, 0.4)), APPROVALS, rare)
    assert running.finish() == []
    statuses = running.engine.statuses()
    assert statuses["rule isles"].state == "waiting"
    assert statuses["rule isles"].reason.startswith("Too few rows")
    assert statuses["rule approvals"].state == "watching"
    assert series(running, "too_few_rows") == {"approvals": 0, "isles": 1}
    assert series(running, "value") == {"approvals": pytest.approx(0.4, abs=0.07)}
    assert running.turn(after=30 * DAY) == []


def test_a_count_is_compared_by_the_window():
    """144 rows a day, of which the north's half stops for a week."""
    table = changed(loans((5_000, 0.4)), 2_000, 3_000, region=pl.lit("south"))
    rule = {"name": "north", "metric": "rows", "below": 60, "window": "2d"}
    (incident,) = worker(table, rule | {"where": {"region": "north"}}).finish()
    assert 2_000 < incident.history[0].row < 2_500
    assert 3_000 < incident.history[-1].row < 3_600


def test_one_wrong_clock_does_not_stop_a_window():
    table = changed(loans((2_000, 0.4), (1_000, 0.1)), 700, 701, timestamp=START + 900 * 86_400)
    (incident,) = worker(table, APPROVALS | {"window": "3d"}).finish()
    assert incident.evidence["row"] <= 2_600


def test_a_money_metric_has_a_rule_that_outlasts_other_metrics():
    metrics = {"loss": {"sum": "abs(income) * label"}}
    rule = {"name": "loss", "metric": "metrics.loss", "above": 80, "window": "1d"}
    table = missed(loans((3_000, 0.4)), 1_500)
    running = worker(table, rule, metrics=metrics)
    (incident,) = running.finish()
    assert 1_500 < incident.evidence["row"] < 2_200
    a_day = table[1_500:]["income"].abs().mean() * 144
    assert series(running, "value")["loss"] == pytest.approx(a_day, rel=0.2)
    assert edit(running, rule, metrics=metrics | {"other": {"mean": "label"}}) == [incident]


def test_the_severity_of_a_built_in_kind_can_be_set_and_applies_to_what_is_open():
    table = changed(loans((1_500, 0.4)), 500, income=None)
    running = Worker(monitor(severities={"data_quality": "info"}), table)
    (quiet,) = running.finish()
    assert (quiet.kind, quiet.severity) == ("data_quality", "info")
    (loud,) = edit(running, severities={"data_quality": "critical"})
    assert (loud.id, loud.severity) == (quiet.id, "critical")
    assert [(each.event, each.notified) for each in loud.history] == [
        ("opened", False),
        ("escalated", True),
    ]
    assert edit(running)[0].severity == monitor().replay(table)[0].severity


def test_erasure_reaches_the_names_of_groups():
    def names(saved):
        state = EngineState.from_bytes(saved).features.states["rule parity"]
        sums = Panes.load(Window(1_000, timed=False), state).span(1).summaries
        return str([table.keys for own in sums.values() for table in own.values()])

    rule = {"name": "parity", "metric": "fairness.region.demographic_parity_ratio", "below": 0.8}
    table = changed(loans((150, 0.4)), 5, 6, region=pl.lit("Atlantis"))
    running = worker(table, rule, groups=["region"])
    running.finish()
    assert "Atlantis" in names(running.saved)
    assert "Atlantis" not in (left := names(erased_state(running.saved, [], ["Atlantis"])))
    assert "north" in left


def test_a_new_rule_starts_from_the_latest_rows_and_reports_only_what_still_holds():
    table = loans((1_000, 0.05), (1_500, 0.4), (1_000, 0.4))
    running = worker(missed(table, 2_500))
    assert running.finish() == []
    (incident,) = edit(running, APPROVALS, RECALL)
    assert (incident.subject, incident.resolved_at) == ("recall", None)
    assert incident.evidence["row"] >= len(table) - 50
    assert running.engine.statuses()["rule approvals"].reason.startswith("Holds")
    assert running.turn() == [incident]


def test_a_new_rule_is_not_misled_by_the_end_of_a_sorted_batch(monkeypatch):
    monkeypatch.setattr("firetower.checks.detector._VALUES_PER_READ", 1)
    table = loans((3_000, 0.4)).with_columns(timestamp=START + ROW // 1_500 * 86_400)
    running = worker(table.sort("timestamp", -pl.col("score")))
    running.finish()
    assert edit(running, APPROVALS) == []


def test_a_nightly_job_that_runs_early_or_late_counts_once_a_day():
    night = np.arange(6_000) // 500
    early = np.random.default_rng(0).integers(-3_600, 3_600, 12)[night]
    table = loans((6_000, 0.4)).with_columns(timestamp=START + night * 86_400 + early)
    limits = [("1d", "above", 700), ("1d", "below", 300), ("3d", "above", 1_750)]
    rules = [{"name": f"{n}", "metric": "rows", side: n, "window": w} for w, side, n in limits]
    running = worker(table, *rules)
    assert running.finish() == []
    assert series(running, "value") == {"700": 500, "300": 500, "1750": 1_500}


@pytest.mark.slow
def test_a_heavy_tailed_mean_that_halves_is_found():
    random = np.random.default_rng(0)

    def payments(rows, factor):
        amount = factor * random.lognormal(0, 2, rows)
        return pl.DataFrame(
            {"x": random.normal(size=rows), "amount": amount, "score": random.random(rows)}
        )

    rule = {"name": "paid", "metric": "metrics.paid", "below": 0.99 * np.exp(2), "window": 1_000}
    found = 0
    for _ in range(8):
        own = Monitor(payments(5_000, 1), metadata=["amount"], metrics={"paid": {"mean": "amount"}})
        assert not own.replay(payments(25_000, 1), rules=[rule])
        found += bool(own.replay(payments(25_000, 0.5), rules=[rule]))
    assert found >= 6
