"""The words in which each detector's findings leave the service."""

import numpy as np
import polars as pl
import pytest

from firetower import Monitor
from firetower.alerting.erasure import erased_incident
from firetower.alerting.incidents.disclosure import public_incident
from firetower.checks.drift.descriptions import Sampled, change_of_categories, change_of_numbers
from firetower.stats.binning import FIRST_VALUE
from tests.support.monitored import monitor_of, predictions
from tests.support.outcomes import of_kind

ROW = pl.int_range(pl.len())


def sampled(values, cells):
    codes = np.array(cells) + FIRST_VALUE
    return Sampled.of(pl.Series(values), codes, np.ones(len(codes)), FIRST_VALUE + 3)


@pytest.mark.parametrize(("rows", "named"), [(17, False), (18, True)])
def test_a_category_is_named_from_twenty_rows(rows, named):
    def column(rare):
        cells = [0] * 50 + [1] * 50 + [2] * rare
        return sampled([str(cell) for cell in cells], cells)

    change = change_of_categories(column(2), column(rows), ["a", "b", "Ulm"])
    full, public = change.statements("city")
    assert ("Ulm" in full, "Ulm" in public) == (True, named)


def test_the_ends_of_a_range_are_single_rows_values():
    def column(middle):
        cells = [0] * 100 + [1] * middle + [2] * 100
        return sampled([0.0] * 100 + [*np.linspace(31.25, 47.75, middle)] + [99.0] * 100, cells)

    change = change_of_numbers(column(5), column(60), np.zeros(3))
    full, public = change.statements("x")
    assert "between 31.25 and 47.75 in 23%" in full
    assert public.startswith("x is within one range in 23% of rows")


@pytest.mark.parametrize(("rows", "named"), [(15, False), (300, True)])
def test_a_gap_names_its_groups_only_if_both_are_common(rows, named):
    reference = predictions("binary", 2000, 9).with_columns(
        sex=pl.when(rows > ROW).then(pl.lit("Sami")).otherwise("sex")
    )
    live = predictions("binary", 3000).with_columns(
        sex=pl.when(ROW % 3 == 0).then(pl.lit("Sami")).otherwise("sex"),
        score=pl.when(ROW % 3 == 0).then(0.99).otherwise(pl.col("score") / 2),
    )
    incidents = monitor_of("binary", reference, groups=["sex"]).replay(live.drop("label"))
    (incident,) = of_kind(incidents, "fairness")
    public = public_incident(incident)
    assert "sex = Sami" in incident.summary
    assert ("Sami" in public.model_dump_json(), public.subject) == (named, "sex")
    assert "Sami" not in erased_incident(incident, [], {"Sami"}).model_dump_json()


def test_a_segment_without_a_public_summary_is_told_by_its_columns():
    live = predictions("binary", 2000).with_columns(
        label=pl.col("label") ^ (pl.col("city") == "Oslo").cast(int)
    )
    (incident,) = of_kind(monitor_of("binary").replay(live), "concept_drift")
    public = public_incident(incident)
    assert (public.subject, public.summary) == (incident.subject, incident.summary)
    assert "city = Oslo" in public.subject
    assert public.evidence["conditions"] == incident.evidence["conditions"]

    del incident.evidence["findings"][0]["public_summary"]
    public = public_incident(incident)
    assert public.subject.startswith("city")
    assert "Oslo" not in public.model_dump_json()


def test_a_class_that_few_rows_of_the_reference_have_is_not_named():
    def decided(rows, rare):
        classes = ["scurvy"] * rare + ["flu", "cold"] * ((rows - rare) // 2)
        classes = np.random.default_rng(0).permutation(classes)
        return pl.DataFrame({"x": np.arange(rows) % 7, "prediction": classes, "label": classes})

    incidents = Monitor(decided(2000, 4), task="multiclass").replay(
        decided(2000, 900).drop("label")
    )
    (incident,) = of_kind(incidents, "prediction_drift")
    assert "scurvy" in incident.model_dump_json()
    assert "scurvy" not in public_incident(incident).model_dump_json()
