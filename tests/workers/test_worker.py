import os
import subprocess
import sys
import time
from contextlib import closing

import psycopg
import pytest

from firetower.contract.errors import UnavailableError
from firetower.store.db.migrations.revisions import VERSION_TABLE
from firetower_workers.app import Workers
from firetower_workers.database import open_store
from firetower_workers.heartbeat import Heartbeat
from firetower_workers.liveness import STALE_SECONDS, problem
from firetower_workers.settings import Settings
from tests.support.servers import free_port
from tests.support.service import FIRETOWER, environment


def refusal_of_a_worker(**settings):
    command = [*FIRETOWER, "worker"]
    done = subprocess.run(command, env=environment(**settings), capture_output=True, timeout=120)
    assert done.returncode != 0
    assert b"Traceback" not in done.stderr
    return " ".join(done.stderr.decode().split())


@pytest.mark.slow
def test_the_process_that_forks_loads_neither_polars_nor_numba():
    code = (
        "import sys, firetower_service.cli, firetower_workers.worker;"
        "sys.exit(sorted({'polars', 'numba', 'sklearn'} & sys.modules.keys()) or 0)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_a_worker_refuses_embedded_settings(tmp_path):
    assert "FIRETOWER_DATABASE_URL" in refusal_of_a_worker(home=tmp_path)


def test_a_worker_refuses_a_newer_database(postgres_url, redis_server):
    urls = {"database_url": postgres_url, "redis_url": redis_server.url}
    open_store(Settings.load(**urls)).close()
    with psycopg.connect(postgres_url) as connection:
        connection.execute(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    assert "newer" in refusal_of_a_worker(**urls)


def test_a_database_that_never_comes_up_is_named_without_its_password():
    url = f"postgresql://me:hunter2@127.0.0.1:{free_port()}/x"
    settings = Settings.load(database_url=url, redis_url="redis://unused", startup_seconds=0)
    with pytest.raises(UnavailableError, match="FIRETOWER_DATABASE_URL") as refusal:
        open_store(settings)
    assert "hunter2" not in str(refusal.value)


def test_liveness_lapses_when_sweeps_go_unconsumed_but_not_when_redis_is_down(
    redis_server, tmp_path
):
    file = tmp_path / "alive"
    urls = {"database_url": "postgresql://unused", "redis_url": redis_server.url}
    with closing(Workers(Settings.load(liveness_file=file, **urls))) as workers:
        heartbeat = Heartbeat(workers, "stuck")
        assert "No worker" in problem(file)
        heartbeat.beat()
        assert problem(file) is None

        os.utime(file, (0, time.time() - STALE_SECONDS - 1))
        heartbeat.beat()
        assert "no progress" in problem(file)

        redis_server.kill()
        heartbeat.beat()
        assert problem(file) is None


FROZEN = """
import ctypes, time
from firetower_workers.background import exit_when_frozen

exit_when_frozen(1)
time.sleep(1.5)
print("idle is not frozen", flush=True)
ctypes.PyDLL(None).sleep(60)  # a call through PyDLL keeps the GIL
"""


@pytest.mark.slow
def test_a_child_exits_once_a_thread_has_kept_the_gil_for_too_long():
    done = subprocess.run([sys.executable, "-c", FROZEN], env=environment(), capture_output=True)
    assert (done.returncode, done.stdout) == (1, b"idle is not frozen\n")
    assert b"Timeout" in done.stderr


FORK_DURING_A_BEAT = """
import os, signal, sys, threading, time
from firetower_workers.app import Workers
from firetower_workers.heartbeat import Heartbeat
from firetower_workers.settings import Settings

importing, forking = threading.Event(), threading.Event()
os.register_at_fork(before=forking.set)
workers = Workers(Settings.load())
workers.send = lambda *_, **__: __import__("slow")
Heartbeat(workers, "parent").start()
importing.wait()
if os.fork() == 0:
    signal.alarm(30)
    import slow
    os._exit(0)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
SLOW_MODULE = """
import __main__, time
__main__.importing.set()
__main__.forking.wait()
time.sleep(0.5)
"""


@pytest.mark.slow
def test_a_child_forked_while_the_pulse_imports_does_not_inherit_its_lock(tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_MODULE)
    (tmp_path / "parent.py").write_text(FORK_DURING_A_BEAT)
    subprocess.run([sys.executable, tmp_path / "parent.py"], env=environment(), check=True)
