"""The embedded service, while it is killed and its disk, which also holds its log, runs full."""

import random
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import pytest

from firetower_client.home import database_file
from tests.support.bystanders import Channels
from tests.support.disks import filled, no_file_may_grow, small_disk
from tests.support.fault_trial import FULL, MODEL, SETTINGS, Ordeal
from tests.support.servers import eventually
from tests.support.service import ServiceProcess, environment


class Faults:
    def __init__(self, service, disk, sender):
        self.service, self.disk, self.sender = service, disk, sender
        self.random = random.Random(0)

    def connect(self):
        return closing(sqlite3.connect(database_file(self.disk / "home"), timeout=60))

    def query(self, statement):
        with self.connect() as database:
            return database.execute(statement).fetchall()

    @contextmanager
    def empty_journal(self):
        """Keeps writers out. SQLite writes over an old journal, which needs no room."""
        journal = Path(f"{database_file(self.disk / 'home')}-wal")
        with self.connect() as database:

            def emptied():
                database.rollback()
                database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
                database.execute("BEGIN IMMEDIATE")
                return journal.stat().st_size == 0

            eventually(emptied)
            yield

    def sigkill(self, send):
        send()
        # A turn can be over between two looks, and then the fault strikes all the same.
        with suppress(AssertionError):
            eventually(lambda: self.query("SELECT 1 FROM models WHERE leased_until"), seconds=10)
        time.sleep(self.random.uniform(0, 0.5 if FULL else 0.02))
        struck = time.monotonic()
        self.service.kill()
        self.service.start()
        return struck

    def file_size_limit(self, send):
        return self.without_room(no_file_may_grow(self.service), send, "has room")

    def full_disk(self, send, meanwhile=lambda: None):
        return self.without_room(filled(self.disk), send, "disk is full", meanwhile)

    def sigkill_on_a_full_disk(self, send):
        def restart():
            self.service.kill()
            self.service.start()

        return self.full_disk(send, restart)

    def without_room(self, shortage, send, reason, meanwhile=lambda: None):
        api, sender = self.service.api, self.sender
        sender.refusals.clear()
        # Workers are given something to fail on.
        sender.allowed += 3
        eventually(lambda: sender.has_sent(sender.allowed))
        with ExitStack() as stack:
            with self.empty_journal():
                stack.enter_context(shortage)
            send()
            eventually(lambda: sender.refusals.total() >= (40 if FULL else 10))
            assert any(reason in detail for detail in list(sender.refusals))
            meanwhile()
            assert api.get(MODEL, "/status")["predictions"]
            assert "firetower_predictions_total" in api.scrape()
        return time.monotonic()

    def logs_again(self):
        name = f"absent-{time.monotonic_ns()}"
        assert self.service.api.call("GET", name, "/status").status_code == 404
        return eventually(lambda: name in self.service.output())


@pytest.mark.exhaustive
def test_nothing_is_lost_or_doubled_and_work_resumes_unaided(
    tmp_path, expected, hook, hosted_slack
):
    disk, channels = tmp_path / "disk", Channels(hook, hosted_slack)
    with ExitStack() as stack:
        mounted = stack.enter_context(small_disk(disk, 600 if FULL else 64))
        service = stack.enter_context(ServiceProcess(disk, **channels.settings(), **SETTINGS))
        kinds = ["sigkill", "file_size_limit", *(["full_disk"] if mounted else [])]
        if FULL:
            kinds = [*kinds, "sigkill", *(["sigkill_on_a_full_disk"] if mounted else [])]
            kinds *= 50 // len(kinds) + 1
            random.Random(0).shuffle(kinds)
        ordeal = stack.enter_context(closing(Ordeal([service.api], len(kinds), channels, tmp_path)))
        faults = Faults(service, disk, ordeal.sender)
        for number, kind in enumerate(kinds):
            # In a short run no kill follows, since the job's lease would take a minute to lapse.
            if number % 10 == 1:
                ordeal.ask_for_remedies()
            ordeal.suffer(kind.replace("_", " "), getattr(faults, kind), faults.logs_again)
        print(ordeal.summary())
        ordeal.assert_nothing_is_amiss(f"sqlite:///{database_file(disk / 'home')}", expected)
        assert service.stop() == 0
        assert faults.query("PRAGMA integrity_check") == [("ok",)]


KERNELS = """
import resource
from firetower.stats.kernels import compiled
from firetower.trees.kernels.compiling import kernel

def double(x): return 2 * x
def triple(x): return 3 * x

kernels = compiled(double), kernel(triple)
resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, resource.RLIM_INFINITY))
print([function(7) for function in kernels])
"""


@pytest.mark.slow
def test_kernels_run_when_their_cache_has_no_room_and_never_come_back_stale(tmp_path):
    script, cache = tmp_path / "kernels.py", tmp_path / "cache"

    def run(source):
        script.write_text(source)
        variables = environment() | {"NUMBA_CACHE_DIR": str(cache)}
        # Under the limit, some Pythons would leave cut-off bytecode for every later process.
        command = [sys.executable, "-B", script]
        return subprocess.check_output(command, env=variables, text=True).strip()

    assert run(KERNELS.format(limit=2**30)) == "[14, 21]"
    index, code = (
        [file.stat().st_size for file in cache.rglob(pattern)] for pattern in ("*.nbi", "*.nbc")
    )
    # There is room for a new index, but not for the code that it names.
    limit = max(index) + 100
    assert limit < min(code)
    assert run(KERNELS.format(limit=limit).replace("2 * x", "4 * x")) == "[28, 21]"
    assert not list(cache.rglob("*.nbi"))
