"""Each page's response, against an explanation lookup on the same service."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import chain, count
from urllib.parse import urlencode

import numpy as np
import polars as pl

from benchmarks.deployment import DATABASES, Deployment, deploy
from benchmarks.harness import Row, Timing, duration, in_turn, timed
from benchmarks.service.lookup import look_up
from benchmarks.traffic import ROWS, ids, send, traffic
from firetower.client.model import Model

REPEATS = 15
AT_MOST = 20
_PAGE = "/models/flights"
_SHADOWED_ROWS = 10_000
_WEEK = "2024-01-28"  # what the overview opens on, with 1M rows
_DAYS = count()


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


def _end() -> str:
    """A range's end moves on each time, so that no cache can answer."""
    return f"end={datetime(2100, 1, 1, tzinfo=UTC) + timedelta(next(_DAYS)):%Y-%m-%d}"


def addresses(incident: str, outage: str, id: Callable[[], str]) -> dict[str, Callable[[], str]]:
    """No id is asked for twice."""
    return {
        "Models": lambda: "/",
        "Model": lambda: f"{_PAGE}?{_end()}",
        "Model's charts over time": lambda: f"{_PAGE}/trend?metric=roc_auc&{_end()}",
        "Model's last week": lambda: f"{_PAGE}?start={_WEEK}&{_end()}",
        "Last week's charts": lambda: f"{_PAGE}/trend?metric=roc_auc&start={_WEEK}&{_end()}",
        "Last week's finer charts": lambda: f"{_PAGE}/trend?fine=1&start={_WEEK}&{_end()}",
        "Versions": lambda: f"{_PAGE}/versions?{_end()}",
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


def detail_addresses(model: Model, feature: str) -> Iterator[tuple[str, Callable[[], str]]]:
    """The model gets a metric, a rule and prices only once the other pages are measured."""
    model.edit(
        metrics={"late": {"mean": "decision = 1"}},
        rules=[{"name": "recall", "metric": "performance.recall", "below": 0.1}],
        costs={"false_positive": 1, "false_negative": 4},
    )
    model.wait(3600)
    column, segments = next(iter(model.report().segments.items()))
    pages = {
        "Feature": ("features", {"name": feature}),
        "Segment": ("segments", {"column": column, "value": next(iter(segments.values))}),
        "Metric": ("metric", {"name": "late"}),
        "Rule": ("rule", {"name": "recall"}),
    }
    for name, (tail, query) in list(pages.items()):
        pages[f"{name}'s charts"] = f"{tail}/trend", query
        pages[f"{name}'s finer charts"] = f"{tail}/trend", query | {"fine": "1", "start": _WEEK}
    pages["Performance"] = "performance", {}
    pages["Another threshold"] = "performance/threshold", {"threshold": "0.31"}
    pages["History"] = "history", {}
    for name, (tail, query) in pages.items():
        path = f"{_PAGE}/{tail}?{urlencode(query)}"
        yield name, lambda path=path: f"{path}&{_end()}"


def whole_page(deployment: Deployment, address: str) -> Timing:
    """Charts are asked for until they come, as pages.js does. The result has every time."""
    address += "&load=1" * ("/trend?" in address)
    requests = [timed(lambda: deployment.get(address))]
    while not requests[-1].result:
        requests.append(timed(lambda: deployment.get(address)))
    seconds = [request.seconds for request in requests]
    return Timing(sum(seconds), seconds)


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
        for name, address in chain(pages.items(), detail_addresses(model, source.features[0])):
            page, lookup = in_turn(
                lambda address=address: whole_page(deployment, address()),
                lambda: look_up(deployment, next(numbers)),
                repeats=REPEATS,
            )
            ratio = page.seconds / lookup.seconds
            several = f", in {len(page.result)} requests of at most {duration(max(page.result))}"
            yield Row(
                "pages",
                f"{name}, {ROWS:,} rows stored, {database}",
                duration(page.seconds) + several * (len(page.result) > 1),
                f"Explanation lookup {duration(lookup.seconds)}",
                ratio,
                f"at most {AT_MOST}×",
                ratio <= AT_MOST,
            )


def run() -> Iterator[Row]:
    for database in DATABASES:
        yield from measure(database)
