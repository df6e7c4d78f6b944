import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from firetower import Monitor
from firetower.checks.concept_drift.expectation.coarsening import coarsened
from firetower.checks.concept_drift.expectation.labelled_reference import labelled_reference
from firetower.stats.binning.bins import assign_columns

NUMBERS = st.lists(st.one_of(st.none(), st.floats(), st.integers(-3, 120)), min_size=1)
REFERENCE = pl.DataFrame(
    {
        "^a$": np.random.default_rng(0).lognormal(size=300),
        "*": np.arange(300) % 3 * 1.5,
        "flat": np.ones(300),
        "town": ["Ulm", "(other)", "Linz"] * 100,
        "label": np.arange(300) % 2,
    }
)
BASELINE = Monitor(REFERENCE, task="binary").baseline


def features(numbers):
    towns = ["Ulm", None, "Graz", "(other)"] * len(numbers)
    return pl.DataFrame(
        [pl.Series(name, numbers, pl.Float64, strict=False) for name in ("^a$", "*", "flat")]
        + [pl.Series("town", towns[: len(numbers)])]
    )


@given(NUMBERS)
def test_every_value_keeps_its_cell(numbers):
    table, watched = features(numbers), BASELINE.prepared(labelled_reference).features
    coarse = coarsened(BASELINE, table)
    assert coarse.schema == table.schema
    assert np.array_equal(assign_columns(watched, coarse), assign_columns(watched, table))


def test_no_raw_value_is_left():
    numbers = np.random.default_rng(1).normal(1, 20, 500).tolist()
    left = {value for row in coarsened(BASELINE, features(numbers)).rows() for value in row}
    assert not left & {*numbers, "Graz"}


def test_a_reference_without_labels_keeps_the_cells_for_a_later_one_that_has_them():
    table, watched = features([0.3, 1.0, 2.0]), BASELINE.prepared(labelled_reference).features
    coarse = coarsened(Monitor(REFERENCE.drop("label")).baseline, table)
    assert np.array_equal(assign_columns(watched, coarse), assign_columns(watched, table))
    assert 2.0 not in coarse["*"]
