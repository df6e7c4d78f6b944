"""Figures by period, against scikit-learn on the same rows."""

from itertools import pairwise

import polars as pl
import pytest
from sklearn.metrics import accuracy_score, roc_auc_score

from firetower.checks import headline
from firetower.store.rollups.buckets import span_of
from tests.support import loans
from tests.support.stores import NOW, Handle

TIME = pl.col("timestamp").dt.epoch("us")
ALWAYS = span_of(None, None)


def test_each_period_has_the_figures_of_its_rows(store, small_buckets):
    """Some periods come from buckets and some from rows, and a day between them has neither."""
    table = loans.loans(6000).filter(pl.col("timestamp").dt.day() != 16)
    table = table.filter((pl.col("timestamp").dt.day() < 18) | (pl.int_range(pl.len()) % 2 == 0))
    model = Handle(store, loans.reference(), **loans.OPTIONS)
    model.log(table)
    model.work()
    times = table.select(TIME).to_series()

    for asked in (ALWAYS, (times[100] + 1, times[-200] - 1)):
        for metric, oracle, output in (
            ("roc_auc", roc_auc_score, pl.col("score")),
            ("accuracy", accuracy_score, pl.col("score").round()),
        ):
            figures = [headline.realised(metric)]
            trend = store.overviews.trend("m", None, asked, figures, now=NOW, fine=True)
            periods = [
                table.filter(TIME.is_between(*span, "left")).select("label", output)
                for span in trend.spans
            ]
            assert len(periods) > 24
            assert all(before[1] == after[0] for before, after in pairwise(trend.spans))
            assert trend.rows == list(map(len, periods))
            assert sum(trend.rows) == times.is_between(*asked, "left").sum()
            fewest = 2 if metric == "roc_auc" else 1
            expected = [oracle(*p) if p["label"].n_unique() >= fewest else None for p in periods]
            assert None in expected
            found = [own.value for own in trend.of("realised")]
            assert found == pytest.approx(expected, abs=5e-3)
