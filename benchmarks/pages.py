"""Each page's response, against an explanation lookup on the same service."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import count

import numpy as np
import polars as pl

from benchmarks.deployment import DATABASES, deploy
from benchmarks.harness import Row, duration, in_turn
from benchmarks.lookup import look_up
from benchmarks.traffic import ROWS, ids, send, traffic

REPEATS = 15
AT_MOST = 20
_PAGE = "/models/flights"
_SHADOWED_ROWS = 10_000


def labelled(table: pl.DataFrame, label: str, rng: np.random.Generator) -> pl.DataFrame:
    """Outcomes follow the scores, except for one carrier's: the pages need an incident."""
    chance = table["score"].to_numpy() + 0.3 * (table["carrier"] == "DL").to_numpy()
    return table.with_columns(pl.Series(label, (rng.random(len(table)) < chance).astype(int)))


def with_outage(requests: Iterator[pl.DataFrame], feature: str) -> Iterator[pl.DataFrame]:
    """The second request lacks a feature, for an incident with a chart."""
    for number, table in enumerate(requests):
        yield (
            table.drop("score").with_columns(table[feature].clear(len(table)))
            if number == 1
            else table
        )


def addresses(incident: str, outage: str, id: Callable[[], str]) -> dict[str, Callable[[], str]]:
    """No id is asked for twice. A range's end moves on each time, so that no cache can answer."""
    days, week = count(), "start=2024-01-28"  # what the overview opens on, with 1M rows

    def end() -> str:
        return f"end={datetime(2100, 1, 1, tzinfo=UTC) + timedelta(next(days)):%Y-%m-%d}"

    return {
        "Models": lambda: "/",
        "Model": lambda: f"{_PAGE}?{end()}",
        "Model's charts over time": lambda: f"{_PAGE}/trend?metric=roc_auc&{end()}",
        "Model's last week": lambda: f"{_PAGE}?{week}&{end()}",
        "Last week's charts": lambda: f"{_PAGE}/trend?metric=roc_auc&{week}&{end()}",
        "Last week's finer charts": lambda: f"{_PAGE}/trend?metric=roc_auc&fine=1&{week}&{end()}",
        "Versions": lambda: f"{_PAGE}/versions?{end()}",
        "Versions' paired figures": lambda: f"{_PAGE}/versions/paired?other=2",
        "Incidents": lambda: f"{_PAGE}/incidents",
        "Incident": lambda: f"{_PAGE}/incidents/{incident}",
        "Incident of a feature": lambda: f"{_PAGE}/incidents/{outage}",
        "That incident's chart": lambda: f"{_PAGE}/incidents/{outage}/feature",
        "Settings": lambda: f"{_PAGE}/settings",
        "Rules": lambda: f"{_PAGE}/rules",
        "Maintenance": lambda: f"{_PAGE}/maintenance",
        "Baseline": lambda: f"{_PAGE}/baseline",
        "Promotion": lambda: f"{_PAGE}/promote?version=2",
        "Tokens": lambda: "/tokens",
        "Search": lambda: f"{_PAGE}/predictions?condition=carrier%3DDL&outcome=wrong",
        "Prediction": lambda: f"{_PAGE}/predictions?id={id()}",
        "What-if": lambda: f"{_PAGE}/predictions?id={id()}&f=carrier&v=HA",
        "X-ray": lambda: f"{_PAGE}/xray",
    }


def measure(database: str) -> Iterator[Row]:
    source, rng = traffic(), np.random.default_rng(0)
    numbers = iter(rng.permutation(ROWS).tolist())
    with deploy(database) as deployment:
        model, shadow = (source.register(deployment.client, "flights", version=v) for v in "12")
        requests = (labelled(table, source.label, rng) for table in source.requests(0, ROWS))
        send(model, with_outage(requests, source.features[0]))
        send(shadow, source.requests(max(ROWS - _SHADOWED_ROWS, 0), ROWS))
        for version in (model, shadow):
            version.wait(3600)
            version.xray()
        newest = {each.kind: each.id for each in reversed(model.incidents())}
        pages = addresses(
            newest["concept_drift"], newest["data_quality"], lambda: ids([next(numbers)])[0]
        )
        for name, address in pages.items():
            page, lookup = in_turn(
                lambda address=address: deployment.get(address()),
                lambda: look_up(deployment, next(numbers)),
                repeats=REPEATS,
            )
            ratio = page.seconds / lookup.seconds
            yield Row(
                "pages",
                f"{name}, {ROWS:,} rows stored, {database}",
                duration(page.seconds),
                f"Explanation lookup {duration(lookup.seconds)}",
                ratio,
                f"at most {AT_MOST}×",
                ratio <= AT_MOST,
            )


def run() -> Iterator[Row]:
    for database in DATABASES:
        yield from measure(database)
