import polars as pl
import pytest
from sqlalchemy import delete, update

from firetower.store import tables
from tests.support.stores import NOW, Handle, assert_same_report, traffic

REFERENCE = traffic(600, seed=0, prefix="r")


def outputs(model):
    [published] = model.store.queries.published()
    samples = [s for s in published.samples if not s.name.endswith("duration_seconds")]
    return model.status(), samples, model.store.incidents.page("m")[0]


@pytest.mark.usefixtures("small_buckets", "small_runs")
def test_a_rebuild_mends_whatever_was_derived_and_pages_nobody_again(store):
    rows = traffic(1500, seed=1).with_columns(pl.col("income") + 2)
    model = Handle(store, REFERENCE, groups=["region"])
    for part in rows.iter_slices(100):
        model.log(part)
    model.label({"id": ["stray", "p1"], "label": [1, 1 - rows["label"][1]]}, now=NOW + 1)
    report, before = model.work().report(), outputs(model)
    assert before[2]
    with store.database.write() as connection:
        connection.execute(delete(tables.notifications))
        connection.execute(update(tables.buckets).values(row_summaries=b"damaged"))
        connection.execute(update(tables.outcomes).values(labels=b"damaged"))
        connection.execute(delete(tables.index_pages))

    assert store.rebuild("m") == 1500
    assert model.status().backlog
    assert outputs(model)[1:] == before[1:]
    assert model.log(rows.drop("label")).duplicates == 1500
    assert_same_report(model.work().report(), report)
    assert outputs(model) == before
    assert store.outbox.claim(now=NOW, until=NOW) is None
