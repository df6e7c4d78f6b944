"""A what-if or a flip names a decision only where the logged ones bear the threshold out."""

import polars as pl
import pytest

from firetower import Monitor
from firetower.inspection.flips import flip
from firetower.inspection.logged_decisions import contradiction
from tests.support import loans


def decided(table, cut_off):
    return table.with_columns(prediction=(pl.col("score") >= cut_off).cast(int))


@pytest.fixture(scope="module")
def monitor():
    """Explained by a surrogate. Its reference was decided at 0.5."""
    return Monitor(decided(loans.reference(1500), 0.5), threshold=0.7, **loans.OPTIONS)


def test_the_reference_stands_in_for_the_log_only_until_that_has_enough_rows(monitor):
    log = Monitor(decided(loans.loans(200), 0.7), threshold=0.7, **loans.OPTIONS).baseline.reference
    row = log.slice(0, 1)
    assert "of the reference" in contradiction(monitor.baseline, row, log.slice(0, 10))
    assert contradiction(monitor.baseline, row, log) is None


def test_a_flip_from_changed_values_does_not_blame_the_surrogate_for_the_change(monitor):
    baseline = monitor.baseline
    logged = baseline.reference.filter(baseline.reference.facts["output"] > 0.9).slice(0, 1)
    logged = logged.with_facts(pl.lit(None, pl.String).alias("decision"))
    changed = logged.features.with_columns(income=2.0, debt=0.0)
    found = flip(baseline, changed, changeable=["income"], logged=logged)
    assert (found.found, found.decision_before, found.decision_after) == (True, "0", "1")
