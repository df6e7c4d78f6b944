import os

import pytest

from firetower import Client
from firetower_client import connection, sender
from tests.support.relay import Relay
from tests.support.shoppers import shoppers


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test sees the developer's own server or token."""
    for name in [name for name in os.environ if name.startswith("FIRETOWER_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("FIRETOWER_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    for module in (connection, sender):
        monkeypatch.setattr(module, "backoff", lambda failures: 0.01)


@pytest.fixture
def relay(shared_service):
    with Relay(shared_service.url) as relay:
        yield relay


@pytest.fixture
def client(relay, shared_service):
    with Client(relay.url, shared_service.token) as client:
        yield client


@pytest.fixture
def model(client, relay, model_name):
    registered = client.register(model_name, shoppers(300), groups=["region"])
    relay.seen.clear()
    return registered
