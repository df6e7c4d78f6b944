"""The Compose stack at work: its demo on the dashboards, and an alert from end to end."""

import re
import time

import numpy as np
import polars as pl
import pytest

from firetower import Client
from tests.deploy.boards import BOARDS, choices, interpolated, panels, transformed
from tests.deploy.compose_stack import ENTRY_POINTS, Stack
from tests.support.loans import OPTIONS, loans, reference
from tests.support.server_fixtures import require
from tests.support.servers import eventually
from tests.support.service import bearer

DEMO = "flight-delays-demo"
TICKETS = "tickets"
# Prometheus and the demo get in only if these reach them too. Windows ends the lines so.
DOT_ENV = (
    "FIRETOWER_ADMIN_TOKEN=an-admin-token-of-my-own\r\n"
    "FIRETOWER_METRICS_TOKEN='own-metrics%s-token'\r\n"
)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    require("initdb", "redis-server", "redis-cli", *ENTRY_POINTS.values())
    with Stack(tmp_path_factory.mktemp("compose"), DOT_ENV).running() as running:
        eventually(lambda: len(running.query('up{job="firetower"} == 1')) == 2)
        yield running


def tickets(rows, seed):
    """What the demo lacks: a text, a vector, and outputs that only a surrogate explains."""
    random = np.random.default_rng(seed)
    words = ["my", "card", "was", "declined", "and", "I", "need", "a", "refund", "today"]
    age = random.random(rows)
    body = [" ".join(random.choice(words, 8)) for _ in range(rows)]
    embedding = random.normal(size=(rows, 4)).tolist()
    return pl.DataFrame({"age": age, "body": body, "embedding": embedding, "prediction": 2 * age})


def model_with_data(target):
    return TICKETS if re.search("firetower_(surrogate|content|pull)_", target["expr"]) else DEMO


@pytest.fixture(scope="module")
def demo(stack, tmp_path_factory):
    """The range of time in which Prometheus scraped the demo, and then its settled results."""
    start = time.time()
    stack.api.register(TICKETS, tickets(400, 0), task="regression")
    tickets(300, 1).write_parquet((lake := tmp_path_factory.mktemp("lake")) / "a.parquet")
    with Client(stack.api.url, stack.api.token) as client:
        client.model(TICKETS).pull(lake)
    stack.api.wait(TICKETS)
    stack.container("demo").run()
    stack.api.wait(DEMO)
    settled = f'timestamp(firetower_backlog_rows{{model="{DEMO}"}}) > {time.time() + 1}'
    eventually(lambda: len(stack.query(settled)) == 2)
    return start, time.time()


def values(stack, expression, moment):
    """Without NaN, which only fills a table's gaps and is no data."""
    found = [each for each in stack.query(expression, time=moment) if each["value"][1] != "NaN"]
    return {frozenset(each["metric"].items()): float(each["value"][1]) for each in found}


def counts_twice(stack, expression, moment):
    """Whether two replicas give other figures than one does. Rates differ a little by timing."""
    both = values(stack, expression, moment)
    selector = re.compile(r"(firetower_\w+)\{")
    alone = [
        values(stack, selector.sub(rf'\1{{instance="{replica}", ', expression), moment)
        for replica in stack.replicas
    ]
    leeway = {"rel": 0.3} if "rate(" in expression else {}
    return any(both.keys() != one.keys() for one in alone) or not all(
        any(value == pytest.approx(one[labels], **leeway) for one in alone)
        for labels, value in both.items()
    )


def test_prometheus_holds_only_a_token_that_can_scrape(stack):
    headers = bearer(stack.secret("metrics", "FIRETOWER_METRICS_TOKEN"))
    statuses = [
        stack.api.http.get(path, headers=headers).status_code
        for path in ("/metrics", "/api/v1/models", "/api/v1/tokens")
    ]
    assert statuses == [200, 403, 403]


def test_a_broken_feature_reaches_alertmanager_and_resolves(stack):
    api = stack.api
    for version, shadow in (("1", False), ("2", True)):
        api.register("loans", reference(2000), version=version, shadow=shadow, **OPTIONS)

    def serve(table):
        for version in "12":
            api.log("loans", table.drop("timestamp"), version=version)
            api.wait("loans", version=version)

    serve(loans(1000, seed=1))
    eventually(lambda: stack.query('firetower_window_rows{model="loans"} == 1000'))
    assert stack.query('ALERTS{model="loans", alertstate="firing"}') == []

    serve(loans(1000, seed=2, first=1000).with_columns(income=pl.lit(None, pl.Float64)))
    (alert,) = eventually(
        lambda: [a for a in stack.alerts("loans") if a["labels"]["kind"] == "data_quality"]
    )
    labels = alert["labels"]
    assert (labels["alertname"], labels["subject"]) == ("FiretowerIncident", "income")
    receiver = "page" if labels["severity"] == "critical" else "notify"
    assert alert["receivers"] == [{"name": receiver}]
    # Here each replica has an address of its own, and either may have made the link.
    address, _, path = alert["annotations"]["incidents"].partition("/models/")
    assert path == "loans/incidents?kind=data_quality&open=1"
    assert stack.query(f'firetower_version_info{{url="{address}"}}')
    (incident,) = [
        each
        for each in api.get("loans", "/incidents", version="1")["incidents"]
        if each["kind"] == "data_quality"
    ]
    assert alert["annotations"]["link"].endswith(f"/models/loans/incidents/{incident['id']}")
    assert "missing in 100% of rows" in alert["annotations"]["summary"]
    # The shadow got its rows later, so a scrape and then the rules have yet to see its incident.
    shadow = 'firetower_incident_open{model="loans", version="2", subject="income"}'
    eventually(lambda: stack.query(shadow))
    scraped = time.time()
    eventually(lambda: stack.rules_evaluated_at() > scraped + 1)
    assert stack.query('ALERTS{model="loans", version="2", kind="data_quality"}') == []
    assert {each["labels"]["version"] for each in stack.alerts("loans")} == {"1"}

    serve(loans(8000, seed=3, first=2000))
    eventually(lambda: stack.alerts("loans") == [])
    assert len(stack.query('firetower_version_info{model="loans"}')) == 4


def test_the_check_for_double_counting_can_fail(stack, demo):
    series = f'firetower_predictions_total{{model="{DEMO}"}}'
    assert counts_twice(stack, f"sum({series})", demo[1])
    assert counts_twice(stack, series, demo[1])
    stored = stack.api.get(DEMO, "/status")["predictions"]
    assert values(stack, f"max({series})", demo[1]) == {frozenset(): stored}


@pytest.mark.parametrize("name", BOARDS)
def test_every_query_returns_data_and_counts_nothing_twice(stack, demo, name):
    board, (start, end) = BOARDS[name], demo
    targets = [target for panel in panels(board) for target in panel.get("targets", ())]
    queries = {
        (interpolated(target["expr"], chosen), target.get("instant", False))
        for model in {DEMO, *map(model_with_data, targets)}
        for chosen in choices(stack, board, model)
        for target in [*targets, *board["annotations"]["list"]]
        if model == model_with_data(target)
    }
    empty, doubled = [], []
    for query, instant in sorted(queries):
        if instant:
            found = values(stack, query, end)
        else:
            found = stack.prometheus("query_range", query=query, start=start, end=end, step=1)
            found = found["result"]
        if not found:
            empty.append(query)
        if counts_twice(stack, query, end):
            doubled.append(query)
    assert (empty, doubled) == ([], [])


@pytest.fixture(scope="module")
def tables(stack, demo):
    """Each panel that has transformations, with the frames that it would draw."""
    jobs = []
    for board in BOARDS.values():
        chosen = choices(stack, board, DEMO)[0]
        for panel in filter(lambda panel: panel.get("transformations"), panels(board)):
            # Grafana's queries do not all carry the same time.
            series = {
                target["refId"]: stack.query(interpolated(target["expr"], chosen), time=moment)
                for target, moment in zip(
                    panel["targets"], demo[1] - np.arange(20) / 100, strict=False
                )
            }
            jobs.append((panel, series))
    return [(*job, frames) for job, frames in zip(jobs, transformed(jobs), strict=True)]


def test_tables_have_one_row_for_each_series_and_the_columns_that_they_style(tables):
    for panel, series, frames in tables:
        (columns,) = frames
        keys = {frozenset(each["metric"].items()) for found in series.values() for each in found}
        assert {len(column) for column in columns.values()} == {len(keys)}, panel["title"]
        assert not [name for name in columns if name.startswith(("Value", "Time"))]
        matchers = [override["matcher"] for override in panel["fieldConfig"]["overrides"]]
        assert {m["options"] for m in matchers if m["id"] == "byName"} <= columns.keys()


def test_the_reliability_curve_has_the_points_of_the_scrape(stack, tables):
    ((panel, _, (drawn,)),) = [each for each in tables if each[0]["type"] == "xychart"]
    scraped = {
        (
            sample.name.removeprefix("firetower_calibration_curve_"),
            sample.labels["bin"],
        ): sample.value
        for sample in stack.api.samples(DEMO)
        if "bin" in sample.labels
    }
    bins = sorted({bin for _, bin in scraped}, key=lambda bin: scraped["predicted", bin])
    assert len(bins) > 2
    figures = {
        "Predicted": "predicted",
        "Observed": "observed",
        "Low": "observed_low",
        "High": "observed_high",
        "Perfect calibration": "predicted",
    }
    assert drawn == {name: [scraped[f, bin] for bin in bins] for name, f in figures.items()}
    axes = {
        tuple(s[axis]["matcher"]["options"] for axis in "xy") for s in panel["options"]["series"]
    }
    assert axes == {("Predicted", name) for name in figures if name != "Predicted"}
