"""No request to any route of /openapi.json gets a 5xx, on either database.

FIRETOWER_FUZZ_FACTOR=10 makes a long run, which also has a finished X-ray to edit.
"""

import json
from contextlib import ExitStack, closing, nullcontext
from urllib.parse import quote

import polars as pl
import pytest
import schemathesis
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st

from firetower.processing.scheduler import Scheduler
from firetower.store import Store
from firetower_workers.clock import now
from firetower_workers.jobs import replay, xray
from tests.support import loans
from tests.support.fuzzing import FACTOR, SEED
from tests.support.kserve import event
from tests.support.server_fixtures import embedded_service
from tests.support.service import ADMIN_TOKEN, bearer, succeeded

ODD_TEXTS = ["\0", "a\0b", "9" * 30, "-1", "1e999", "nan", "*", "^a$", '{"\\ud800": "\\u0000"}']
ODD_VALUES = ["\0", "\ud800", "9" * 30, 10**30, 2**63, -1e308, ["\0"], {"\0": "\0"}, None]
ROW = {"id": "new", "timestamp": loans.START, "income": 1, "region": "east", "sex": "f", "label": 1}
# A request that each route accepts, where `{}` and no query are not one.
BODIES = {
    "log_predictions": ROW | {"score": 0.5},
    "log_labels": {"id": "loan-1", "label": 1, "labelled_at": loans.START},
    "log_kserve_event": {"instances": [ROW], "predictions": [0.5], "id": "a"},
    "what_if": {"id": "loan-1", "values": {"income": 1, "region": "east"}},
    "flip": {
        "id": "loan-1",
        "changeable": ["income"],
        "limits": [{"feature": "income", "above": 0}],
    },
    "open_pull": {"source": "a", "kind": "files"},
    "find_marks": {"keys": ["a"]},
    "take_step": {"version": "1", "settings": "", "position": {"a": 1}, "marks": {"a": "b"}},
    "report_on_pull": {"state": "reading", "named": [{"unit": "row", "name": "a"}]},
    "erase": {"ids": ["loan-2"]},
    "set_retention": {"retention": "30000d"},
    "apply_settings": {"models": {"m": {"groups": ["sex"], "window_rows": 500}}},
    "dry_run_settings": {"models": {"m": {"threshold": 0.3, "versions": {"2": {"muted": "debt"}}}}},
    "create_token": {"name": "other", "scopes": ["read"]},
    "follow": {"uri": "models:/a@b"},
    "try_edit": {"drop": ["debt"]},
    "create_window": {"model": "m", "version": "1", "kinds": ["data_drift"], "duration": "2h"},
}
QUERIES = {"compare": {"a": "1", "b": "2"}, "explain_by_query": {"id": "loan-1"}}
QUERIES |= {name: {"version": "2"} for name in ("shadow", "retire")}
# These need what the tests' service lacks: an MLflow server, or the result of a heavy job.
UNREACHED = {"follow", "following", "unfollow", "get_evidently_report", "get_incident_report"}
UNREACHED |= {"latest_remedies", "get_remedies", "export_training_rows"}
UNREACHED |= set() if FACTOR > 1 else {"latest_xray", "get_xray", "try_edit"}


class Scene:
    """A model with one of each thing that a path can name. The test does the workers' part."""

    def __init__(self, api, store):
        self.api, self.store = api, store
        self.document = succeeded(api.http.get("/openapi.json"))
        forest = loans.forest()
        for version in ("1", "2"):
            api.register("m", loans.reference(), forest, version=version, **loans.OPTIONS)
            rows = loans.loans(500).drop("score").with_columns(pl.col("income") + 9)
            api.log("m", rows, version=version)
        self.catch_up()
        incidents = api.get("m", "/incidents")["incidents"]
        self.incident = next(own["id"] for own in incidents if own["kind"] == "data_drift")
        self.replay = succeeded(api.call("POST", "m", "/replays", json={}))["id"]
        self.finish_job(replay)
        self.job = succeeded(api.call("POST", "m", "/xrays", json={}))["id"]
        if FACTOR > 1:
            self.finish_job(xray)
        window = api.http.post("/api/v1/maintenance", json=BODIES["create_window"])
        self.window = succeeded(window)["id"]
        api.create_token("spare", "read")

    def pull(self):
        return succeeded(self.api.call("POST", "m", "/pulls", json=BODIES["open_pull"]))

    def finish_job(self, kind):
        job, lease = self.store.jobs.claim("here", now=now(), automatic=False)
        self.store.jobs.finish(lease, kind.run(self.store, job, lambda *_: None), now=now())

    def catch_up(self):
        """Whatever a route has accepted, the workers must be able to process."""
        for model in Scheduler(self.store).behind(now()):
            while Scheduler(self.store).advance(model, now=now, seconds=60):
                pass

    def operations(self):
        """Those that read, then those that change, then those that delete."""
        found = [
            (method.upper(), path, operation)
            for path, methods in self.document["paths"].items()
            for method, operation in methods.items()
        ]
        order = ["GET", "POST", "PUT", "PATCH", "DELETE"]
        last = ("promote", "shadow", "retire", "delete")
        return sorted(found, key=lambda o: (order.index(o[0]), o[2]["operationId"] in last))

    def real_names(self, path):
        ids = {
            "incidents": self.incident,
            "explanations": "loan-1",
            "replays": self.replay,
            "maintenance": self.window,
        }
        if "/pulls/" in path:
            ids["pulls"] = self.pull()["id"]
        id = next((id for part, id in ids.items() if f"/{part}/" in path), self.job)
        return {"model": "m", "id": id, "name": "spare"}


@pytest.fixture(params=["sqlite", "postgresql"])
def scene(request, tmp_path, monkeypatch, hook):
    monkeypatch.setattr("firetower_service.runtime.embedded_worker", lambda _: nullcontext())
    # No worker will take a test message.
    monkeypatch.setattr("firetower_service.routes.channels.TEST_SECONDS", 0.2)
    where = {"admin_token": ADMIN_TOKEN, "channels": {"spare": hook.url}}
    if request.param == "postgresql":
        where["database_url"] = request.getfixturevalue("postgres_url")
        where["redis_url"] = request.getfixturevalue("redis_server").url
    with ExitStack() as stack:
        api = stack.enter_context(embedded_service(tmp_path, **where))
        url = where.get("database_url", f"sqlite:///{tmp_path}/firetower.db")
        yield Scene(api, stack.enter_context(closing(Store(url))))


def with_odd_values(value):
    """Copies of a JSON value, each with one part replaced."""
    yield from ODD_VALUES
    if isinstance(value, list):
        yield from ([odd] for odd in with_odd_values(value[0]))
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield from (value | {name: odd} for odd in with_odd_values(inner))


def odd_requests(scene, path, operation):
    """One that is sound, then one for each odd value in each place."""
    name, names = operation["operationId"], scene.real_names(path)
    content = operation.get("requestBody", {}).get("content", {})
    query, body = QUERIES.get(name, {}), BODIES.get(name, {}) if content else None
    yield names, query, body
    for parameter in operation.get("parameters", []):
        for text in ODD_TEXTS[: 3 if parameter["name"] in ("model", "version") else None]:
            odd = {parameter["name"]: text}
            yield (
                (names | odd, query, body)
                if parameter["in"] == "path"
                else (names, query | odd, body)
            )
    for own in content.values():
        for field in sorted(own["schema"].get("properties", {}).keys() - body.keys()):
            yield from ((names, query, body | {field: odd}) for odd in ODD_VALUES)
    if content:
        yield from ((names, query, odd) for odd in with_odd_values(body))


def send(scene, method, path, operation, names, query, body):
    url = path.format_map({name: quote(str(text), safe="") for name, text in names.items()})
    parts = {"content": None if body is None else json.dumps(body)}
    if operation["operationId"] == "register":
        url = url.replace("/m/", "/other/")
        parts = {"files": {"reference": b"a,label\n1,0\n2,1\n", "options": json.dumps(body)}}
    elif operation["operationId"] == "take_step":
        step = {"revision": scene.pull()["revision"]} | body if isinstance(body, dict) else body
        parts = {"content": json.dumps(step) + "\n" + json.dumps(ROW | {"score": 0.5})}
    elif operation["operationId"] == "log_kserve_event":
        id = str(now())
        scene.api.http.post(url, params=query, headers=event("request", id, b"").headers, **parts)
        parts["headers"] = event("response", id, b"").headers
    return scene.api.http.request(method, url, params=query, **parts)


def generated_faults(scene, described, path):
    faults = []

    @seed(SEED)
    @settings(max_examples=3 * FACTOR, phases=[Phase.generate])
    @given(
        case=st.one_of([described.as_strategy(mode) for mode in schemathesis.GenerationMode]),
        real=st.sampled_from([True, True, True, False]),
    )
    def attempt(case, real):
        if real:
            names = scene.real_names(path).items()
            case.path_parameters = {name: text for name, text in names if f"{{{name}}}" in path}
            (case.query or {}).pop("version", None)
        response = case.call(base_url=scene.api.url, headers=bearer(ADMIN_TOKEN), timeout=600)
        if response.status_code >= 500:
            faults.append(ascii((response.request.method, response.request.url, case.body)))

    attempt()
    return faults


@pytest.mark.exhaustive(but="postgresql")
def test_no_route_answers_with_a_server_error(scene):
    described = schemathesis.openapi.from_dict(scene.document)
    faults, unreached = [], set()
    for method, path, operation in scene.operations():
        requests = list(odd_requests(scene, path, operation))
        # The sound request comes last, since it may delete what the others are about.
        for request in requests[::-1] if method == "DELETE" else requests:
            response = send(scene, method, path, operation, *request)
            if response.status_code >= 500:
                faults.append(ascii((method, path, request)))
            elif request is requests[0] and not response.is_success:
                unreached.add(operation["operationId"])
        faults += generated_faults(scene, described[path][method], path)
        scene.catch_up()
    assert faults == []
    assert unreached <= UNREACHED, "Give BODIES or QUERIES a request that these routes accept."
