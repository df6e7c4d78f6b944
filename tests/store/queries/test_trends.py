"""Figures by period, against scikit-learn on the same rows."""

from contextlib import suppress
from itertools import pairwise

import polars as pl
import pytest
from sklearn.metrics import accuracy_score, roc_auc_score
from sqlalchemy import event

from firetower.checks.charts import headline
from firetower.checks.evaluation import summarise
from firetower.store.queries.charts import sparklines, trends
from firetower.store.queries.charts.paced_trends import Pace, UnfinishedError
from firetower.store.queries.overviews import Overviews
from firetower.store.rollups.buckets import span_of
from firetower.tables.values.microseconds import MINUTE
from tests.support import loans
from tests.support.stores import NOW, Handle

TIME = pl.col("timestamp").dt.epoch("us")
ALWAYS = span_of(None, None)


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_paced_trend_reads_few_rows_a_request_and_ends_while_rows_arrive(store, monkeypatch):
    """One day has half of the rows, so equal numbers of periods would not be equal work."""
    monkeypatch.setattr(trends, "_PERIOD_ROWS", 20)
    monkeypatch.setattr(trends, "_STAGE_ROWS", 600)
    row = pl.int_range(pl.len())
    minutes = pl.when(row < 2000).then(row * 20).otherwise(40_000 + row // 3)
    table = loans.loans(4300).with_columns(
        timestamp=pl.datetime(2025, 1, 1) + pl.duration(minutes=minutes)
    )
    model = Handle(store, loans.reference(), **loans.OPTIONS)
    model.log(table[:4200])
    model.work()
    asked = ALWAYS[0], table.select(TIME).item(4199, 0) + 1
    figures, read = [headline.realised("roc_auc"), headline.estimated("roc_auc")], []
    expected = Overviews(store.database, store.queries).trend(
        "m", None, asked, figures, now=NOW, fine=True
    )

    def counted(baseline, rows, names):
        read[-1] += len(rows)
        return summarise(baseline, rows, names)

    monkeypatch.setattr(trends, "summarise", counted)
    found = None
    while found is None:
        read.append(0)
        with suppress(UnfinishedError):
            pace = Pace("a page", until=0)
            found = store.overviews.trend("m", None, asked, figures, now=NOW, fine=True, pace=pace)
        if len(read) < 3:
            model.log(table[4250 + len(read)])
            model.work()
    assert (found.spans, found.rows) == (expected.spans, expected.rows)
    for name in ("realised", "estimated"):
        values = ([own.value for own in trend.of(name)] for trend in (found, expected))
        assert next(values) == pytest.approx(next(values))
    assert sum(read) == 4200
    assert max(read) <= max(found.rows) + 600
    assert read[-1] == 0  # the last request only draws

    # Rows came after the first stage, so a new load does not take that trend for today's.
    with pytest.raises(UnfinishedError):
        store.overviews.trend(
            "m", None, asked, figures, now=NOW, fine=True, pace=Pace("next", until=0)
        )


def test_a_sparkline_is_drawn_again_once_a_large_load_is_worked_off(store):
    model, table = Handle(store, loans.reference(), **loans.OPTIONS), loans.loans(1500)

    def drawn_rows():
        store.sparklines.refresh(now=NOW)
        return sum(store.sparklines.of(["m"])["m"].rows)

    table = table.with_columns(timestamp=pl.datetime(2025, 1, 1))
    model.log(table[:100])
    model.work()
    assert drawn_rows() == 100
    model.log(table[100:300])
    model.work().log(table[300:])
    assert drawn_rows() == 100
    model.work()
    assert drawn_rows() == 1500


def test_a_sparkline_that_was_cut_short_is_drawn_later_though_no_row_comes(store, monkeypatch):
    model = Handle(store, loans.reference(), **loans.OPTIONS)
    model.log(loans.loans(100).with_columns(timestamp=pl.datetime(2025, 1, 1)))
    model.work()
    with monkeypatch.context() as patch:
        patch.setattr(sparklines, "_sparkline", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            store.sparklines.refresh(now=NOW)
        store.sparklines.refresh(now=NOW + MINUTE)
    store.sparklines.refresh(now=NOW + 11 * MINUTE)
    assert sum(store.sparklines.of(["m"])["m"].rows) == 100


@pytest.mark.slow
def test_sparklines_follow_the_rows_and_are_read_in_one_query(store):
    table = loans.loans(4000).with_columns(
        timestamp=pl.datetime(2025, 1, 1) + pl.duration(minutes=15 * pl.int_range(pl.len()))
    )
    models = [Handle(store, loans.reference(), name=name, **loans.OPTIONS) for name in "mn"]

    def refreshed(now=NOW):
        for model in models:
            model.work()
            store.sparklines.refresh(now=now)  # each time reaches at least one
        return store.sparklines.of(["m", "n"])

    assert refreshed() == {}
    models[0].log(table[:3900])
    models[1].log(table.drop("label"))
    first = refreshed()
    assert (first["m"].estimated, first["n"].estimated) == (False, True)
    models[0].log(table[3900:])
    assert refreshed() == first

    found = refreshed(NOW + 11 * MINUTE)["m"]
    days = table.with_columns(pl.col("timestamp").dt.date()).partition_by("timestamp")[-31:]
    assert found.rows == list(map(len, days))
    expected = [roc_auc_score(day["label"], day["score"]) for day in days]
    assert found.values == pytest.approx(expected, abs=5e-3)
    month = pl.concat(days)
    assert found.overall == pytest.approx(roc_auc_score(month["label"], month["score"]), abs=1e-3)

    statements = []
    event.listen(
        store.database.engine, "before_cursor_execute", lambda *call: statements.append(call[2])
    )
    assert len(store.sparklines.of(["m", "n"])) == 2
    assert sum(statement.startswith("SELECT") for statement in statements) == 1
