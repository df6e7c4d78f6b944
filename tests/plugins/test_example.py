"""examples/plugin, installed as a package of its own for a real service, and then removed."""

import json
import subprocess
import sys

import polars as pl
import pytest
from uv import find_uv_bin

from firetower import Client
from firetower_service.cli import main
from tests.support.examples import ROOT
from tests.support.monitored import predictions
from tests.support.server_fixtures import embedded_service
from tests.support.servers import eventually
from tests.support.service import ADMIN_TOKEN, ServiceProcess

GAUGE = "firetower_overconfidence_error_rate"
SURE = (pl.col("score") - 0.5).abs() >= 0.4
WRONG = pl.col("score").round() != pl.col("label")


@pytest.mark.slow
def test_it_shows_everywhere_and_its_removal_ends_its_incident(tmp_path, tab, monkeypatch, capsys):
    install = [find_uv_bin(), "pip", "install", "--offline", "--no-cache", "--no-deps"]
    install += ["--python", sys.executable, "--target", tmp_path / "site", ROOT / "examples/plugin"]
    subprocess.run(install, check=True)
    columns = ("id", "x", "score", "label")
    reference, table = (predictions("binary", 1500, seed).select(columns) for seed in (1, 2))
    flipped = SURE & (pl.int_range(pl.len()) % 2 == 0)
    table = table.with_columns(label=pl.when(flipped).then(1 - pl.col("label")).otherwise("label"))
    expected, usual = (own.filter(SURE).select(WRONG).mean().item() for own in (table, reference))

    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    with ServiceProcess(tmp_path, automatic_jobs=False) as service:
        api, model = service.api, Client(service.url, token=ADMIN_TOKEN).model("m")
        api.register("m", reference, tolerances={"overconfidence": 0.05})
        api.log("m", table)
        api.wait("m")
        figure = model.report().figures["overconfidence"]["error_rate"]
        assert figure.value == pytest.approx(expected)
        before = {each.id: each for each in model.incidents()}
        (incident,) = (each for each in before.values() if each.kind == "overconfidence")
        assert incident.evidence["reference_share"] == pytest.approx(usual)
        assert incident.summary.startswith("The error rate of sure predictions is")
        assert [s.value for s in api.samples("m") if s.name == GAUGE] == [pytest.approx(expected)]
        assert 'firetower_incident_open{kind="overconfidence"' in api.scrape()

        page = tab.page
        page.goto(f"{service.url}/models/m")
        page.locator("[name=token]").fill(ADMIN_TOKEN)
        page.get_by_role("button", name="Sign in").click()
        section = page.locator("section", has=page.get_by_role("heading", name="Sure predictions"))
        assert f"{expected:.3g}" in section.inner_text()
        assert f"reference {usual:.3g}" in section.inner_text()
        assert "<h2>Sure predictions" in page.request.get(f"{page.url}/report.html").text()
        page.goto(f"{service.url}/models/m/incidents/{incident.id}")
        assert page.locator("h1").inner_text().startswith("Overconfidence: ")
        assert not tab.errors

        monkeypatch.setenv("FIRETOWER_TOKEN", ADMIN_TOKEN)
        with pytest.raises(SystemExit, match="0"):  # here, where the plugin is not installed
            main(["report", "m", "--url", service.url])
        assert f"Error rate  {expected:.3g}" in capsys.readouterr().out.split("Sure predictions")[1]

    with embedded_service(tmp_path / "home", admin_token=ADMIN_TOKEN) as api:
        model = Client(api.url, token=ADMIN_TOKEN).model("m")
        (ended,) = eventually(
            lambda: [own for own in model.incidents() if own.id == incident.id and own.resolved_at]
        )
        assert "the plugin overconfidence was removed" in ended.history[-1].summary.lower()
        assert len(before) > 1
        assert all(before[each.id] == each for each in model.incidents() if each != ended)
        eventually(lambda: "overconfidence" not in api.scrape())
        assert "overconfidence" not in json.dumps([api.report("m"), api.get("m", "/status")])
        page.goto(f"{api.url}/models/m/incidents/{incident.id}")
        assert "the plugin overconfidence was removed" in page.locator("main").inner_text()
