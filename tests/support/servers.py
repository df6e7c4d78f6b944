"""Real servers on loopback, started and stopped by the tests and the benchmarks."""

import os
import pwd
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path

import psycopg
import pytest

# Below those that the system hands out, which might go to another socket while a server is still
# starting or is down. Each process begins in a stretch of its own.
_RUNNER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_PORTS = islice(cycle(range(10_000, 32_000)), _RUNNER * 7_000 + os.getpid() % 20 * 300, None)
_WITHOUT_SERVERS = os.environ.get("FIRETOWER_TEST_SERVERS") == "none"


class NotInstalledError(Exception):
    pass


def skip_without_servers():
    """Whatever starts a server calls this, so `make check` needs no list of such tests."""
    if _WITHOUT_SERVERS:
        pytest.skip("it needs a server")


def program(name):
    """The path of a program on PATH, or where Debian keeps servers."""
    skip_without_servers()
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    found = (
        shutil.which(name) or shutil.which(name, path="/usr/sbin") or (debian and str(debian[-1]))
    )
    if not found:
        raise NotInstalledError(f"{name} is not installed")
    return found


def free_port():
    for port in _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def eventually(probe, *, seconds=120, ignoring=()):
    """Poll until `probe()` gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while True:
        with suppress(*ignoring):
            if result := probe():
                return result
        if time.monotonic() > deadline:
            result = probe()
            assert result, f"still {result!r} after {seconds} s"
            return result
        time.sleep(0.05)


def _process_state(pid):
    """The fields of /proc/PID/stat that follow the name; none if it has gone."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return []


def is_alive(pid):
    return _process_state(pid)[:1] not in ([], ["Z"])


def peak_memory(pid):
    """Its most resident bytes. getrusage would count the peak of the process that started it."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) * 1024


class Process:
    """A server in a process group of its own, which can be killed and started again."""

    stop_signal = signal.SIGTERM

    def __init__(self, command, log, **popen):
        skip_without_servers()
        self.command = [str(part) for part in command]
        self.log = Path(log)
        self.popen = popen
        self.process = None

    def ready(self):
        return True

    def start(self, *, wait=True):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self.popen,
            )
        return self.wait_until_ready() if wait else self

    def wait_until_ready(self):
        def started():
            assert self.process.poll() is None, f"{self.command} ended:\n{self.output()}"
            return self.ready()

        try:
            eventually(started)
        except BaseException:
            self.kill()
            raise
        return self

    def output(self):
        return self.log.read_text(errors="replace")

    def kill(self):
        """SIGKILL the server and its children."""
        if self.process is not None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None

    def children(self):
        pids = (int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdecimal())
        own = [str(self.process.pid)]
        return [pid for pid in pids if _process_state(pid)[1:2] == own and is_alive(pid)]

    def signal_children(self, number):
        for pid in eventually(self.children):
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def children_ticks(self):
        """The CPU time that they have taken."""
        return sum(int(ticks) for pid in self.children() for ticks in _process_state(pid)[11:13])

    def stop(self, number=None):
        """Ask the server to end, and return its exit code."""
        if self.process is None:
            return None
        self.process.send_signal(number or self.stop_signal)
        try:
            return self.process.wait(60)
        finally:
            self.kill()

    def __enter__(self):
        return self if self.process else self.start()

    def __exit__(self, *_):
        self.stop()


def _unprivileged(folder):
    """Options of Popen for a server that refuses to run as root, and a folder that it may use."""
    if os.geteuid():
        return {}
    account = pwd.getpwnam("nobody")
    os.chown(folder, account.pw_uid, account.pw_gid)
    return {"user": account.pw_uid, "group": account.pw_gid}


class Postgres(Process):
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave

    def __init__(self, folder, *, durable, standby_of=None, listen="127.0.0.1"):
        user, data = _unprivileged(folder), folder / "data"
        create = [program("initdb"), "-U", "firetower", "-A", "trust", "-E", "UTF8", "--locale=C"]
        if standby_of:
            create = [program("pg_basebackup"), "-R", "-c", "fast", "-d", standby_of.url()]
        subprocess.run(
            [*create, "-D", data, "--no-sync"], check=True, capture_output=True, cwd=folder, **user
        )
        with (data / "pg_hba.conf").open("a") as rules:
            rules.write("host all all samenet trust\n")
        self.port = free_port()
        options = ["-h", listen, "-p", self.port, "-k", "", *([] if durable else ["-F"])]
        command = [program("postgres"), "-D", data, *options]
        super().__init__(command, folder / "postgres.log", cwd=folder, **user)

    def url(self, database="postgres"):
        return f"postgresql://firetower@127.0.0.1:{self.port}/{database}"

    def ready(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url()):
            return True
        return False

    @contextmanager
    def database(self, like="template1"):
        """The URL of an empty database, or of a copy of one. It is dropped afterwards."""
        name = f"test_{uuid.uuid4().hex}"
        self._execute(f"CREATE DATABASE {name} TEMPLATE {like.rpartition('/')[2]}")
        try:
            yield self.url(name)
        finally:
            self._execute(f"DROP DATABASE {name} WITH (FORCE)")

    def _execute(self, statement):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)


@contextmanager
def postgres_server(*, durable=False, **options):
    """`durable` turns on fsync, which benchmarks need and tests do not."""
    # pytest's own temporary folders are closed to the account that runs PostgreSQL.
    with (
        tempfile.TemporaryDirectory(prefix="firetower-postgres-") as folder,
        Postgres(Path(folder), durable=durable, **options) as server,
    ):
        yield server


class PgBouncer(Process):
    """In transaction mode, handing each transaction another session than the last."""

    def __init__(self, folder, postgres):
        self.port, user = free_port(), _unprivileged(folder)
        (folder / "users").write_text('"firetower" ""\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users\npool_mode = transaction\n"
            "server_round_robin = 1\n"
        )
        command = [program("pgbouncer"), "pgbouncer.ini"]
        super().__init__(command, folder / "pgbouncer.log", cwd=folder, **user)

    url, ready = Postgres.url, Postgres.ready


@contextmanager
def pgbouncer_server(postgres):
    with (
        tempfile.TemporaryDirectory(prefix="firetower-pgbouncer-") as folder,
        PgBouncer(Path(folder), postgres) as server,
    ):
        yield server


class Redis(Process):
    def __init__(self, folder, listen="127.0.0.1"):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        options = ["--bind", listen, "--port", self.port, "--save", "", "--dir", folder]
        options += ["--protected-mode", "yes" if listen == "127.0.0.1" else "no"]
        super().__init__([program("redis-server"), *options], folder / "redis.log")

    def ready(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False
