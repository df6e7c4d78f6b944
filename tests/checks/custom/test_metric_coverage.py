"""The intervals of metrics and of costs by row hold the truth in 93% of simulations."""

import numpy as np
import polars as pl
import pytest

from firetower.checks.evaluation import assess, summarise
from firetower.checks.registry import aggregators_of
from tests.checks.test_coverage import figures_of, shortfalls
from tests.support.monitored import completed, monitor_of, predictions

pytestmark = pytest.mark.slow

CHECKS = ["metrics", "costs"]
METRICS = {
    "share": {"mean": "decision = 0"},
    "amount": {"mean": "amount"},
    "total": {"sum": "amount"},
    "rare_loss": {"sum": "amount * label * (score < 0.2)"},
    "profit": {"mean": "IF(label = 1 AND score < 0.2, -amount, 0.05 * amount)"},
    "loss_rate": {"ratio": ["amount * label", "amount"]},
    "rare_loss_rate": {"ratio": ["amount * label * (score < 0.2)", "amount * (score < 0.2)"]},
}


def population(rows, seed, spread):
    amounts = np.random.default_rng([seed, 1]).lognormal(7, spread, rows)
    return predictions("binary", rows, seed).with_columns(amount=pl.Series(amounts))


@pytest.mark.parametrize(
    ("size", "spread", "weight"),
    [(30, 1, None), (100, 1.5, "w"), (300, 0.3, None), (1000, 2, None), (3000, 1, "w")],
)
@pytest.mark.exhaustive(but="100-1.5-w")
def test_intervals_cover_skewed_amounts_and_rare_losses(size, spread, weight):
    options = {"metadata": ["amount"], "metrics": METRICS, "weight": weight}
    options["costs"] = {"false_positive": "0.1 * amount", "false_negative": "amount"}
    monitor = monitor_of("binary", population(2000, 9, spread), **options)
    rows, rng = completed(monitor, population(50_000, 0, spread)), np.random.default_rng(size)

    def report(rows):
        summaries = summarise(monitor.baseline, rows, aggregators_of(CHECKS))
        found = assess(monitor.baseline, summaries, start=None, end=None, now=0, checks=CHECKS)
        return {"metrics": found.to_dict()["metrics"], "cost": found.costs.cost.to_dict()}

    truth = figures_of(report(rows))
    for name in ("total", "rare_loss"):
        truth["metrics", name] *= size / len(rows)
    assert shortfalls(truth, lambda _: report(rows.take(rng.integers(0, len(rows), size)))) == {}
