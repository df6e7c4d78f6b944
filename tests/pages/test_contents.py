"""Texts and vectors, from a CSV file and single JSON rows to the CLI, /metrics and the pages."""

import pandas as pd
import pytest

from firetower import Client
from firetower_service.cli.views.report import show_report
from tests.pages.test_browser import follow, sign_in
from tests.support.contents import MIXING, spoilt, tickets

pytestmark = pytest.mark.slow

MARKUP = "<script>alert(1)</script> secret words"
LIVE = spoilt(tickets(600, 1, first=600), "body", MARKUP)
LIVE = spoilt(LIVE, "embedding", lambda vector: (vector + 5 * MIXING[3]).tolist())


@pytest.fixture(scope="module")
def api(shared_service, tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "reference.csv"
    pd.DataFrame(tickets(600).to_dicts()).to_csv(path, index=False)
    model = Client(shared_service.url, shared_service.token).register("tickets", path)
    model.log(LIVE[:500])
    with model.logger() as logger:
        for row in LIVE[500:].to_dicts():
            logger.log(row)
    shared_service.wait("tickets")
    return shared_service


def test_the_cli_and_the_metrics_show_the_figures(api, capsys):
    report = Client(api.url, api.token).model("tickets").report()
    assert report.drift["embedding"].rows == len(LIVE)
    show_report(report)
    shown = capsys.readouterr().out
    assert all(words in shown for words in ("Text: body", "holds markup", "Shift, in standard"))
    samples = {(own.name, own.labels.get("figure")): own.value for own in api.samples("tickets")}
    assert samples["firetower_content_share", "markup"] == (LIVE["body"] == MARKUP).mean()
    assert samples["firetower_content_shift", None] > 1
    assert "secret" not in str(api.samples("tickets"))


def test_the_pages_lead_from_a_figure_to_the_text(api, tab):
    sign_in(tab.page, api, "/models/tickets")
    assert "Changed" in tab.page.locator("#features tr", has_text="holds markup").inner_text()
    follow(tab.page, tab.page.locator("#incidents .incidents a", has_text="body").first)
    shown = follow(tab.page, tab.page.locator(".predictions a").first)
    assert MARKUP in shown
    assert (tab.errors, tab.outside) == ([], [])
