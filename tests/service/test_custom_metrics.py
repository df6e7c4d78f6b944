"""A lender's metrics on public data equal pandas', wherever they show."""

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

from firetower import Client, Monitor
from firetower_service.cli.views.report import show_report
from tests.pages.test_browser import sign_in
from tests.support.lending import values

pytestmark = pytest.mark.slow


def deployed(frame, features, label, training):
    """The tree, its reference, and the later rows with their ids, times and scores."""
    tree = DecisionTreeClassifier(max_depth=4, random_state=0)
    tree.fit(frame[:training][features], frame[:training][label])
    frame = frame.assign(
        id=frame.index.astype(str),
        timestamp=pd.date_range("2025-01-01", periods=len(frame), freq="10min", tz="UTC"),
        score=tree.predict_proba(frame[features])[:, 1],
    )
    return tree, frame[training : training + 2000], frame[training + 2000 :]


def test_taiwan_in_reports_series_pages_and_lookups(
    shared_service, real_data, tab, capsys, tmp_path
):
    label, frame = "default.payment.next.month", pd.read_csv(real_data / "taiwan_credit.csv.gz")
    tree, reference, live = deployed(frame, ["PAY_0", "LIMIT_BAL", "AGE"], label, 16_000)
    options = {"label": label, "metadata": ["BILL_AMT1"], "segments": ["EDUCATION"]}
    options["metrics"] = {
        "lost": {"sum": f"CASE WHEN decision = 0 AND {label} = 1 THEN GREATEST(BILL_AMT1, 0) END"},
        "used": {"ratio": ["BILL_AMT1", "LIMIT_BAL"]},
    }

    def expected(rows):
        lost = rows.BILL_AMT1.clip(lower=0)[(rows.score <= 0.5) & (rows[label] == 1)].sum()
        return pytest.approx({"lost": lost, "used": rows.BILL_AMT1.sum() / rows.LIMIT_BAL.sum()})

    client = Client(shared_service.url, shared_service.token)
    model = client.register("taiwan", reference, tree, **options)
    model.log(live.drop(columns=label))
    model.log_labels(live[["id", label]])
    model.wait()
    for report in (model.report(), Monitor(reference, tree, **options).report(live)):
        assert values(report.metrics) == expected(live)
        graduates = report.segments["EDUCATION"].values["1"]
        assert values(graduates.metrics) == expected(live[live.EDUCATION == 1])
    june = model.report(start="2025-06-01", end="2025-07-01", where={"EDUCATION": 2})
    assert values(june.metrics) == expected(live.query("timestamp.dt.month == 6 & EDUCATION == 2"))

    series = {(s.name, s.labels.get("metric")): s.value for s in shared_service.samples("taiwan")}
    for name in options["metrics"]:
        window = live[-int(series["firetower_metric_rows", name]) :]
        assert series["firetower_metric_value", name] == pytest.approx(
            expected(window).expected[name]
        )
    show_report(model.report())
    assert f"{expected(live).expected['lost']:,.0f} [" in capsys.readouterr().out

    row = live.iloc[0]
    assert model.explain(row.id).metadata == {"BILL_AMT1": row.BILL_AMT1}
    model.export(tmp_path / "rows.parquet")
    model.export_explanations(tmp_path / "why.parquet")
    for file, column in (("rows", "BILL_AMT1"), ("why", "metadata:BILL_AMT1")):
        assert pd.read_parquet(tmp_path / f"{file}.parquet")[column].sum() == live.BILL_AMT1.sum()

    sign_in(tab.page, shared_service, "/models/taiwan")
    assert "SUM(BILL_AMT1) / SUM(LIMIT_BAL)" in tab.page.locator("#metrics").inner_text()
    tab.page.get_by_role("img", name="lost by period").locator("svg").first.wait_for()
    assert (tab.errors, tab.outside) == ([], [])


def test_bank_with_words_for_labels_and_dots_in_names(shared_service, real_data):
    frame = pd.read_csv(real_data / "bank-additional-full.csv.gz", sep=";")
    _, reference, live = deployed(frame, ["age", "campaign", "euribor3m"], "y", 28_000)
    options = {"label": "y", "positive": "yes", "threshold": 0.05, "metadata": ["duration"]}
    options["features"] = ["age", "contact", "emp.var.rate"]
    options["costs"] = {"false_positive": "duration / 60", "false_negative": 40}
    options["metrics"] = {
        "seconds_a_sale": {"ratio": ["duration", "y = 'yes'"]},
        "mobile": {"mean": "IF(contact = 'cellular', emp.var.rate * score, NULL)"},
    }
    called, sold = live.score >= 0.05, live.y == "yes"
    cost = np.where(sold, 40 * ~called, live.duration / 60 * called).mean()
    expected = {
        "seconds_a_sale": live.duration.sum() / sold.sum(),
        "mobile": (live["emp.var.rate"] * live.score)[live.contact == "cellular"].mean(),
    }
    model = Client(shared_service.url, shared_service.token).register("bank", reference, **options)
    model.log(live)
    model.wait()
    for report in (model.report(), Monitor(reference, **options).report(live)):
        assert values(report.metrics) == pytest.approx(expected)
        assert report.costs.cost.value == pytest.approx(cost)
