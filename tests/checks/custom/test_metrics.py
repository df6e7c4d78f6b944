"""A team's own metrics in `Monitor`, against pandas."""

import pytest

from firetower.checks.series import window_samples
from firetower.contract.errors import InvalidInputError
from tests.support.lending import METRICS, by_pandas, lender, loans, values
from tests.support.monitored import completed, monitor_of, predictions


@pytest.mark.slow
@pytest.mark.parametrize("weight", [None, "w"])
def test_metrics_equal_pandas_overall_by_segment_and_filtered(weight):
    monitor, table = lender(weight=weight), loans(2000)
    report, frame = monitor.report(table), table.to_pandas()
    assert values(report.metrics) == pytest.approx(by_pandas(frame, weight))
    assert report.metrics["exposure"].rows_without_value == table["amount"].null_count()
    assert report.metrics["lost"].rows == len(frame.dropna())
    assert "amount" not in report.drift
    for race, own in frame.groupby("race"):
        segment = report.segments["race"].values[race].metrics
        assert values(segment) == pytest.approx(by_pandas(own, weight))
        for name, found in monitor.report(table, where={"race": race}).metrics.items():
            assert found.to_dict() == pytest.approx(segment[name].to_dict())


def test_other_tasks_read_their_own_outputs():
    table = predictions("regression", 300)
    report = monitor_of("regression", metrics={"e": {"mean": "ABS(prediction - label)"}}).report(
        table
    )
    assert report.metrics["e"].value == pytest.approx(report.performance.mae.value)
    table = predictions("multiclass", 300)
    metrics = {"right": {"mean": "decision = label"}, "foo": {"sum": "p_foo * (label = 'foo')"}}
    report = monitor_of("multiclass", metrics=metrics).report(table)
    assert report.metrics["right"].value == pytest.approx(report.performance.accuracy.value)
    assert report.metrics["foo"].value == pytest.approx(table.filter(label="foo")["p_foo"].sum())


def test_a_metric_without_a_value_says_why():
    metrics = {"none": {"mean": "amount / 0"}, "zero": {"ratio": ["amount", "0"]}}
    found = lender(METRICS | metrics).report(loans(50).drop("label")).metrics
    assert "needs labels" in found["lost"].reason
    assert "in no row" in found["none"].reason
    assert "denominator" in found["zero"].reason
    assert found["approved"].value is not None


def test_a_series_gives_away_no_amount_of_a_few_rows():
    table = loans(500)
    monitor = lender(METRICS | {"largest": {"sum": "amount * (amount > 12000)"}})
    assert 0 < (table["amount"] > 12000).sum() < 20
    rows = completed(monitor, table)
    samples = window_samples(monitor.baseline, rows, rows, now=0, budget=1000)
    shown = {s.labels["metric"]: s.value for s in samples if s.name == "firetower_metric_value"}
    assert shown == pytest.approx(by_pandas(table.to_pandas(), None))


def test_a_segments_series_gives_away_no_amount_even_by_subtraction():
    table = loans(2000)
    rare = table["race"][0]
    few = {"sum": f"amount * (race <> '{rare}' OR amount > 12000)"}
    assert 0 < len(table.filter(table["amount"] > 12000, race=rare)) < 20
    monitor = lender(METRICS | {"few": few})
    rows, shown = completed(monitor, table), {}
    for sample in window_samples(monitor.baseline, rows, rows, now=0, budget=10_000):
        if sample.name == "firetower_segment_metric_value" and sample.labels["column"] == "race":
            shown.setdefault(sample.labels["metric"], {})[sample.labels["value"]] = sample.value
    by_race = {race: by_pandas(own, None) for race, own in table.to_pandas().groupby("race")}
    assert shown["exposure"] == pytest.approx({r: own["exposure"] for r, own in by_race.items()})
    assert rare not in shown.get("few", {})
    assert len(shown.get("few", {})) == len(by_race) - 2


@pytest.mark.parametrize(("name", "why"), [("x", "an input"), ("label", "the label")])
def test_metadata_is_no_input_and_no_label(name, why):
    with pytest.raises(InvalidInputError, match=why):
        monitor_of("binary", label="label", metadata=[name])
