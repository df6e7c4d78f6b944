"""A version that 0.1.0 stored with free text keeps that column's kind, and goes on."""

from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

from firetower.contract.errors import ConflictError
from firetower.store import Store
from tests.store.fixtures.text import tickets
from tests.store.fixtures.write import load
from tests.support.installation import Registered
from tests.support.stores import Handle

pytestmark = pytest.mark.slow


def test_it_takes_rows_beside_a_new_version_that_reads_them_as_text(database_url):
    load(Path(__file__).parent / "fixtures/0.1.0-text", database_url)
    with closing(Store(database_url)) as store:
        store.migrate()
        old, live = Registered(store, "m", "1"), tickets(200, 2)
        old.log(live)
        report = old.work().report()
        assert (report.rows, report.drift["body"].content) == (300, None)
        for seed, table in ((1, tickets(100, 1)), (2, live)):
            found = store.predictions.explain("m", "1", f"{seed}-0")
            values = {part.feature: part.value for part in found.contributions}
            assert values["body"] == table["body"][0]

        # A deploy script registers the same content again.
        for version in ("1", None):
            assert Handle(store, tickets(300, 0), version=version).info.version == "1"
        with pytest.raises(ConflictError):
            Handle(store, tickets(300, 9))
        new = Handle(store, tickets(300, 0), version="2")
        new.log(tickets(200, 3).with_columns(body=pl.lit("#### ????")))
        assert new.work().report().drift["body"].content.figures["junk"].share.value == 1
        assert new.report(version="*").rows == 500
        assert {old.status().error, new.status().error} == {None}
