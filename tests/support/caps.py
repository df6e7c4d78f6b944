"""A service process under caps on its memory and processor time."""

import os
import resource
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.servers import peak_memory
from tests.support.service import ServiceProcess, answers, succeeded

MOST_GROWTH_BYTES = 1 << 30
MOST_CPU_SECONDS = 120


class CappedService(ServiceProcess):
    def __init__(self, folder, **settings):
        if sys.platform != "linux":
            pytest.skip("capping a running process needs Linux")
        super().__init__(folder, **settings)

    @contextmanager
    def capped(self):
        """The kernel ends the service past its time. Afterwards it must answer as before."""
        pid = self.process.pid
        ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        spent = sum(map(int, ticks)) // os.sysconf("SC_CLK_TCK")
        hard = resource.prlimit(pid, resource.RLIMIT_CPU)[1]
        resource.prlimit(pid, resource.RLIMIT_CPU, (spent + MOST_CPU_SECONDS, hard))
        with suppress(OSError):  # some sandboxes cannot reset the peak
            Path(f"/proc/{pid}/clear_refs").write_text("5")
        before = peak_memory(pid)
        yield self.api
        assert peak_memory(pid) - before < MOST_GROWTH_BYTES
        assert answers(f"{self.url}/healthz")
        succeeded(self.api.http.get("/api/v1/models"))


def refusal(response, status):
    assert response.status_code == status, response.text[:500]
    assert response.headers["content-type"] == "application/problem+json"
    return response.json()["detail"]
