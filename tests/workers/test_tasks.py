"""Scheduling, on a real in-process Celery worker over a store whose work is scripted."""

import threading
import time
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest
import redis

from firetower.processing.turn import Claim
from firetower.store.scheduling.failures import Step
from firetower.store.scheduling.leases import Lease
from firetower_workers import tasks, turns, worker
from firetower_workers.app import Workers
from firetower_workers.logs import JsonFormatter
from firetower_workers.queued_models import WaitingInMemory, WaitingInRedis
from firetower_workers.settings import Settings
from tests.support.servers import eventually

MARK_SECONDS = 600


class ScriptedWork:
    def __init__(self, **turns_needed):
        self.left = turns_needed
        self.turns = []
        self.heartbeats = []
        self.handed_back = []
        self.after_death = False
        self.lock = threading.Lock()

    def expire_leases(self):
        pass

    def claim(self, model, *, now, length):
        turn = SimpleNamespace(
            lease=Lease("models", 0, length),
            claim=Claim(
                model, [], after_death=self.after_death, after_failure=False, may_crash=False
            ),
            failures={},
            cancel=lambda: None,
            run=lambda **_: self.run(turn, model),
        )
        return turn

    def is_wide(self, model):
        return model.startswith("huge")

    def run(self, turn, model):
        with self.lock:
            self.turns.append(model)
            if model == "broken":
                turn.failures[Step("joining")] = ValueError("income was " + "31337")
            else:
                self.left[model] = max(self.left[model] - 1, 0)

    def release(self, turn, *, now):
        return not turn.failures and self.left[turn.claim.model] > 0

    def hand_back(self, turn):
        self.handed_back.append(turn.claim.model)

    def behind(self, now, pause=0):
        return [model for model, left in self.left.items() if left]

    def record(self, worker, now):
        self.heartbeats.append(worker)


def workers_over(work, sweep_seconds):
    workers = Workers(Settings.load(sweep_seconds=sweep_seconds), SimpleNamespace(heartbeats=work))
    workers.scheduler = work
    return closing(workers)


def test_models_take_turns_however_often_one_is_woken(monkeypatch):
    monkeypatch.setattr(worker, "_EMBEDDED_THREADS", 1)
    work = ScriptedWork(busy=6, quiet=2)
    with workers_over(work, 30) as workers:
        for model in ["busy"] * 20 + ["quiet"]:
            tasks.wake(workers, model)
        with worker.embedded_worker(workers):
            eventually(lambda: not work.behind(0))
    assert work.turns == ["busy", "quiet", "busy", "quiet", "busy", "busy", "busy", "busy"]


def test_a_turn_that_overruns_lets_others_pass_and_only_one_at_a_time_does(monkeypatch):
    monkeypatch.setattr(worker, "_EMBEDDED_THREADS", 1)
    monkeypatch.setattr(turns, "_OVERRUN_SECONDS", 0.01)
    work, ends = ScriptedWork(wide=1, quiet=1, wider=1, last=1), threading.Event()
    run, held = work.run, []

    def run_slowly(turn, model):
        if model.startswith("wide"):
            held.append(model)
            assert ends.wait(60)
        run(turn, model)

    work.run = run_slowly
    with workers_over(work, 30) as workers:
        for model in work.left:
            tasks.wake(workers, model)
        with worker.embedded_worker(workers):
            eventually(lambda: len(held) == 2)
            time.sleep(0.2)
            passed = list(work.turns)
            ends.set()
            eventually(lambda: not work.behind(0))
    assert passed == ["quiet"]


def slow_work(wait, **turns_needed):
    work = ScriptedWork(**turns_needed)
    run, work.begun = work.run, threading.Event()

    def run_slowly(turn, model):
        work.begun.set()
        wait()
        run(turn, model)

    work.run = run_slowly
    return work


def separate_workers(work, **settings):
    """Neither address is ever connected to."""
    urls = {"database_url": "postgresql://127.0.0.1:1/none", "redis_url": "redis://127.0.0.1:1"}
    workers = Workers(Settings.load(**urls, **settings))
    workers.scheduler = work
    return closing(workers)


@pytest.mark.slow
def test_a_shutdown_waits_for_a_turn_and_a_trend_in_the_background(monkeypatch):
    monkeypatch.setattr(turns, "_OVERRUN_SECONDS", 0.01)
    monkeypatch.setattr(tasks, "_WAIT_FOR_TRENDS_SECONDS", 0)
    work, drawn = slow_work(lambda: time.sleep(0.4), wide=1), []
    with workers_over(work, 30) as workers:
        workers.store.sparklines = SimpleNamespace(
            refresh=lambda now: time.sleep(0.6) or drawn.append(now)
        )
        with worker.embedded_worker(workers):
            tasks.advance(workers, "wide")
            tasks.draw_trends(workers)
    assert (work.left, work.handed_back, bool(drawn)) == ({"wide": 0}, [], True)


def test_a_narrow_model_passes_a_wide_one_and_another_wide_one_waits(monkeypatch):
    monkeypatch.setattr(turns, "_OVERRUN_SECONDS", 0.01)
    work, ends = ScriptedWork(huge=1, quiet=1, huger=1), threading.Event()
    run = work.run
    work.run = lambda turn, model: (model != "huge" or ends.wait(60)) and run(turn, model)
    with separate_workers(work) as workers:
        turns.take_turn(workers, "huge", lambda: None)
        turns.take_turn(workers, "quiet", lambda: None)
        threading.Timer(0.2, ends.set).start()
        turns.take_turn(workers, "huger", lambda: None)
        workers.background.finish()
    assert work.turns == ["quiet", "huge", "huger"]


def test_no_turn_starts_beside_that_of_a_model_whose_last_one_died(monkeypatch):
    monkeypatch.setattr(turns, "_OVERRUN_SECONDS", 0.01)
    work = slow_work(lambda: time.sleep(0.2), wide=1)
    work.after_death = True
    with separate_workers(work) as workers:
        turns.take_turn(workers, "wide", lambda: None)
    assert work.turns == ["wide"]


def test_a_child_that_exits_over_a_hung_turn_hands_back_the_one_beside_it(monkeypatch):
    ends, at_exit = threading.Event(), []
    work = slow_work(lambda: ends.wait(60), innocent=1, hung=1)
    work.abandon = lambda *_, **__: None
    monkeypatch.setattr(turns, "_OVERRUN_SECONDS", 0.01)
    monkeypatch.setattr(turns.os, "_exit", lambda _: at_exit.append(list(work.handed_back)))
    with separate_workers(work) as workers:
        turns.take_turn(workers, "innocent", lambda: None)
        assert work.begun.wait(60)
        hung = turns._TurnSupervisor(workers, work.claim("hung", now=0, length=1))
        hung.limit_seconds = 0
        hung.wait(lambda: None)
        ends.set()
        workers.background.finish()
    assert at_exit == [["innocent"]]


def test_a_slow_trend_holds_up_no_sweep_and_is_not_drawn_twice_at_once(monkeypatch):
    monkeypatch.setattr(tasks, "_WAIT_FOR_TRENDS_SECONDS", 0)
    begun, ends = [], threading.Event()
    with workers_over(ScriptedWork(), 30) as workers:
        workers.store.sparklines = SimpleNamespace(
            refresh=lambda now: begun.append(now) or ends.wait(60)
        )
        for _ in range(3):
            eventually(lambda: tasks.draw_trends(workers) or begun)
        assert len(begun) == 1
        ends.set()
        eventually(lambda: tasks.draw_trends(workers) or len(begun) > 1)


def test_the_sweep_finds_work_that_no_message_named_and_a_failure_stops_no_other(caplog):
    work = ScriptedWork(broken=1)
    with workers_over(work, 0.05) as workers, worker.embedded_worker(workers):
        eventually(lambda: work.turns.count("broken") > 1)
        work.left = work.left | {"later": 3}
        eventually(lambda: work.left["later"] == 0)

    assert work.heartbeats
    logged = "\n".join(map(JsonFormatter().format, caplog.records))
    assert "turn failed" in logged
    assert "31337" not in logged


@pytest.fixture(params=["memory", "redis"])
def waiting(request):
    if request.param == "memory":
        return WaitingInMemory(MARK_SECONDS)
    return WaitingInRedis(request.getfixturevalue("redis_server").url, MARK_SECONDS)


def test_a_model_waits_in_the_queue_once(waiting):
    assert [waiting.mark(model) for model in "aab"] == [True, False, True]
    waiting.clear("a")
    assert [waiting.mark(model) for model in "ab"] == [True, False]


def test_the_mark_of_a_lost_message_lapses(redis_server):
    WaitingInRedis(redis_server.url, MARK_SECONDS).mark("a")
    with redis.Redis.from_url(redis_server.url) as broker:
        assert [0 < broker.ttl(key) <= MARK_SECONDS for key in broker.scan_iter()] == [True]


def test_a_worker_can_take_more_after_redis_went_down_before_an_acknowledgement(redis_server):
    settings = Settings.load(database_url="postgresql://unused", redis_url=redis_server.url)
    with closing(Workers(settings)) as workers, workers.celery.connection_for_read() as broker:
        workers.send(tasks.advance, "m")
        channel = broker.channel()
        channel.basic_qos(prefetch_count=1)
        message = channel.basic_get("firetower")
        assert not channel.qos.can_consume()
        redis_server.kill()
        with suppress(redis.ConnectionError):  # Celery only logs it
            message.ack()
        redis_server.start()
        assert channel.qos.can_consume()
