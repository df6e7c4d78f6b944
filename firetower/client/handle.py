"""What every group of `Model`'s methods shares: requests, downloads and waiting."""

import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from firetower_client.connection import Connection

WHOLE_MODEL = {"version": None}
"""The query of a route that is about no one version."""
# The service may read a whole range before it sends the first byte.
_DOWNLOAD_SECONDS = 900.0


class Handle:
    version: str | None
    _connection: Connection
    _path: str

    def _request(
        self, method: str, route: str, query: Mapping[str, Any] | None = None, **parts: Any
    ) -> Any:
        query = {"version": self.version, **(query or {})}
        return self._connection.request(method, self._path + route, query=query, **parts)

    def _download(self, route: str, query: Mapping[str, Any], path: str | os.PathLike[str]) -> Path:
        """The file appears only once it is whole."""
        file, timeout = Path(path).expanduser(), max(self._connection.timeout, _DOWNLOAD_SECONDS)
        self._request("GET", route, query, into=file, timeout=timeout)
        return file


def polls(timeout: float) -> Iterator[None]:
    """At once, then after growing pauses, and last when the time is up."""
    deadline, pause = time.monotonic() + timeout, 0.01
    yield
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(pause * 1.5, 0.5)
        yield
