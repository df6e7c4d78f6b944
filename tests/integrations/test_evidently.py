import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from firetower import Client
from firetower.checks.baseline_building import build_baseline
from firetower.contract.errors import FiretowerError
from firetower.contract.settings.options import Options
from firetower.integrations import evidently_report
from firetower_service.cli import main
from tests.support import loans
from tests.support.browsing import PHONE, click, sign_in
from tests.support.service import bearer

MARKUP = "</script><script>document.title='ran'</script>"


def awkward(table):
    numbers = pl.int_range(pl.len())
    return table.with_columns(
        pl.when(numbers % 3 == 0).then(pl.lit(MARKUP)).otherwise("region").alias("region"),
        pl.when(numbers % 50 == 0).then(np.inf).otherwise("debt").alias("<b>debt"),
        pl.lit(1.0).alias("*"),
    ).drop("debt", "sex")


@pytest.fixture(scope="module")
def drifted(shared_service):
    model = Client(shared_service.url, shared_service.token).register(
        "loans", awkward(loans.reference(1500))
    )
    model.log(awkward(loans.loans(1500)).with_columns(pl.col("income") + 1.5).drop("label"))
    model.wait()
    return model


@pytest.fixture
def run_command(shared_service, monkeypatch):
    def run(file, *arguments):
        with pytest.raises(SystemExit, match="0"):
            main(["evidently", "loans", str(file), *arguments, "--url", shared_service.url])

    monkeypatch.setenv("FIRETOWER_TOKEN", shared_service.token)
    return run


def test_an_incident_links_a_report_that_opens_with_no_outside_request(
    shared_service, drifted, run_command, tab, tmp_path
):
    [incident] = [own for own in drifted.incidents() if own.kind == "data_drift"]
    [queued] = [job for job in drifted.jobs() if job.kind == "evidently"]
    assert queued.parameters["incident"] == incident.id
    saved = tmp_path / "report.html"
    run_command(saved, "--incident", incident.id)
    assert [(job.id, job.state) for job in drifted.jobs() if job.kind == "evidently"] == [
        (queued.id, "done")
    ]

    page, requested = tab.page, []
    page.on("request", lambda request: requested.append(request.url))
    page.set_extra_http_headers(bearer(shared_service.token))
    page.goto(shared_service.url + incident.evidently_report)
    page.get_by_text("Dataset Drift").first.wait_for()
    page.locator(".js-plotly-plot svg").first.wait_for(state="attached")
    text = page.inner_text("body")
    assert "are Evidently's own" in text
    assert f"compares {incident.evidence['rows']:,} logged rows" in text
    assert "Detected" in page.locator("tr", has_text="income").first.inner_text()
    assert "document.title='ran'" in text
    assert page.title().startswith("Evidently report: loans version 1")
    assert page.evaluate("origin") == "null"
    assert (tab.outside, tab.errors) == ([], [])
    assert [url for url in requested if url.startswith("http")] == [page.url]
    assert saved.read_bytes() == shared_service.http.get(incident.evidently_report).content


def test_on_a_phone_the_report_scrolls_and_leads_back_and_a_failed_one_is_retried(
    shared_service, drifted, tab
):
    [incident] = [own for own in drifted.incidents() if own.kind == "data_drift"]
    page, model = tab.page, f"{shared_service.url}/models/loans"
    page.set_viewport_size(PHONE)
    sign_in(page, f"{model}/incidents/{incident.id}", shared_service.token)
    page.get_by_role("button", name="Evidently report").click()
    page.get_by_text("Dataset Drift").first.wait_for()
    page.locator(".js-plotly-plot svg").first.wait_for(state="attached")
    hides = "e => e.scrollWidth > e.clientWidth + 1 && getComputedStyle(e).overflowX == 'hidden'"
    assert not page.locator(".MuiPaper-root").evaluate_all(f"all => all.some({hides})")
    assert page.evaluate("scrollTo(500, 500), [scrollX, scrollY]") == [500, 500]
    page.get_by_role("link", name="Back to the incident").click()
    page.get_by_role("heading", name="Data drift: income").wait_for()

    empty = shared_service.call("POST", "loans", "/evidently", json={"end": "2001-01-01"}).json()
    page.goto(f"{model}/evidently/{empty['id']}")
    page.get_by_text("The report failed").wait_for()
    click(page, "Try again")
    again = drifted.jobs()[0]
    assert again.id != empty["id"]
    assert (page.url, again.parameters) == (f"{model}/evidently/{again.id}", empty["parameters"])
    assert "end=2001" in page.get_by_role("link", name="Back to loans").get_attribute("href")


def test_the_command_reports_on_a_period(drifted, run_command, tmp_path):
    start, end = (str(loans.START + 60 * minute) for minute in (100, 350))
    run_command(tmp_path / "period.html", "--start", start, "--end", end)
    assert "compares 250 logged rows with 1,500" in (tmp_path / "period.html").read_text()


def test_an_empty_period_says_so(drifted, tmp_path):
    with pytest.raises(FiretowerError, match="no predictions in that period"):
        drifted.evidently_report(tmp_path / "none.html", end="2001-01-01")


@pytest.fixture
def given(monkeypatch):
    """The reference's columns as Evidently would get them."""
    columns = {}

    def page(pairs):
        columns.update({reference.name: reference for reference, _ in pairs})
        return "<head><body>" + f"\nvar metric_{'0' * 32} = 1" * 2

    monkeypatch.setattr(evidently_report, "_evidently_page", page)
    return columns


def test_a_multiclass_model_that_logs_only_scores_shows_its_decisions(given):
    classes = ["cat", "dog", "fox"]
    scores = np.random.default_rng(0).dirichlet([1, 1, 1], 300)
    table = pl.DataFrame(scores, schema=classes).with_columns(
        x=pl.int_range(300) / 7, label=pl.Series(classes * 100)
    )
    options = Options.parse({"score": dict(zip(classes, classes, strict=True))})
    baseline, _ = build_baseline(table, options, None)
    evidently_report.render(baseline, baseline.reference.slice(0, 100), "animals")
    assert given["prediction"].to_list() == [classes[own] for own in scores.argmax(axis=1)]


def test_what_evidently_is_given_is_bounded(given):
    rng = np.random.default_rng(0)
    table = pl.DataFrame({f"x{number}": rng.normal(size=10_500) for number in range(55)})
    table = table.with_columns(shop=pl.Series([f"s{own}" for own in rng.integers(0, 300, 10_500)]))
    baseline, _ = build_baseline(table, Options(), None)
    rows = baseline.reference.slice(0, 500)
    unfit = {"x0": pl.lit(None, pl.Float64), "x1": pl.lit(1e17)}
    rows = type(rows)(rows.facts, rows.features.with_columns(**unfit))
    html = evidently_report.render(baseline, rows, "wide", first=["shop"]).decode()
    assert len(given) == 48
    assert (len(given["shop"]), given["shop"].n_unique()) == (10_000, 51)
    assert "50 of the 56 features" in html
    assert "can bin: &#x27;x0" in html


@pytest.mark.slow
def test_the_service_and_its_workers_load_neither_evidently_nor_mlflow():
    """Nor scipy.stats, which would add a quarter to the start of each process."""
    code = (
        "import sys, firetower_service.app, firetower_workers.mlflow.alias_check;"
        "print({'evidently', 'mlflow', 'skops', 'scipy.stats'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
