import pytest

from firetower import Client
from firetower.client import uploads
from firetower.client.pulling import loop
from firetower_client import connection
from tests.support.relay import Relay
from tests.support.shoppers import shoppers


@pytest.fixture(autouse=True)
def small_and_quick(monkeypatch):
    monkeypatch.setattr(uploads, "BATCH_ROWS", 40)
    for module in (connection, loop):
        monkeypatch.setattr(module, "backoff", lambda failures: 0.01)


@pytest.fixture
def client(shared_service):
    with Client(shared_service.url, shared_service.token) as client:
        yield client


@pytest.fixture
def model(client, model_name):
    """It goes by the default version."""
    client.register(model_name, shoppers(200, seed=9), version="1")
    return client.model(model_name)


@pytest.fixture
def relay(shared_service):
    with Relay(shared_service.url) as relay:
        yield relay


@pytest.fixture
def relayed(relay, shared_service, model):
    """The same model, through the relay and with a token that can only ingest."""
    token = shared_service.create_token(model.name, "ingest", model=model.name)
    with Client(relay.url, token) as client:
        yield client.model(model.name)
