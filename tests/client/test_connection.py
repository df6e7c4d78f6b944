import subprocess
import sys
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from types import SimpleNamespace

import pytest

from firetower import Client
from firetower.contract import errors
from firetower_client import connection
from firetower_client.connection import backoff
from tests.support.relay import LOSE_REPLY, Relay, Reply
from tests.support.servers import free_port
from tests.support.shoppers import shoppers


@pytest.fixture
def pauses(monkeypatch):
    """The client's sleeps, which take no time."""
    slept = []
    clock = SimpleNamespace(sleep=slept.append, monotonic=lambda: sum(slept))
    monkeypatch.setattr(connection, "time", clock)
    return slept


def announce(home, url, token):
    home.mkdir()
    (home / "url").write_text(f"{url}\n")
    (home / "admin-token").write_text(f"{token}\n")


def test_the_local_server_is_found_even_if_it_starts_after_the_client(home, relay, shared_service):
    clients = Client(), Client(relay.url + "/"), Client(f"http://localhost:{relay.server_port}")
    announce(home, relay.url, shared_service.token)
    for client in clients:
        client.models()
    assert [seen.authorization for seen in relay.seen] == [f"Bearer {shared_service.token}"] * 3


@pytest.mark.parametrize("named_by", ["argument", "environment"])
def test_the_local_token_goes_to_no_other_server(
    home, relay, shared_service, monkeypatch, named_by
):
    announce(home, shared_service.url, shared_service.token)
    monkeypatch.setenv("FIRETOWER_ADMIN_TOKEN", shared_service.token)
    if named_by == "environment":
        monkeypatch.setenv("FIRETOWER_URL", relay.url)
    with pytest.raises(errors.UnauthorizedError, match="Set FIRETOWER_TOKEN"):
        Client(relay.url if named_by == "argument" else None).models()
    assert [seen.authorization for seen in relay.seen] == [None]


def test_the_local_token_goes_through_no_proxy(home, relay, shared_service, monkeypatch):
    announce(home, shared_service.url, shared_service.token)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", relay.url)
    Client().models()
    assert relay.seen == []


def test_a_redirect_is_named_and_not_followed(client, relay, shared_service):
    with Relay(shared_service.url) as elsewhere:
        relay.always = Reply(307, (("Location", elsewhere.url),), b"")
        with pytest.raises(errors.FiretowerError, match=f"307 .* to {elsewhere.url}"):
            client.models()
    assert elsewhere.seen == []


@pytest.mark.parametrize("url", ["localhost:8370", "ftp://x.test", "http://", "http://a:b@x.test"])
def test_a_malformed_url_is_refused(url):
    with pytest.raises(errors.InvalidInputError, match="http://"):
        Client(url)


@pytest.mark.parametrize(
    ("status", "error", "attempts"),
    [
        (400, errors.InvalidInputError, 1),
        (403, errors.ForbiddenError, 1),
        (404, errors.NotFoundError, 1),
        (409, errors.ConflictError, 1),
        (500, errors.FiretowerError, 1),
        (502, errors.UnavailableError, 5),
        (503, errors.UnavailableError, 5),
        (504, errors.UnavailableError, 5),
    ],
)
def test_each_status_has_its_error_and_only_outages_are_retried(
    client, relay, status, error, attempts
):
    relay.always = Reply(status)
    with pytest.raises(errors.FiretowerError, match="The relay says no") as raised:
        client.models()
    assert (type(raised.value), len(relay.seen)) == (error, attempts)


def test_a_page_that_is_not_firetowers_is_an_error(client, relay):
    relay.always = Reply(200, body=b"<html>Sign in</html>")
    with pytest.raises(errors.FiretowerError, match="Check the URL"):
        client.models()


def test_an_absent_service_is_named_with_the_mend():
    url = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(errors.UnavailableError, match=f"{url}.*firetower serve"):
        Client(url, "token").models()


def test_retry_after_is_honoured_as_seconds_and_as_a_date(model, relay, pauses):
    date = format_datetime(datetime.now(UTC) + timedelta(seconds=300), usegmt=True)
    relay.script += [Reply(429, (("Retry-After", "7"),))] * 6
    relay.script.append(Reply(503, (("Retry-After", date),)))
    assert model.log(shoppers(3)).accepted == 3
    assert pauses[:6] == [7] * 6
    assert 100 < pauses[6] <= 300


def test_patience_with_an_overloaded_service_ends(client, relay, pauses):
    relay.always = Reply(429, (("Retry-After", "250"),))
    with pytest.raises(errors.OverloadedError) as raised:
        client.models()
    assert (pauses, raised.value.retry_after) == ([250, 250], 250)


def test_a_request_that_must_not_happen_twice_is_not_repeated(client, relay, model_name):
    relay.script.append(LOSE_REPLY)
    with pytest.raises(errors.UnavailableError):
        client.create_token(model_name, "read")
    assert len(relay.posts) == 1


def test_backoff_doubles_up_to_a_bound():
    for failures, longest in [(1, 0.25), (2, 0.5), (5, 4), (10_000, 15)]:
        assert longest / 2 <= backoff(failures) <= longest


def test_logging_loads_nothing_heavy(model, client, shared_service):
    heavy = "numba sklearn scipy celery fastapi sqlalchemy firetower_service firetower_workers"
    heavy += " firetower.store firetower.checks firetower.trees"
    script = f"""
import sys
from firetower import Client
model = Client({client.url!r}, {shared_service.token!r}).model({model.name!r})
with model.logger() as logger:
    logger.log({{"age": 30}})
print(sorted(set({heavy.split()} + ["numpy", "pandas", "polars"]) & set(sys.modules)))
model.log({{"age": 31}})
print(sorted(set({heavy.split()}) & set(sys.modules)))
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "[]\n[]\n", run.stderr
    assert model.status().predictions == 2
