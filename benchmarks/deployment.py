"""The service and its workers as real processes, with every commit flushed to disk."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

from firetower import Client
from tests.support.servers import Process, Redis, postgres_server
from tests.support.service import ADMIN_TOKEN, ServiceProcess, WorkerProcess, bearer

DATABASES = ("SQLite", "PostgreSQL")


@dataclass(frozen=True)
class Deployment:
    client: Client
    processes: list[Process]
    folder: Path
    connection: HTTPConnection

    def get(self, path: str) -> bytes:
        """Through the standard library, which adds the least time of its own."""
        try:
            self.connection.request("GET", path, headers=bearer(ADMIN_TOKEN))
            response = self.connection.getresponse()
        except ConnectionError:  # the service closes idle connections
            self.connection.close()
            self.connection.request("GET", path, headers=bearer(ADMIN_TOKEN))
            response = self.connection.getresponse()
        body = response.read()
        assert response.status == 200, body
        return body

    def memory(self) -> int:
        """Resident bytes of the service, the worker and its children."""
        groups = {str(each.process.pid) for each in self.processes}
        listing = subprocess.check_output(["ps", "-A", "-o", "pgid=,rss="], text=True)
        sizes = map(str.split, listing.splitlines())
        return 1024 * sum(int(size) for group, size in sizes if group in groups)


@contextmanager
def deploy(database: str) -> Iterator[Deployment]:
    """One service and, on PostgreSQL, Redis and a worker with one child, as one model needs."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="firetower-bench-")))
        settings, workers = {}, []
        if database == "PostgreSQL":
            settings = {
                "database_url": stack.enter_context(postgres_server(durable=True)).url(),
                "redis_url": stack.enter_context(Redis(folder)).url,
            }
            workers = [stack.enter_context(WorkerProcess(folder, **settings))]
        service = stack.enter_context(ServiceProcess(folder, **settings))
        yield Deployment(
            stack.enter_context(Client(service.url, ADMIN_TOKEN)),
            [service, *workers],
            folder,
            stack.enter_context(closing(HTTPConnection("127.0.0.1", service.port))),
        )
