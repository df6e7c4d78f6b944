"""Heavy jobs, follows and the sweep's other duties, when they hang, die or always fail."""

import subprocess
from contextlib import closing
from types import SimpleNamespace

import pytest

from firetower.integrations.mlflow.uris import Alias
from firetower.store.follows import LEASE
from firetower.tables.instants import DAY
from firetower_workers import alias_check, jobs, tasks
from firetower_workers.app import Workers
from firetower_workers.clock import now
from firetower_workers.settings import Settings
from tests.support.servers import eventually
from tests.support.stores import Handle, open_store, traffic


@pytest.fixture
def workers(tmp_path):
    settings = Settings.load(home=tmp_path, mlflow_tracking_uri="http://127.0.0.1:1")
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


def test_a_job_that_cannot_stop_itself_is_killed(workers, monkeypatch):
    processes, popen = [], subprocess.Popen

    def stuck(_command, **options):
        processes.append(popen(["sleep", "600"], **options))
        return processes[-1]

    monkeypatch.setattr(subprocess, "Popen", stuck)
    monkeypatch.setattr(jobs, "LONGEST_JOB_SECONDS", 0)
    monkeypatch.setattr(jobs, "_GRACE_SECONDS", 0.1)
    workers.store.jobs.request("m", None, "xray", {"source": "reference"}, now=now())
    jobs.start_job(workers)
    assert eventually(lambda: processes and processes[0].returncode) == -9


def test_a_version_whose_loading_kills_the_worker_is_set_aside_and_says_so(workers, monkeypatch):
    follows, attempts, clock = workers.store.follows, [], [now()]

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
        alias_check.AliasCheck(workers, follows.claim(due_by=clock[0], now=clock[0])).run()

    for _ in range(3):
        with pytest.raises(SystemExit):
            look(after=LEASE)
    look(after=LEASE)
    assert len(attempts) == 3
    assert "killed its worker 3 times" in follows.get("m").error
    with pytest.raises(SystemExit):
        look(after=DAY)
