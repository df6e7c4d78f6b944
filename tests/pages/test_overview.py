"""What the overview and the list of models say, in a real Chromium."""

import json
from datetime import datetime, timedelta
from urllib.parse import parse_qs, urlsplit

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from firetower import Client
from firetower_service.pages.filters import number
from tests.support import loans
from tests.support.servers import eventually
from tests.support.service import bearer

ROW = pl.int_range(pl.len())
NEW_YEAR = datetime.fromisoformat("2023-01-01")


@pytest.fixture
def visit(shared_service, tab):
    """Opens a path, and gives the page once its charts are drawn."""
    tab.page.set_extra_http_headers(bearer(shared_service.token))

    def opened(path):
        tab.page.goto(path if path.startswith("file:") else shared_service.url + path)
        tab.page.wait_for_selector("html[data-ready]")
        return tab.page

    yield opened
    assert (tab.errors, tab.outside) == ([], [])


def load(api, name, table, reference=None, version=None, **options):
    reference = loans.reference(2000) if reference is None else reference
    api.register(name, reference, version=version, **{"features": loans.FEATURES} | options)
    api.log(name, table, version=version)
    api.wait(name, version=version)
    return Client(api.url, api.token).model(name, version)


def tile(page, label):
    return (
        page.locator(".tile", has=page.get_by_text(label, exact=True)).inner_text().split("\n")[1:]
    )


def drawn(page, about):
    return json.loads(page.get_by_role("img", name=about).get_attribute("data-chart"))


@pytest.fixture(scope="module")
def year(shared_service):
    """March has no rows, income is lost in July, and debt shifts in late December."""
    time = pl.col("timestamp")
    table = loans.loans(40 * 365).with_columns(timestamp=NEW_YEAR + pl.duration(minutes=36 * ROW))
    lost = time.is_between(pl.date(2023, 7, 5), pl.date(2023, 7, 25))
    table = table.filter(time.dt.month() != 3).with_columns(
        income=pl.when(~lost).then("income"),
        debt=pl.col("debt") + 1.5 * (time >= pl.date(2023, 12, 18)),
    )
    return load(shared_service, "year", table), table


def test_a_shift_at_the_end_of_a_year_is_first_and_marked(year, visit):
    _, table = year
    page = visit("/models/year")
    assert page.inner_text(".choices [aria-current]") == "Last 30 days"
    recent = table.filter(pl.col("timestamp") >= pl.date(2023, 12, 1))
    assert tile(page, "Predictions")[0] == f"{len(recent):,}"
    reference = loans.reference(2000)
    value, _, usual = tile(page, "ROC AUC")
    for text, rows in ((value, recent), (usual.removeprefix("Reference "), reference)):
        assert float(text) == pytest.approx(roc_auc_score(rows["label"], rows["score"]), abs=2e-3)
    assert "?" not in page.get_by_role("link", name="X-ray").get_attribute("href")

    for path in ("/models/year", "/models/year?range=all"):
        heading = visit(path).locator("#features h3").first.inner_text()
        assert heading.startswith("debt")
        assert "Open incident" in heading
        assert tile(page, "Drifted features")[0] != "0"
    assert tile(page, "Predictions")[0] == f"{len(table):,}"


def test_a_past_month_counts_its_own_incidents(year, visit):
    july = [each for each in year[0].incidents() if each.opened_at.month == 7]
    assert july
    assert all(each.resolved_at for each in july)
    critical = sum(each.severity == "critical" for each in july)
    page = visit("/models/year?start=2023-07-01&end=2023-08-01")
    assert tile(page, "Incidents") == [str(len(july)), f"{critical} critical, 0 still open"]


def test_a_chart_has_many_points_a_gap_and_marks_and_zooms_by_dragging(year, visit):
    page = visit("/models/year?range=all")
    traces = drawn(page, "ROC AUC over time")["data"]
    realised = next(each for each in traces if each["name"] == "Realised")
    assert len(realised["x"]) > 50
    assert datetime.fromisoformat(realised["x"][5]).strftime("%a %H") == "Thu 12"  # mid-week
    bands = [each["x"] for each in traces if each.get("fill")]
    assert bands
    assert not any(min(band) < "2023-03-15" < max(band) for band in bands)
    marks = [each["customdata"][0] for each in traces if each.get("yaxis") == "y2"]
    assert sorted(marks) == sorted(f"models/year/incidents/{i.id}" for i in year[0].incidents())

    plot = page.get_by_role("img", name="ROC AUC over time").locator(".nsewdrag").first
    plot.scroll_into_view_if_needed()
    box = plot.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.75, box["y"] + 20, steps=3)
    with page.expect_navigation():
        page.mouse.up()
    query = parse_qs(urlsplit(page.url).query)
    for edge, share in (("start", 0.5), ("end", 0.75)):
        expected = NEW_YEAR + share * timedelta(365)
        assert abs(datetime.fromisoformat(query[edge][0]) - expected) < timedelta(3)


def test_the_list_shows_a_models_trend(year, visit):
    trend = eventually(lambda: visit("/?q=year").locator("svg.trend").all())[0]
    assert "ROC AUC and predictions for each day, 1 Dec 2023 to 31 Dec 2023" in trend.text_content()
    assert (
        trend.locator("rect").count() == trend.locator("path").get_attribute("d").count("h") == 31
    )


@pytest.mark.parametrize("tail", ["", "/predictions", "/audit-log", "/performance"])
def test_a_reversed_range_keeps_the_form(year, visit, tail):
    page = visit(f"/models/year{tail}?start=2023-08-01&end=2023-07-01")
    assert "ends before it starts" in page.get_by_role("alert").inner_text()
    assert page.get_by_label("Until").is_visible()
    assert page.input_value("[name=start]:visible").startswith("2023-08-01")


def test_fairness_shows_the_ratio_behind_the_verdict_and_bands_in_order(shared_service, visit):
    """93% of f and 84% of m get 1. Three rows are under 9 years old."""
    name = "a-name-that-goes-on-" * 8
    table = loans.loans(2000).with_columns(
        sex=pl.when(ROW < 1000).then(pl.lit("f" + name)).otherwise(pl.lit("m")),
        age=pl.when(ROW < 3).then(5.0).otherwise(10.0 + ROW * 7 % 120),
        score=pl.when(160 - 90 * (ROW < 1000) > ROW % 1000).then(0.2).otherwise(0.8),
    )
    groups = {"sex": {}, "age": {"bands": [9, 25, 100]}}
    load(shared_service, "fair", table, table.drop("id", "timestamp"), groups=groups, favourable=0)
    page = visit("/models/fair")
    card = page.locator("section", has=page.get_by_role("heading", name="Fairness by sex")).first
    assert "Four-fifths rule: fail" in card.inner_text()
    first = card.locator(".gaps tr").first
    assert f"{0.07 / 0.16:.3f}" in first.inner_text()
    assert f"Lowest for f{name}, against m" in " ".join(first.inner_text().split())
    assert f"{0.84 / 0.93:.3f}" not in card.inner_text()
    card.locator("summary").click()
    assert card.locator(".scroll").evaluate_all(
        "all => all.every(e => e.scrollWidth <= e.clientWidth)"
    )

    ages = page.locator("section", has=page.get_by_role("heading", name="Fairness by age")).first
    chart = ages.get_by_role("img", name="Favourable rate by group")
    assert chart.locator(".ytick").all_text_contents() == ["<9 (3 rows)", "9-25", "25-100", ">=100"]
    assert "Too small" in chart.locator(".legend").text_content()


def test_another_versions_incident_and_newer_traffic_are_named(shared_service, visit, tmp_path):
    load(shared_service, "twice", loans.loans(600), version="1")
    broken = loans.loans(1500, first=600).with_columns(income=pl.lit(None, pl.Float64))
    assert load(shared_service, "twice", broken, version="2").incidents()
    listed = visit("/?q=twice").inner_text(".incidents li")
    assert "in version 2:" in listed
    assert "Version 2 has newer predictions" in listed
    notice = visit("/models/twice").inner_text(".notice")
    assert "This page is of version 1. Version 2 has newer predictions" in notice
    assert "open incident" in notice
    page = visit("/models/twice?version=2")
    assert "This page is of" not in page.inner_text("main")

    client = Client(shared_service.url, shared_service.token)
    client.model("twice").save_report(tmp_path / "old.html")
    assert visit((tmp_path / "old.html").as_uri()).locator(".notice").all_inner_texts() == [notice]
    (warning,) = client.model("twice").report().warnings
    assert "of version 1, the default. Version 2 has newer predictions" in warning
    assert client.model("twice", "1").report().warnings == []


def test_a_sum_stands_beside_the_references_for_as_many_rows(shared_service, visit):
    table = loans.loans(3000, 5)
    load(shared_service, "summed", table, metrics={"owed": {"sum": "abs(debt)"}})
    mean = loans.reference(2000)["debt"].abs().mean()
    page = visit("/models/summed")
    assert page.inner_text("#metrics td.n").split()[0] == number(3000 * mean)
    rows = drawn(page, "Predictions over time")["data"][-1]["y"]
    usual = next(own for own in drawn(page, "owed by period")["data"] if "Reference" in own["name"])
    assert usual["y"] == pytest.approx([count * mean for count in rows])


def test_a_period_with_two_labels_does_not_flatten_the_chart(shared_service, visit):
    def table(rows, seed):
        made = loans.loans(rows, seed).drop("score")
        return made.with_columns(prediction="income", label=pl.col("income") + pl.col("debt"))

    live = table(960, 1).with_columns(
        timestamp=NEW_YEAR + pl.duration(minutes=45 * ROW), label=pl.when(ROW < 642).then("label")
    )
    load(shared_service, "late", live, table(600, 2).drop("id", "timestamp"))
    page = visit("/models/late?range=all")
    traces = drawn(page, "Mean absolute error over time")["data"]
    realised = next(each["y"] for each in traces if each["name"] == "Realised")
    highest = max(filter(None, realised))
    assert max(y for each in traces if each.get("fill") for y in each["y"]) > 4 * highest
    chart = page.get_by_role("img", name="Mean absolute error over time")
    assert highest < chart.evaluate("chart => chart.layout.yaxis.range[1]") < 2.5 * highest


def test_labels_of_one_class_and_an_accuracy_just_short_of_one(shared_service, visit):
    table = loans.loans(3000).with_columns(label=1, score=0.9 - 0.8 * (ROW == 7))
    model = load(shared_service, "ones", table)
    page = visit("/models/ones")
    assert tile(page, "ROC AUC")[:2] == ["–", model.report().performance.roc_auc.reason]
    assert "0.99967" in page.locator("#performance tr", has_text="Accuracy").inner_text()


def test_after_a_new_baseline_the_list_says_what_is_awaited(shared_service, visit):
    model = load(shared_service, "adopted", loans.loans(3000))
    model.adopt_baseline()
    reasons = {
        each["reason"]
        for each in shared_service.wait("adopted")["detectors"].values()
        if each["state"] == "waiting"
    }
    said = visit("/?q=adopted").inner_text(".incidents li p")
    assert said in reasons
    marks = drawn(visit("/models/adopted"), "Predictions over time")["layout"]["annotations"]
    assert [each["text"] for each in marks] == ["Baseline 2"]


def test_the_file_has_every_feature_and_spells_years_and_dates(shared_service, visit, tmp_path):
    rng = np.random.default_rng(0)

    def table(rows, later):
        numbers = pl.DataFrame(rng.normal(size=(rows, 26)), schema=[f"x{n}" for n in range(26)])
        days = pl.Series(rng.integers(0, 9000, rows) + 6000 * later)
        return numbers.with_columns(
            built=rng.integers(1920, 1980, rows) + 30 * later,
            born=pl.datetime(1975, 1, 1) + pl.duration(days=days),
        )

    reference = table(1001, 0)
    model = load(shared_service, "filed", table(1500, 1), reference, features=None)
    model.save_report(tmp_path / "report.html")
    page = visit((tmp_path / "report.html").as_uri())
    assert page.locator("#features article").count() == 28
    last = page.locator("#features details").last
    last.locator("summary").click()
    last.locator(".drawn").wait_for()
    assert "1,9" not in page.inner_text("#features")

    told = {f["subject"]: f["summary"] for i in model.incidents() for f in i.evidence["findings"]}
    assert "built has a median of 19" in told["built"]
    assert "born has a median of " in told["born"]
    assert f"{reference['born'].median():%b %Y} in the reference" in told["born"]
