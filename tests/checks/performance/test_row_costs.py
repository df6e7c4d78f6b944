"""Costs whose prices are columns, against pandas."""

import numpy as np
import pytest

from firetower.contract.errors import InvalidInputError
from tests.support.lending import lender, loans


def cost_at(frame, threshold):
    flagged = frame.score >= threshold
    paid = np.where(frame.label == 1, frame.amount * ~flagged, 0.2 * frame.amount * flagged)
    return np.average(paid, weights=frame.w)


def test_the_cost_and_the_best_threshold_go_by_each_rows_price():
    costs = {"false_positive": "0.2 * amount", "false_negative": "amount"}
    table = loans(800)
    found = lender(weight="w", costs=costs).report(table, checks=["costs"]).costs
    frame = table.to_pandas().dropna()
    assert found.rows_without_price == table["label"].count() - len(frame)
    assert found.cost.value == pytest.approx(cost_at(frame, 0.5))
    assert found.best_cost.value == pytest.approx(cost_at(frame, found.best_threshold))
    assert found.best_cost.value == pytest.approx(min(cost_at(frame, t) for t in frame.score))


def test_constant_expressions_cost_what_the_numbers_do():
    first, second = (
        lender(costs={"false_positive": 1, "false_negative": price}).report(loans(500)).costs
        for price in (3, "1 + 2")
    )
    assert second.cost.value == pytest.approx(first.cost.value)
    assert second.best_cost.value == pytest.approx(first.best_cost.value)


@pytest.mark.parametrize(
    ("price", "message"), [("amuont", "Did you mean 'amount'"), ("decision", "cannot read")]
)
def test_a_bad_price_is_refused(price, message):
    with pytest.raises(InvalidInputError, match=message):
        lender(costs={"false_positive": 1, "false_negative": price})
