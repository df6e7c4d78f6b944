"""The page of two versions in Chromium, against scikit-learn on the rows that it must pair."""

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from tests.support import loans
from tests.support.browsing import PHONE, click, loaded

WORSE = (pl.col("score") + (pl.col("debt") * 40).sin().abs()) / 2


@pytest.fixture
def page(admin_tab):
    admin_tab.page.set_viewport_size(PHONE)
    return admin_tab.page


@pytest.fixture
def compared(shared_service, model_name, page):
    api = shared_service
    for version in "12":
        options = loans.OPTIONS | {"version": version, "shadow": version == "2"}
        api.register(model_name, loans.reference(), **options)

    def paired(logs, labelled):
        for version, rows in logs.items():
            rows = rows.with_columns(score=WORSE) if version == "2" else rows
            api.log(model_name, rows.drop("label"), version=version)
        api.label(model_name, labelled.select("id", "label"))
        for version in logs:
            api.wait(model_name, version=version)
        page.goto(f"{api.url}/models/{model_name}/versions")
        text = loaded(page)
        cells = page.locator("#paired tr", has_text="ROC AUC").locator("td").all_inner_texts()
        scores = labelled["score"], labelled.select(WORSE).to_series()
        expected = [roc_auc_score(labelled["label"], own) for own in scores]
        assert list(map(float, cells[:2])) == pytest.approx(expected, abs=2e-3)
        assert cells[-1] == "Version 1"
        assert page.locator("#paired .scroll").evaluate("own => own.scrollWidth <= own.clientWidth")
        assert f"{labelled.height:,} of them labelled" in text
        assert f"latest {labelled.height:,} labelled rows that both scored" in text

    return paired


def test_rows_without_timestamps_are_paired_if_the_shadow_logs_first(compared):
    rows = loans.loans(800).drop("timestamp")
    compared(dict.fromkeys("21", rows), rows)


def test_labels_on_only_the_oldest_ids_are_found(compared):
    rows = loans.loans(7000)
    compared(dict.fromkeys("12", rows), rows[:2000])


def test_they_are_paired_if_it_logs_last_and_a_reversed_range_keeps_the_form(compared, page):
    rows = loans.loans(800).drop("timestamp")
    compared(dict.fromkeys("12", rows), rows)
    page.get_by_label("From").fill("2024-01-02T00:00")
    page.get_by_label("Until").fill("2024-01-01T00:00")
    assert "ends before it starts" in click(page, "Compare")
    assert page.get_by_label("From").input_value().startswith("2024-01-02")
    assert "On 800 ids" in loaded(page)


def test_a_shadow_that_was_given_only_the_oldest_ids_later_on_is_paired(compared, monkeypatch):
    monkeypatch.setattr("firetower.store.queries.paired.MOST_BLOCKS", 1)
    rows = loans.loans(2500).drop("timestamp")
    compared({"1": rows, "2": rows[:600]}, rows[:600])
