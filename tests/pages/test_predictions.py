"""Search and a prediction's page in Chromium, with the client and the CLI beside them."""

import re
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder
from sklearn.tree import DecisionTreeClassifier

from firetower import Client
from firetower_service.cli import main
from firetower_service.pages.filters import number
from tests.pages.test_browser import follow, settled, sign_in
from tests.support import loans

LONG = "balance_of_all_revolving_accounts_over_the_last_twelve_months_in_euros"
WIDE = [LONG, *(f"x{place}" for place in range(14))]
FEATURES = ["income", "debt", "region", "opened"]
debt, opened = pl.col("debt"), pl.col("opened")


def applications(count, seed):
    random = np.random.default_rng(seed)
    days = random.integers(0, 300, count)
    return loans.loans(count, seed).with_columns(
        debt=(35 + 15 * debt).round(),
        opened=pl.Series([datetime(2022, 1, 1) + timedelta(int(day)) for day in days]),  # noqa: DTZ001
        shop=random.choice(["web", "high street"], count),
        label=pl.col("label") * pl.Series(days > 60),
    )


@pytest.fixture(scope="module")
def client(shared_service):
    with Client(shared_service.url, shared_service.token) as client:
        yield client


@pytest.fixture(scope="module")
def logged(client):
    """Fewer rows than a page of results holds."""
    reference = applications(400, 1).drop("id", "timestamp")
    model = client.register("loans", reference, features=FEATURES, segments=["shop"])
    model.log(table := applications(45, 2))
    model.wait()
    return table


def search(page, text):
    page.get_by_label("Add a condition").fill(text)
    return follow(page, page.get_by_role("button", name="Search", exact=True))


def test_conditions_find_the_same_rows_everywhere(
    shared_service, client, logged, tab, capsys, monkeypatch
):
    monkeypatch.setenv("FIRETOWER_URL", shared_service.url)
    monkeypatch.setenv("FIRETOWER_TOKEN", shared_service.token)
    page = tab.page
    sign_in(page, shared_service, "/models/loans/predictions")
    for text, expected in {
        "region = east and debt <= 44": (pl.col("region") == "east") & (debt <= 44),
        "20 < debt <= 44": debt.is_between(20, 44, "right"),
        "opened >= 2022-06-01": opened.dt.month() >= 6,
        "timestamp < 2023-11-14 22:30": pl.col("timestamp").dt.minute() < 30,
        "shop = high street": pl.col("shop") == "high street",
    }.items():
        ids = logged.filter(expected)["id"].reverse().to_list()
        assert 0 < len(ids) < len(logged)
        search(page, text)
        assert page.locator(".predictions a").all_inner_texts() == ids
        follow(page, page.locator(".chips a", has_text=text))
        assert [row.id for row in client.model("loans").search(conditions=text)] == ids
        reply = shared_service.get("loans", "/predictions", condition=text)
        assert [row["id"] for row in reply["predictions"]] == ids
        with pytest.raises(SystemExit):
            main(["search", "loans", "--condition", text, "--limit", "50", "--json"])
        assert re.findall(r"loan-\d+", capsys.readouterr().out) == ids

    search(page, "debt > a lot")
    assert page.get_by_role("alert").inner_text() == "'debt' takes a number, not 'a lot'."
    assert page.get_by_label("Condition", exact=True).input_value() == "debt > a lot"


def test_a_pasted_id_opens_and_its_date_is_a_date(shared_service, client, logged, tab):
    page = tab.page
    sign_in(page, shared_service, "/models/loans/predictions")
    page.get_by_label("A prediction's id").last.fill("loan-7 ")
    follow(page, page.get_by_role("button", name="Open", exact=True))
    assert page.inner_text("h1") == "Prediction loan-7"
    assert f"{logged['opened'][7]:%Y-%m-%d}" in page.text_content("main")
    assert not re.search(r"\b16\d{8}\b|\de\+09", page.text_content("main"))
    assert client.model("loans").explain("loan-7 ").id == "loan-7"
    assert (tab.errors, tab.outside) == ([], [])


def test_a_what_if_claims_no_decision_until_the_cut_off_is_known(shared_service, client, tab):
    line = LogisticRegression().fit(loans.loans(400)[["income"]], loans.loans(400)["label"])
    line.coef_[:], line.intercept_[:] = 1, 0
    reference = loans.reference().select("income", "label")

    def decided(table):
        score = 1 / (1 + (-pl.col("income")).exp())
        return table.with_columns(score=score, prediction=(score >= 0.7).cast(int))

    reference = decided(reference).with_columns(prediction=(pl.col("score") >= 0.5).cast(int))
    model = client.register("cut-off", reference, line, threshold=0.5)
    incomes = [0.481, -1.0, *np.linspace(-2, 2, 50)]
    model.log(decided(loans.loans(52).select("id", income=pl.Series(incomes))))
    address = "/models/cut-off/predictions?f=income&v=0.36&id="
    sign_in(tab.page, shared_service, address + "loan-0")
    result = tab.page.inner_text(".result")
    assert "0.618 → 0.589" in result
    assert "becomes" not in result
    assert "logged with the decision 0" in result
    # This row agrees with a threshold of 0.5, but its neighbours show that there is another.
    changed = model.what_if({"income": 0.36}, id="loan-1")
    assert changed.decision is None
    assert "rows logged around it" in changed.undecided
    assert not model.flip(id="loan-1", changeable=["income"]).found

    model.edit(threshold=0.7, correct_history=True)
    tab.page.reload()
    assert "The decision stays 0" in settled(tab.page)
    assert model.flip(id="loan-1", changeable=["income"]).output_after >= 0.7
    assert (tab.errors, tab.outside) == ([], [])


def test_a_long_rule_is_printed_whole_and_its_text_finds_its_leaf(shared_service, client, tab):
    rng = np.random.default_rng(0)
    town = rng.integers(0, 60, 1240)
    table = pl.DataFrame({"town": [f"town {n:02}" for n in town], "label": (town < 30).astype(int)})
    stump = make_pipeline(OrdinalEncoder(), DecisionTreeClassifier(max_depth=1))
    stump.fit(table[:600, ["town"]].to_pandas(), table["label"][:600])
    model = client.register("towns", table[600:1200], stump)
    model.log(live := table[1200:].with_columns(id=pl.int_range(40).cast(pl.String)))
    model.wait()
    assert "…" in model.explain("0").paths[0].rule
    page = tab.page
    sign_in(page, shared_service, "/models/towns/predictions?id=0")
    printed = page.inner_text(".rule")
    page.goto(f"{shared_service.url}/models/towns/predictions")
    search(page, printed)
    same_leaf = live.filter(pl.col("label") == live["label"][0])["id"]
    assert page.locator(".predictions a").all_inner_texts() == same_leaf.reverse().to_list()


def test_a_wide_linear_model_on_a_phone(shared_service, client, tab):
    values = np.random.default_rng(0).normal(size=(900, len(WIDE))).round(2)
    label = (values @ np.linspace(3, 0.1, len(WIDE)) > 0).astype(int)
    table = pl.DataFrame(values, WIDE).with_columns(label=label)
    line = LogisticRegression().fit(table[WIDE][:500], label[:500])
    model = client.register("wide", table[500:], line)
    model.log(table.head(1).with_columns(pl.lit(2.75).alias(LONG), id=pl.lit("p")))
    page = tab.page
    page.set_viewport_size({"width": 390, "height": 800})
    sign_in(page, shared_service, "/models/wide/predictions?id=p")
    assert "tree" not in page.inner_text("#similar")
    assert any(tick.endswith("euros = 2.75") for tick in page.locator(".ytick").all_text_contents())

    page.get_by_text("All 15 features").click()
    assert sorted(page.locator("#features td:first-child").all_inner_texts()) == sorted(WIDE)
    page.get_by_text("3 more features").click()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    weakest = model.explain("p").contributions[-1].feature
    page.locator(".inputs input[name=v]").last.fill("40")
    follow(page, page.get_by_role("button", name="Recompute"))
    expected = model.what_if({weakest: 40}, id="p")
    assert page.inner_text(".result .large b") == number(expected.output)
    assert (tab.errors, tab.outside) == ([], [])
