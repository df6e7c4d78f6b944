"""A feature is made a segment, and its weakest value shows wherever reports do."""

import polars as pl
import pytest

from firetower import Client
from firetower.tables.values.spelling import category_literal
from firetower_service.cli.views.report import show_report
from tests.pages.test_browser import follow, sign_in
from tests.support import loans
from tests.support.pages import CATEGORY, FEATURE, hostile

WEAK = pl.col("region") == CATEGORY
LIVE = hostile(loans.loans(1500, seed=1)).with_columns(
    pl.col(FEATURE) * pl.when(WEAK).then(100).otherwise(1),
    label=pl.when(WEAK).then(1 - pl.col("label")).otherwise("label"),
)


@pytest.fixture(scope="module")
def api(shared_service):
    features = ["income", FEATURE, "region"]
    shared_service.register("stores", hostile(loans.reference(1500)), features=features)
    shared_service.log("stores", LIVE)
    shared_service.wait("stores")
    Client(shared_service.url, shared_service.token).model("stores").edit(segments=["region"])
    shared_service.wait("stores")
    return shared_service


@pytest.mark.slow
def test_the_api_the_cli_and_the_metrics_name_it(api, capsys):
    assert api.report("stores")["segments"]["region"]["weakest"] == [CATEGORY]
    show_report(Client(api.url, api.token).model("stores").report())
    table = capsys.readouterr().out.partition("Segments by region")[2]
    assert all(word in table.partition("south")[0] for word in ("WEAK", "CONCEPT", "drifted:"))
    rows = [sample for sample in api.samples("stores") if sample.name == "firetower_segment_rows"]
    assert {s.labels["value"]: s.value for s in rows} == dict(LIVE["region"].value_counts().rows())


def test_the_page_leads_from_it_to_its_predictions(api, tab):
    sign_in(tab.page, api, "/models/stores")
    first = tab.page.locator("#segments tbody tr").first
    assert all(text in first.inner_text() for text in (CATEGORY, "Weak", FEATURE))
    assert "Weak" in follow(tab.page, first.get_by_role("link"))
    rows = tab.page.get_by_role("link", name="See its predictions")
    assert f"region = {category_literal(CATEGORY)}" in follow(tab.page, rows)
    shown = tab.page.locator(".predictions a").all_inner_texts()
    assert shown
    assert set(shown) <= set(LIVE.filter(WEAK)["id"])
    assert (tab.errors, tab.outside) == ([], [])
