"""Models whose detail pages have something to show, and a way to read those pages' charts."""

import json
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from firetower import Client
from tests.support import contents, loans
from tests.support.pages import CATEGORY, FEATURE, GROUP, fitted, hostile

START = datetime.fromisoformat("2023-03-01")
ROW = pl.int_range(pl.len())
DAILY_ROWS, DAYS, FAULT_DAY = 200, 20, 14
DAY = ROW // DAILY_ROWS
TIMES = (START + timedelta(days=1) / DAILY_ROWS * ROW).alias("timestamp")
METRIC = "declined"
CLASSES = [f"class {number:02}" for number in range(39)] + [CATEGORY]


def _loaded(api, name, reference, live, estimator=None, **options):
    api.register(name, reference, estimator, **options)
    api.log(name, live)
    api.wait(name)
    return Client(api.url, api.token).model(name)


def lending(api):
    """In the last days one region loses its debts, and its outcomes turn. One group is tiny."""
    from sklearn.ensemble import RandomForestClassifier

    features = ["income", FEATURE, "region"]
    forest = RandomForestClassifier(5, max_depth=4, random_state=0)
    forest = fitted(forest, hostile(loans.loans(600, 200)))

    def scored(rows):
        return rows.with_columns(score=forest.predict_proba(rows[features].to_pandas())[:, 1])

    hit = (DAY >= FAULT_DAY) & (pl.col("region") == CATEGORY)
    live = hostile(loans.loans(DAILY_ROWS * DAYS, 1)).with_columns(
        TIMES,
        pl.when(~hit).then(pl.col(FEATURE)),
        label=pl.when(hit).then(1 - pl.col("label")).otherwise("label"),
        sex=pl.when(ROW % 400 == 0).then(pl.lit("x")).otherwise("sex"),
    )
    live = scored(live)
    rules = [
        {"name": "sure", "metric": "performance.accuracy", "below": 0.1},
        {"name": GROUP, "metric": "performance.accuracy", "below": 0.6, "window": 200},
        {"name": "declines", "metric": f"metrics.{METRIC}", "above": 0.9},
    ]
    rules[1]["where"] = {"region": CATEGORY}
    model = _loaded(
        *(api, "lending", scored(hostile(loans.reference(2000))), live, forest),
        features=features,
        groups=["sex"],
        segments=["region"],
        costs={"false_positive": 1, "false_negative": 4},
        metrics={METRIC: {"mean": "decision = 1"}},
        rules=rules,
    )
    return model, live


def sorter(api):
    """Forty classes, of which the first is often taken for the second."""

    def rows(count, seed):
        rng = np.random.default_rng(seed)
        labels = rng.integers(len(CLASSES), size=count)
        odds = rng.exponential(size=(count, len(CLASSES)))
        odds[np.arange(count), np.maximum(labels, 1)] += rng.exponential(12, count)
        scores = {f"p{n}": own for n, own in enumerate((odds / odds.sum(axis=1)[:, None]).T)}
        table = loans.loans(count, seed).drop("score")
        return table.with_columns(TIMES, label=pl.Series(np.array(CLASSES)[labels]), **scores)

    live, names = rows(2000, 1), [f"p{n}" for n in range(len(CLASSES))]
    options = loans.OPTIONS | {"score": dict(zip(CLASSES, names, strict=True))}
    model = _loaded(api, "sorter", rows(1000, 2).drop("id", "timestamp"), live, **options)
    return model, live.with_columns(decision=np.array(CLASSES)[live[names].to_numpy().argmax(1)])


def tickets(api, name="tickets"):
    """A regression on a text and a vector. The texts of the second half are often empty."""

    def rows(count, seed):
        table = contents.tickets(count, seed).rename({"score": "prediction"})
        team = pl.when(ROW % 2 == 0).then(pl.lit("a / b")).otherwise(pl.lit("c"))
        noise = np.random.default_rng(seed).normal(0, 0.1, count)
        return table.with_columns(TIMES, team=team, label=pl.col("prediction") + noise)

    empty = (ROW >= 600) & (ROW % 3 == 0)
    live = rows(1200, 1).with_columns(body=pl.when(empty).then(pl.lit(" ")).otherwise("body"))
    options = {"features": ["body", "embedding", "age"], "groups": ["team"], "task": "regression"}
    return _loaded(api, name, rows(800, 2).drop("id", "timestamp"), live, **options), live


def plotted(page, heading, name="Current"):
    """The points of one line in the chart under a heading."""
    title = page.get_by_role("heading", name=heading, exact=True)
    chart = json.loads(title.locator("..").locator("[data-chart]").get_attribute("data-chart"))
    return [trace for trace in chart["data"] if trace["name"] == name][-1]
