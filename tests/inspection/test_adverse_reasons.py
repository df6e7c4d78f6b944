"""Adverse reasons, against a linear model's own coefficients, and through every interface."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor

from firetower import Client, Monitor
from firetower.contract.errors import InvalidInputError
from tests.support.surrogates import FEATURES, applicants, with_outputs

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(RANDOM.normal(size=(400, 4)), columns=["income", "debt", "arrears", "=age"])
RISK = TABLE.to_numpy() @ [-1.5, 1, 0.7, -0.4] + RANDOM.normal(size=400)
BINARY = LogisticRegression().fit(TABLE, np.where(RISK > 0, "decline", "approve"))
CODES = {"R2": {"features": ["debt", "arrears"], "text": "Debts"}}
ROWS = range(12)


def terms(model, row):
    """(outputs, features)."""
    return np.atleast_2d(model.coef_) * (TABLE.iloc[row] - TABLE.mean()).to_numpy()


def against(harms):
    return [name for name in sorted(harms, key=harms.get, reverse=True) if harms[name] > 0]


def adverse(monitor, row):
    return monitor.explain(TABLE[row : row + 1], include=["adverse_reasons"]).adverse_reasons


@pytest.mark.parametrize("positive", ["approve", "decline"])
def test_only_what_counted_against_is_listed_with_groups_by_their_sum(positive):
    monitor = Monitor(TABLE, BINARY, positive=positive, favourable="approve", reason_codes=CODES)
    for row in ROWS:
        income, debt, arrears, age = terms(BINARY, row)[0]
        harms = {"income": income, "Debts": debt + arrears, "=age": age}
        reasons = adverse(monitor, row)
        assert [reason.text for reason in reasons] == against(harms)
        for reason in reasons:
            sign = 1 if positive == "decline" else -1
            assert reason.contribution == pytest.approx(sign * harms[reason.text])
            if reason.code:
                assert reason.feature == ("debt" if debt > arrears else "arrears")
                assert reason.value == TABLE[reason.feature][row]


def test_among_several_classes_what_helped_the_rival_counts_against():
    model = LogisticRegression().fit(TABLE, np.array(["a", "b", "c"])[np.digitize(RISK, [-1, 1])])
    monitor = Monitor(TABLE, model, favourable="b")
    for row in ROWS:
        scores = model.predict_proba(TABLE[row : row + 1])[0]
        lost = terms(model, row)[0 if scores[0] > scores[2] else 2] - terms(model, row)[1]
        harms = dict(zip(TABLE, lost, strict=True))
        assert [reason.feature for reason in adverse(monitor, row)] == against(harms)


@pytest.mark.parametrize(("favourable", "sign"), [("higher", -1), ("lower", 1)])
def test_a_regression_has_a_favourable_direction(favourable, sign):
    model = LinearRegression().fit(TABLE, RISK)
    monitor = Monitor(TABLE, model, favourable=favourable)
    for row in ROWS:
        harms = dict(zip(TABLE, sign * terms(model, row)[0], strict=True))
        assert [reason.feature for reason in adverse(monitor, row)] == against(harms)


def test_the_favourable_decision_is_never_guessed():
    with pytest.raises(InvalidInputError, match=r"option `favourable`.*'approve'"):
        adverse(Monitor(TABLE, BINARY), 0)


@pytest.mark.parametrize(
    ("codes", "message"),
    [
        ({"A": {"features": "incom"}}, "'incom' is not a feature"),
        ({"A": {"features": "debt"}, "B": {"features": ["debt"]}}, "would count twice"),
        ({"A": {"features": []}}, "at least 1"),
        ({"A": {"features": "debt", "text": "x" * 501}}, "500"),
    ],
)
def test_codes_that_cannot_work_are_refused(codes, message):
    with pytest.raises(InvalidInputError, match=message):
        Monitor(TABLE, BINARY, reason_codes=codes)


def test_the_arithmetic_from_margin_to_score():
    row = TABLE[:1]
    margin = BINARY.decision_function(row)[0]
    said = Monitor(TABLE, BINARY).explain(row, include=["reasons"]).margin_to_output
    assert said.endswith(f"1 / (1 + exp({-margin:.4g})) = {expit(margin):.4g}.")
    counts = PoissonRegressor().fit(TABLE, np.exp(RISK / 3))
    said, value = Monitor(TABLE, counts).explain(row, include=["reasons"]), counts.predict(row)[0]
    assert said.margin_to_output.endswith(f"exp({np.log(value):.4g}) = {value:.4g}.")


def test_an_edit_reaches_explanations_and_the_export(shared_service, model_name, tmp_path):
    with Client(shared_service.url, shared_service.token) as client:
        model = client.register(model_name, TABLE, estimator=BINARY)
        model.log(TABLE[:30].assign(id=range(30)))
        with pytest.raises(InvalidInputError, match="favourable"):
            model.explain(0, include=["adverse_reasons"])
        model.edit(favourable="approve", reason_codes={"-2": CODES["R2"]})
        table = pl.read_parquet(model.export_explanations(tmp_path / "all.parquet"))
        for line in table.iter_rows(named=True):
            reasons = model.explain(line["id"], include=["adverse_reasons"]).adverse_reasons
            safe = [reason.text.replace("=", "'=") for reason in reasons]
            assert [line[f"adverse_reason:{n}"] for n in (1, 2, 3, 4)] == [*safe, *[None] * 4][:4]
            for rank, reason in enumerate(reasons, 1):
                assert line[f"adverse_code:{rank}"] == (reason.code and "'-2")
                assert line[f"adverse_contribution:{rank}"] == pytest.approx(reason.contribution)
        assert set(table["adverse_reason:1"]) >= {"'=age", "Debts", "income"}
        changed = model.what_if({"income": -9}, id=0, include=["adverse_reasons"])
        assert changed.adverse_reasons[0].feature == "income"
        empty = model.export_explanations(tmp_path / "none.parquet", min_score=1)
        assert pl.read_parquet(empty).schema == table.schema


def test_a_row_that_a_surrogate_does_not_follow_gets_none(shared_service, model_name, tmp_path):
    reference, live = (with_outputs("binary", applicants("binary", n, n)) for n in (1000, 40))
    worst = live.nsmallest(1, "score")
    live = pd.concat([live, worst.assign(id="odd", score=0.999)])
    with Client(shared_service.url, shared_service.token) as client:
        model = client.register(model_name, reference, features=FEATURES, favourable="yes")
        model.log(live)
        model.wait()
        odd = model.explain("odd", include=["adverse_reasons"])
        assert (odd.adverse_reasons, bool(odd.withheld)) == ([], True)
        table = pl.read_parquet(model.export_explanations(tmp_path / "all.parquet"))
        assert table.filter(~pl.col("followed"))["adverse_reason:1"].is_null().all()
        assert table.filter("followed")["adverse_reason:1"].is_not_null().any()
