import polars as pl
import pytest

from firetower import Monitor
from firetower_service.demo.flights import FEATURES, load_flights
from firetower_service.demo.forest import deploy


@pytest.mark.slow
def test_the_demos_flights_are_the_published_ones():
    flights = load_flights()
    assert flights["id"].n_unique() == flights.height == 336_776
    assert flights["late"].null_count() == 9_430
    assert flights["timestamp"].is_sorted()
    month = pl.col("timestamp").dt.convert_time_zone("America/New_York").dt.month()
    late = dict(flights.group_by(month).agg(pl.col("late").mean().round(2)).rows())
    assert (late[6], late[9], late[12]) == (0.31, 0.13, 0.33)


@pytest.mark.slow
def test_the_late_afternoons_of_summer_are_concept_drift_despite_the_references_storms():
    deployed = deploy()
    options = {"label": "late", "features": FEATURES, "label_delay": "3d"}
    monitor = Monitor(deployed.reference, deployed.pipeline, **options)
    summer = deployed.predictions.filter(pl.col("timestamp").dt.month().is_between(5, 7))
    found = [own for own in monitor.replay(summer, deployed.labels) if own.kind == "concept_drift"]
    (opened,) = [own.history[0] for own in found]
    assert opened.severity == "critical"
    assert opened.summary.startswith(
        "Where sched_dep_time > 1400, late = 1 in 53% of rows, not the expected 28%, "
        "since 13 June 2013."
    )
