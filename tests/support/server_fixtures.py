"""Fixtures over the real servers. A test whose server is not installed is skipped."""

import pytest

from tests.support import servers


def require(*programs):
    try:
        for name in programs:
            servers.program(name)
    except servers.NotInstalledError as absent:
        pytest.skip(str(absent))


@pytest.fixture(scope="session")
def postgres():
    require("initdb", "postgres")
    with servers.postgres_server() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    """An empty database of this test's own."""
    with postgres.database() as url:
        yield url


@pytest.fixture
def redis_server(tmp_path):
    require("redis-server")
    with servers.Redis(tmp_path) as server:
        yield server
