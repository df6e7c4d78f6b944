import gzip
import logging
import random
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import polars as pl
import pytest

from firetower import Client
from firetower.contract.errors import ConflictError, UnavailableError
from firetower.contract.settings.options import Options
from firetower.integrations.kserve.events import Event
from firetower.store.ingest import kserve
from firetower.tables.values.microseconds import MINUTE
from firetower_service.bodies import MAX_EVENT_BYTES
from firetower_workers.logs import JsonFormatter
from tests.support import loans
from tests.support.kserve import event, tensor
from tests.support.stores import open_store

NOW = 1_750_000_000_000_000


def halves(table, number):
    """One call, in the layout that its number chooses."""
    rows = table.select(loans.FEATURES)
    probabilities = [[1 - score, score] for score in table["score"]]
    request, response = [
        ({"instances": rows.rows()}, {"predictions": probabilities}),
        ({"instances": rows.to_dicts()}, {"predictions": table["score"].to_list()}),
        (
            {"inputs": [tensor(own.name, own.to_list()) for own in rows]},
            {"model_name": "loans", "id": "42", "outputs": [tensor("output-0", probabilities)]},
        ),
    ][number % 3]
    time = f"{table['timestamp'][0]:%Y-%m-%dT%H:%M:%S}.000000000Z"
    return [
        event("request", f"call{number}", request, time),
        event("response", f"call{number}", response, "2030-01-01T00:00:00Z"),
    ]


def send(http, model, token, sent):
    url = f"/api/v1/models/{model}/kserve"
    return http.post(url, params={"token": token}, headers=sent.headers, content=sent.body)


def numbers(document, path=""):
    if isinstance(document, dict | list):
        items = document.items() if isinstance(document, dict) else enumerate(document)
        return {k: v for key, own in items for k, v in numbers(own, f"{path}/{key}").items()}
    return {} if "seconds" in path else {path: document}


@pytest.fixture(scope="module")
def agent(shared_service):
    with httpx.Client(base_url=shared_service.url, trust_env=False, timeout=120) as http:
        yield http


def test_shuffled_events_with_orphans_give_the_report_of_direct_logging(shared_service, agent):
    api, rng = shared_service, random.Random(0)
    for model in ("direct", "kserve"):
        api.register(model, loans.reference().drop("sex"), features=loans.FEATURES)
    token = api.create_token("agent", "ingest", model="kserve")
    events, calls = [], []
    for number in range(60):
        table = loans.loans(rng.choice([1, 2, 12]), seed=number, first=20 * number).drop("sex")
        ids = [f"call{number}" + f"-{row}" * (len(table) > 1) for row in range(len(table))]
        table = table.with_columns(id=pl.Series(ids), timestamp=pl.first("timestamp"))
        both = halves(table, number)
        if number >= 50:
            events.append(both[number % 2])
        else:
            events += both * (2 if number % 10 == 0 else 1)
            calls.append(table)
    rng.shuffle(events)
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda sent: send(agent, "kserve", token, sent), events))
    served = pl.concat(calls)
    api.log("direct", served.drop("label"))
    for model in ("direct", "kserve"):
        api.label(model, served.select("id", "label"))

    assert {reply.status_code for reply in replies} == {200}
    direct, paired = (numbers(api.report(model) | {"model": ""}) for model in ("direct", "kserve"))
    assert paired["/rows"] == paired["/labelled_rows"] == len(served)
    assert paired == pytest.approx(direct)
    status = Client(api.url, api.token).model("kserve").kserve_status()
    assert (status.refused, status.waiting >= 10) == (0, True)


def test_only_an_ingest_token_is_taken_in_the_url_and_it_is_never_logged(
    shared_service, agent, model_name, caplog
):
    api = shared_service
    api.register(model_name, loans.reference(), **loans.OPTIONS)
    ingest = api.create_token("ingest", "ingest")
    expected = {
        ingest: 200,
        api.create_token("wider", "ingest", "read"): 403,
        api.create_token("elsewhere", "ingest", model="other"): 403,
        api.token: 403,
        "ft_unknown_secret": 401,
    }
    request, _ = halves(loans.loans(1), 0)
    unreadable = event("response", "call0", {"predictions": [7]})
    for package in ("firetower", "firetower_service", "uvicorn"):
        caplog.set_level(logging.DEBUG, package)
    replies = [send(agent, model_name, token, request) for token in expected]
    assert [reply.status_code for reply in replies] == list(expected.values())
    assert send(agent, model_name, ingest, unreadable).status_code == 422
    assert "none of the classes" in api.get(model_name, "/kserve")["last_refusal"]
    for method, route in [("POST", "/predictions"), ("GET", "/kserve"), ("GET", "")]:
        url = f"/api/v1/models/{model_name}{route}?token={ingest}"
        assert agent.request(method, url).status_code == 401

    logged = [JsonFormatter().format(own) for own in caplog.records if own.name != "httpx"]
    written = "".join(logged + [reply.text for reply in replies])
    assert written.count("/kserve") >= len(expected)
    assert not any(token in written for token in expected)


def test_compressed_bodies_are_read_without_a_header_up_to_the_limit(
    shared_service, agent, model_name
):
    api = shared_service
    api.register(model_name, loans.reference().drop("sex"), features=loans.FEATURES)
    token = api.create_token("compressing", "ingest")

    def post(sent, body):
        return send(agent, model_name, token, sent._replace(body=body))

    request, response = halves(loans.loans(4000), 0)
    assert post(request, zlib.compress(request.body)).status_code == 200
    assert post(response, gzip.compress(response.body)).json()["accepted"] == 4000

    request, response = halves(loans.loans(2, first=4000), 1)
    for second in (1, 2):  # gzip stamps a retry with its time
        assert post(response, gzip.compress(response.body, mtime=second)).status_code == 200
    packed = gzip.compress(request.body)
    for damaged in (packed[:-9], packed[:-8] + bytes(8)):
        assert "damaged" in post(request, damaged).text
    assert post(request, gzip.compress(request.body.ljust(MAX_EVENT_BYTES + 1))).status_code == 413
    assert post(request, gzip.compress(request.body.ljust(MAX_EVENT_BYTES))).json()["accepted"] == 2


@pytest.fixture(params=["sqlite", "postgresql"])
def replicas(request, tmp_path):
    on_disk = request.param == "sqlite"
    url = f"sqlite:///{tmp_path}/db" if on_disk else request.getfixturevalue("postgres_url")
    with ExitStack() as stack:
        stores = [stack.enter_context(open_store(url)) for _ in range(2)]
        options = Options.parse(loans.OPTIONS)
        stores[0].registry.register("m", None, options, loans.reference(), None, now=NOW)
        yield stores


def call(number, *, seed=0):
    return [
        Event.of({name.lower(): own for name, own in headers.items()}, body, "event", now=NOW)
        for headers, body in halves(loans.loans(2, seed), number)
    ]


def receive(store, *events, now=NOW):
    return store.kserve.receive("m", None, events, now=now)


def stored(store):
    return store.queries.status("m", None).predictions, store.kserve.status("m").waiting


def test_halves_that_race_to_two_replicas_are_logged_once(replicas):
    with ThreadPoolExecutor(2) as pool:
        for number in range(15):
            replies = pool.map(receive, replicas, call(number)[:: 1 if number % 2 else -1])
            assert sum(reply.accepted for [reply] in replies) == 2
    assert stored(replicas[0]) == (30, 0)


def test_a_retry_counts_once_and_a_reused_id_is_refused(replicas):
    store, (request, response) = replicas[0], call(0)
    receive(store, request, response)
    later = Event(**vars(request) | {"time": request.time + MINUTE})
    assert receive(store, response, later)[1].duplicates == 2
    assert not store.queries.status("m", None).rejected
    assert isinstance(receive(store, *call(0, seed=1))[0], ConflictError)

    receive(store, call(1)[0])
    assert isinstance(receive(store, call(1, seed=1)[0])[0], ConflictError)
    receive(store, call(1, seed=1)[1])
    assert stored(store) == (2, 1)
    assert store.kserve.status("m").refused == 2
    rejected = store.queries.status("m", None).rejected
    assert sorted((own.reason, own.rows) for own in rejected) == [
        ("conflicting_id", 1),
        ("conflicting_id", 2),
    ]


def test_a_pair_outlives_the_replica_that_took_it(replicas, monkeypatch):
    def away(*_, **__):
        raise UnavailableError

    monkeypatch.setattr(replicas[0].ingest, "records", away)
    with pytest.raises(UnavailableError):
        receive(replicas[0], *call(0))
    replicas[1].kserve.tidy(now=NOW + 60 * MINUTE)
    assert stored(replicas[1]) == (2, 0)


def test_orphans_are_counted_and_dropped_by_age_and_by_size(replicas, monkeypatch):
    store = replicas[0]
    receive(store, call(0)[0], call(1)[0], call(2)[1])
    store.kserve.tidy(now=NOW + 14 * MINUTE)
    assert stored(store) == (0, 3)
    store.kserve.tidy(now=NOW + 16 * MINUTE)
    status = store.kserve.status("m")
    assert (status.requests_without_response, status.responses_without_request) == (2, 1)

    monkeypatch.setattr(kserve, "MOST_WAITING_BYTES", 4000)
    for number in range(8):
        receive(store, call(number)[0], now=NOW + number)
    assert stored(store) == (0, 3)
    assert receive(store, call(7)[1])[0].accepted == 2
