import socket
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count

import httpx
import pytest

from firetower.contract.errors import InvalidInputError
from firetower_client.home import token_file, url_file
from firetower_service.auth.first_token import admin_token
from firetower_service.server import running
from firetower_workers.database import open_store
from firetower_workers.settings import Settings
from tests.support import loans
from tests.support.server_fixtures import embedded_service
from tests.support.servers import eventually
from tests.support.service import ADMIN_TOKEN, ServiceProcess, bearer


def test_the_first_start_leaves_a_private_token_that_lasts_until_its_file_is_deleted(tmp_path):
    home = tmp_path / "home"
    with embedded_service(home) as first:
        assert token_file(home).read_text().strip() == first.token
        assert url_file(home).read_text().strip() == first.url
    assert stat.S_IMODE(token_file(home).stat().st_mode) == 0o600
    assert stat.S_IMODE(home.stat().st_mode) == 0o700
    assert not url_file(home).exists()

    with embedded_service(home) as second:
        assert second.token == first.token
    token_file(home).unlink()
    with embedded_service(home) as third:
        assert third.http.get("/metrics").status_code == 200
        assert third.http.get("/metrics", headers=bearer(first.token)).status_code == 401


def test_a_configured_admin_token_is_written_nowhere(tmp_path):
    with embedded_service(tmp_path, admin_token=ADMIN_TOKEN) as api:
        assert api.http.get("/api/v1/tokens", headers=bearer(ADMIN_TOKEN)).json() == {"tokens": []}
    assert not token_file(tmp_path).exists()


def test_replicas_generate_one_token_between_them(tmp_path, postgres_url):
    first, second = (
        Settings.load(home=tmp_path / name, database_url=postgres_url, redis_url="redis://unused")
        for name in "ab"
    )
    with closing(open_store(first)) as store:
        secret = admin_token(first, store)
        assert admin_token(second, store) is None
        assert store.tokens.verify(secret).scopes == ["admin"]
    assert not list(second.home.iterdir())


def test_a_busy_port_and_an_unusable_home_are_refused_with_the_mend(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        server = running(Settings.load(home=tmp_path), port=busy.getsockname()[1])
        with pytest.raises(InvalidInputError, match="--port"), server:
            pass
    (tmp_path / "file").touch()
    server = running(Settings.load(home=tmp_path / "file" / "home"))
    with pytest.raises(InvalidInputError, match="FIRETOWER_HOME"), server:
        pass


def test_nothing_acknowledged_is_lost_to_sigkill_and_work_resumes_unaided(tmp_path):
    acknowledged, numbers = [], count()

    def send(rows):
        with suppress(httpx.TransportError):
            while True:
                table = loans.loans(rows, first=1000 * next(numbers))
                service.api.log("m", loans.records(table) if rows == 1 else table)
                acknowledged.append(table)

    with ServiceProcess(tmp_path) as service:
        service.api.register("m", loans.reference(), **loans.OPTIONS)
        with ThreadPoolExecutor() as pool:
            senders = [pool.submit(send, rows) for rows in (1, 1, 1, 1, 200)]
            try:
                eventually(lambda: len(acknowledged) > 60)
            finally:
                service.kill()
        for sender in senders:
            sender.result()

        service.start()
        stored = service.api.wait("m")["predictions"]
        assert service.api.report("m")["labelled_rows"] == stored
        assert not any(service.api.log("m", table)["accepted"] for table in acknowledged)

        assert service.stop() == 0
        assert "service stopped" in service.output()
        assert not url_file(tmp_path / "home").exists()
