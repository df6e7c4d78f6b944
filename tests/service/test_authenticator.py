import socket
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import anyio
import httpx
import pytest
from fastapi.routing import iter_route_contexts

from firetower.contract.errors import UnauthorizedError
from firetower_service.app import create_app
from firetower_service.auth import authenticator
from firetower_service.routing import guarded_router
from firetower_workers.settings import Settings
from tests.support import loans
from tests.support.service import Api, bearer, parse_metrics

SCOPES = ["ingest", "read", "metrics", "admin"]
OPEN = {"/healthz", "/readyz", "/openapi.json", "/api/v1/settings/schema.json"}
ENTRANCE = {"/sign-in", "/sign-out", "/oidc-start", "/oidc-callback", "/static/{name}"}
FILTERED = {"/", "/metrics", "/api/v1/models"}
SETTINGS = {("GET", "/api/v1/settings"), ("POST", "/api/v1/settings/dry-run")}
FILTERED |= {path for _, path in SETTINGS}
LISTS = {"/api/v1/channels", "/api/v1/maintenance"}
FILTERED |= LISTS | {"/api/v1/maintenance/{id}/end"}
MODEL = "/api/v1/models/{model}"

ROUTES = [
    (method, route.path_format)
    for route in iter_route_contexts(create_app(SimpleNamespace(settings=Settings())).routes)
    for method in sorted(route.methods - {"HEAD"})
    if route.path_format not in OPEN | ENTRANCE
]


def scopes_that_open(method, path):
    """The policy, written apart from the routes: anything that is not listed takes an admin."""
    if path == "/metrics":
        return {"admin", "read", "metrics"}
    if method == "GET" and path in (MODEL, MODEL + "/versions", MODEL + "/pulls"):
        return {"admin", "read", "ingest"}
    if (method, path) in (("GET", "/"), ("POST", "/models/{model}/xray")):
        return {"admin", "read"}
    if (method, path) in SETTINGS or (method == "GET" and path in LISTS):
        return {"admin", "read"}
    if path == "/models/{model}/promote":
        return {"admin"}
    if method == "GET" and path.startswith(("/api/v1/models", "/models/")):
        return {"admin", "read"}
    if method == "POST" and path in (MODEL + "/predictions", MODEL + "/labels"):
        return {"admin", "ingest"}
    if method == "POST" and path.startswith(MODEL + "/pulls"):
        return {"admin", "ingest"}
    if (method, path) == ("POST", MODEL + "/kserve"):
        return {"admin", "ingest"}
    if method == "POST" and path.endswith(
        ("/evidently", "/evidently/{id}/retry", "/what-if", "/flip", "/remedies", "/replays")
    ):
        return {"admin", "read"}
    if method == "POST" and path.startswith(MODEL + "/xrays"):
        return {"admin", "read"}
    return {"admin"}


@pytest.fixture(scope="module")
def tokens(shared_service):
    return {
        (scope, model): shared_service.create_token(f"{scope}-{model}", scope, model=model)
        for scope in SCOPES
        for model in (None, "absent", "other")
    }


@pytest.fixture(scope="module")
def anonymous(shared_service):
    with httpx.Client(base_url=shared_service.url, trust_env=False) as http:
        yield http


class _Absent(dict):
    def __missing__(self, key):
        return "absent"


def test_the_walk_finds_the_routes():
    assert {("GET", "/metrics"), ("POST", MODEL + "/predictions"), ("GET", "/")} < set(ROUTES)


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_every_route_refuses_no_token_a_wrong_scope_and_another_models_token(
    anonymous, tokens, method, path
):
    def status(headers, query=""):
        url = path.format_map(_Absent()) + query
        return anonymous.request(method, url, headers=headers).status_code

    # A page sends a visitor to the sign-in form.
    is_page = method == "GET" and not path.startswith(("/api/", "/metrics"))
    unknown = 303 if is_page else 401
    # With the second query, predictions take FastAPI's route and not the short way.
    for query in ("", "?unknown=1"):
        assert status({}, query) == unknown
        assert status(bearer("ft_unknown"), query) == 401
        assert status({"Authorization": tokens["admin", None]}, query) == unknown
        for (scope, model), secret in tokens.items():
            its_model = (
                model is None or path in FILTERED or (model == "absent" and "{model}" in path)
            )
            if its_model and scope in scopes_that_open(method, path):
                assert status(bearer(secret), query) in (200, 404, 422), (scope, model)
            else:
                assert status(bearer(secret), query) == 403, (scope, model)


def test_probes_and_the_description_are_open(anonymous):
    assert [anonymous.get(path).status_code for path in OPEN] == [200] * len(OPEN)


def test_a_route_cannot_be_added_without_a_rule():
    with pytest.raises(TypeError, match="@allow"):
        guarded_router("new").get("/new")(lambda: None)


@pytest.mark.parametrize("route", ["predictions", "labels", "versions", "baselines"])
def test_the_token_is_checked_before_the_body_arrives(shared_service, route):
    url = httpx.URL(shared_service.url)
    head = f"POST /api/v1/models/m/{route} HTTP/1.1\r\nHost: x\r\nContent-Length: 1000\r\n\r\n"
    with socket.create_connection((url.host, url.port), timeout=60) as connection:
        connection.sendall(head.encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 401")


def test_a_token_for_one_model_sees_only_that_model(shared_service):
    for model in ("mine", "theirs"):
        shared_service.register(model, loans.reference(), **loans.OPTIONS)
    secret = shared_service.create_token("only-mine", "read", model="mine")

    listed = shared_service.http.get("/api/v1/models", headers=bearer(secret)).json()
    assert [model["name"] for model in listed["models"]] == ["mine"]
    assert {each.labels["model"] for each in parse_metrics(shared_service.scrape(secret))} == {
        "mine"
    }
    assert shared_service.samples("theirs")


def test_a_secret_is_shown_once_stored_nowhere_and_revoked_at_once(service, tmp_path):
    secret = service.create_token("dashboard", "read")
    with closing(Api(service.url, secret)) as reader:
        assert reader.http.get("/api/v1/models").status_code == 200
        listed = service.http.get("/api/v1/tokens")
        assert [token["name"] for token in listed.json()["tokens"]] == ["admin", "dashboard"]
        assert secret not in listed.text
        stored = b"".join(map(Path.read_bytes, (tmp_path / "home").glob("firetower.db*")))
        assert b"dashboard" in stored
        assert secret.encode() not in stored

        assert service.http.delete("/api/v1/tokens/dashboard").status_code == 204
        assert reader.http.get("/api/v1/models").status_code == 401
    assert service.http.delete("/api/v1/tokens/dashboard").status_code == 404


def test_nothing_made_for_a_deleted_model_reads_the_next_of_its_name(shared_service, model_name):
    def register(version):
        shared_service.register(model_name, loans.reference(), version=version, **loans.OPTIONS)

    def statuses():
        answers = [
            browser.get(path, headers=bearer(secret))
            for secret in (early, late)
            for path in (f"/api/v1/models/{model_name}", "/metrics")
        ]
        answers.append(visitor.get(f"/models/{model_name}/incidents"))
        return [answer.status_code for answer in answers]

    early = shared_service.create_token(f"{model_name}-early", "read", model=model_name)
    register("1")
    register("2")
    late = shared_service.create_token(f"{model_name}-late", "admin", model=model_name)
    with (
        httpx.Client(base_url=shared_service.url, trust_env=False) as browser,
        httpx.Client(base_url=shared_service.url, trust_env=False) as visitor,
    ):
        visitor.post("/sign-in", data={"token": early})
        assert shared_service.call("DELETE", model_name, version="2").status_code == 204
        assert statuses() == [200] * 5
        assert shared_service.call("DELETE", model_name).status_code == 204
        register("1")
        assert statuses() == [401, 401, 401, 401, 303]


def test_a_models_token_is_remembered_only_for_ingesting():
    stored = {"secret": SimpleNamespace(model="m")}
    tokens = authenticator.Authenticator(stored.get, None)

    async def scenario():
        token = await tokens.identify("secret")
        stored.clear()
        assert await tokens.identify("secret", ingesting=True) is token
        with pytest.raises(UnauthorizedError):
            await tokens.identify("secret")

    anyio.run(scenario)


@pytest.mark.parametrize(
    "wanted",
    [
        {"name": "t", "scopes": ["write"]},
        {"name": "t", "scopes": []},
        {"name": "t", "scopes": ["read"], "model": ""},
        {"name": "t", "scopes": ["read"], "modle": "m"},
        {"name": "a/b", "scopes": ["read"]},
    ],
)
def test_a_token_is_never_made_wider_than_was_asked(shared_service, wanted):
    assert shared_service.http.post("/api/v1/tokens", json=wanted).status_code == 422


def test_the_authenticator_asks_the_store_again_once_its_memory_lapses():
    token = SimpleNamespace(model=None)
    stored = {"secret": token}
    tokens = authenticator.Authenticator(stored.get, None)

    async def scenario():
        assert await tokens.identify("secret") is token
        stored.clear()
        tokens._known.expire(tokens._known.timer() + authenticator.REMEMBER_SECONDS)
        with pytest.raises(UnauthorizedError):
            await tokens.identify("secret")

    anyio.run(scenario)
