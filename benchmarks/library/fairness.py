"""S5: fairness over two attributes and their intersection, against Fairlearn's MetricFrame."""

from collections.abc import Iterable

import numpy as np
import polars as pl
from fairlearn import metrics
from sklearn.metrics import precision_score

from benchmarks.harness import Row, faster, in_turn
from firetower import Monitor

ROWS = 100_000
RATES = {
    "selection_rate": metrics.selection_rate,
    "true_positive_rate": metrics.true_positive_rate,
    "false_positive_rate": metrics.false_positive_rate,
    "false_negative_rate": metrics.false_negative_rate,
    "precision": precision_score,
}


def table(seed: int) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    score = rng.beta(2, 3, ROWS)
    return pl.DataFrame(
        {
            "sex": rng.choice(["female", "male"], ROWS),
            "race": rng.choice(list("abcde"), ROWS, p=[0.5, 0.25, 0.15, 0.07, 0.03]),
            "score": score,
            "label": (rng.random(ROWS) < score).astype(int),
        }
    )


def run() -> Iterable[Row]:
    monitor, current = Monitor(table(1), groups=["sex", "race"]), table(2)
    labels, decisions = current["label"].to_numpy(), (current["score"] >= 0.5).cast(int).to_numpy()
    attributes = current.select("sex", "race").to_pandas()

    def fairlearn():
        # One frame, of the intersection alone: the least that gives these rates.
        return metrics.MetricFrame(
            metrics=RATES, y_true=labels, y_pred=decisions, sensitive_features=attributes
        ).by_group

    ours, theirs = in_turn(
        lambda: monitor.report(current, checks=["fairness"]), fairlearn, weigh=True
    )
    groups = ours.result.fairness["sex & race"].groups
    for names, expected in theirs.result.iterrows():
        found = [getattr(groups[" & ".join(names)], rate).value for rate in RATES]
        np.testing.assert_allclose(found, expected, atol=1e-9)
    work = "Fairness by two attributes and their intersection, with intervals, 100,000 rows"
    yield faster("S5", work, ours, ("Fairlearn, no intervals", theirs), 100)
