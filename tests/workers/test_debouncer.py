import queue
import threading
from contextlib import closing

from redis import RedisError

from firetower_workers.debouncer import Debouncer

FOREVER = 3600


def test_the_first_wake_up_is_prompt_and_a_trickle_is_held_until_someone_waits():
    sent = queue.Queue()
    with closing(Debouncer(sent.put, pause=FOREVER)) as debouncer:
        debouncer.wake("busy")
        assert sent.get(timeout=60) == "busy"
        for _ in range(100):
            debouncer.wake("busy")
        debouncer.hurry("idle")
        debouncer.wake("other")
        assert sent.get(timeout=60) == "other"

        debouncer.hurry("busy")
        assert sent.get(timeout=60) == "busy"
        debouncer.wake("other", at_once=True)
        assert sent.get(timeout=60) == "other"
    assert sent.empty()


def test_a_wake_up_that_was_held_goes_out_when_the_pause_ends():
    sent = queue.Queue()
    with closing(Debouncer(sent.put, pause=0.05)) as debouncer:
        for _ in range(3):
            debouncer.wake("m")
            assert sent.get(timeout=60) == "m"


def test_many_rows_in_small_requests_wait_less_than_a_trickle():
    sent = queue.Queue()
    with closing(Debouncer(sent.put, pause=FOREVER, busy_pause=0.01)) as debouncer:
        for model in ("quiet", "busy"):
            debouncer.wake(model, rows=1)
            assert sent.get(timeout=60) == model
        debouncer.wake("quiet", rows=999)
        for _ in range(10):
            debouncer.wake("busy", rows=100)
        assert sent.get(timeout=60) == "busy"
    assert sent.empty()


def test_a_broker_that_hangs_and_then_fails_holds_up_no_caller():
    entered, release, sent = threading.Event(), threading.Event(), queue.Queue()

    def send(model):
        if model == "first":
            entered.set()
            release.wait()
            raise RedisError
        sent.put(model)

    with closing(Debouncer(send)) as debouncer:
        debouncer.wake("first")
        entered.wait()
        debouncer.wake("second")
        release.set()
        assert sent.get(timeout=60) == "second"
