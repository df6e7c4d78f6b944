"""Heavy jobs, follows and the sweep's other duties, when they hang, die or always fail."""

import subprocess
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from firetower.integrations.mlflow.uris import Alias
from firetower.processing import turn
from firetower.store.models.mlflow_aliases import LEASE
from firetower.tables.reader import to_arrow_bytes
from firetower.tables.values.microseconds import DAY, SECOND
from firetower_workers import leases, tasks, turns
from firetower_workers.app import Workers
from firetower_workers.clock import now
from firetower_workers.jobs import launcher
from firetower_workers.mlflow import alias_check
from firetower_workers.settings import Settings
from tests.support.servers import eventually
from tests.support.stores import Handle, open_store, traffic


@pytest.fixture
def workers(tmp_path):
    settings = Settings.load(
        home=tmp_path, mlflow_tracking_uri="http://127.0.0.1:1", automatic_jobs=False
    )
    with open_store(settings.store_url) as store, closing(Workers(settings, store)) as workers:
        Handle(store, traffic(300, seed=0))
        yield workers


def test_a_duty_that_always_fails_does_not_keep_the_sweep_from_the_others(workers, monkeypatch):
    def broken(_):
        raise RuntimeError

    delivered = []
    monkeypatch.setattr(tasks, "start_job", broken)
    monkeypatch.setattr(tasks, "follow_aliases", broken)
    monkeypatch.setattr(tasks, "deliver", delivered.append)
    tasks.sweep(workers, "worker")
    assert delivered == [workers]


@pytest.fixture
def job_processes(monkeypatch):
    """Job processes that never get through their imports, under a lease of half a second."""
    processes, popen = [], subprocess.Popen

    def starting(_command, **options):
        processes.append(popen(["sleep", "600"], **options))
        return processes[-1]

    monkeypatch.setattr(subprocess, "Popen", starting)
    monkeypatch.setattr("firetower.store.jobs.queue.LEASE", SECOND // 2)
    yield processes
    for process in processes:
        process.kill()


def request_job(workers, **parameters):
    job = workers.store.jobs.request("m", None, "xray", parameters, now=now())
    launcher.start_job(workers)
    return lambda: workers.store.jobs.get("m", job.id)


@pytest.mark.slow
def test_a_job_that_starts_slowly_is_not_started_again_and_a_dead_one_is(workers, job_processes):
    job = request_job(workers)
    with closing(Workers(workers.settings, workers.store)) as neighbour:
        request_job(neighbour, another=True)
        until = now() + 2 * SECOND
        while now() < until:
            launcher.start_job(neighbour)
            time.sleep(0.05)
    assert (len(job_processes), job().state) == (1, "running")

    def kill_each_attempt():
        for process in job_processes:
            process.kill()
        launcher.start_job(workers)
        return job().error

    assert "died 3 times" in eventually(kill_each_attempt)
    assert len(job_processes) == 3


def test_a_job_that_overruns_is_killed_and_says_so(workers, job_processes, monkeypatch):
    monkeypatch.setattr(launcher, "LONGEST_JOB_SECONDS", 0.1)
    job = request_job(workers)
    assert "was stopped" in eventually(lambda: job().error)
    assert [process.returncode for process in job_processes] == [-9]


def test_the_process_of_a_deleted_job_ends_though_it_is_still_starting(workers, job_processes):
    request_job(workers)
    workers.store.registry.delete("m", None)
    assert eventually(lambda: job_processes and job_processes[0].returncode, seconds=20) == -9


def test_a_shutdown_does_not_count_as_a_death_of_the_job(workers, job_processes):
    job = request_job(workers)
    eventually(lambda: job_processes)
    leases.hand_back(workers)
    assert eventually(lambda: job().state == "queued", seconds=20)


@pytest.mark.slow
def test_an_alias_check_that_starts_slowly_keeps_its_lease(workers, monkeypatch):
    follows, rivals = workers.store.mlflow_aliases, []

    def slow_start(*_):
        time.sleep(1)
        rivals.append(follows.claim(due_by=now(), now=now()))
        return SimpleNamespace(run=lambda: None)

    monkeypatch.setattr("firetower.store.models.mlflow_aliases.LEASE", SECOND // 2)
    monkeypatch.setattr(alias_check, "AliasCheck", slow_start)
    follows.start("m", Alias("loans", "champion"))
    tasks.follow_aliases(workers)
    assert eventually(lambda: rivals)[0] is None


def test_a_turn_whose_lease_lapsed_while_it_ran_is_not_taken_for_dead(workers, monkeypatch):
    runs = []

    def stalled(scheduler, own, _seconds):
        runs.append(own)
        if len(runs) == 1:
            scheduler.expire_leases()
            turns.take_turn(workers, "m", lambda: None)
        return False

    monkeypatch.setattr(turns, "run_turn", stalled)
    monkeypatch.setattr(leases, "started", lambda *_: runs.append("a process"))
    turns.take_turn(workers, "m", lambda: None)
    assert len(runs) == 1


def test_a_version_whose_loading_kills_the_worker_is_set_aside_and_says_so(workers, monkeypatch):
    follows, attempts, clock = workers.store.mlflow_aliases, [], [now()]

    def die(*_, **__):
        attempts.append(clock[0])
        raise SystemExit

    server = SimpleNamespace(
        aliased=lambda _: SimpleNamespace(name="loans", version="7"),
        set_tags=lambda *_: None,
        close=lambda: None,
    )
    monkeypatch.setattr(alias_check, "TrackingServer", lambda _: server)
    monkeypatch.setattr(alias_check, "import_version", die)
    monkeypatch.setattr(alias_check, "now", lambda: clock[0])
    follows.start("m", Alias("loans", "champion"))

    def look(after):
        clock[0] += after
        alias_check.AliasCheck(workers, *follows.claim(due_by=clock[0], now=clock[0])).run()

    for _ in range(3):
        with pytest.raises(SystemExit):
            look(after=LEASE)
    look(after=LEASE)
    assert len(attempts) == 3
    assert "killed its worker 3 times" in follows.get("m").error
    with pytest.raises(SystemExit):
        look(after=DAY)


@pytest.mark.slow
@pytest.mark.parametrize("queries_again", [False, True])
def test_a_hung_turn_is_reported_holds_no_snapshot_and_commits_nothing(
    workers, monkeypatch, queries_again
):
    store, join, threads, resume = workers.store, turn.join_predictions, [], threading.Event()
    store.ingest.predictions("m", "1", to_arrow_bytes(traffic(9, 1)), now=now(), max_bytes=2**20)
    clock = SimpleNamespace(monotonic=lambda: 10**6 * len(threads))

    def hang(history, *rest):
        join(history, *rest)
        threads.append(threading.current_thread())
        resume.wait()
        if queries_again:
            threads.append(history.blocks([0]))

    def log_is_emptied():
        with store.database.engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA busy_timeout = 0")
            return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()

    monkeypatch.setattr(turn, "join_predictions", hang)
    monkeypatch.setattr(leases, "time", clock)
    monkeypatch.setattr(leases, "_RENEWALS_PER_LEASE", 200)
    try:
        turns.take_turn(workers, "m", lambda: None)
        assert eventually(log_is_emptied, seconds=20)
    finally:
        resume.set()
    threads[0].join()
    status = store.queries.status("m", None)
    assert status.error == "The turn was stopped after 600 s while joining predictions."
    assert len(threads) == 1
    with store.queries.history("m", None) as history:
        assert history.version.joined == 0
