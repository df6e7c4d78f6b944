"""The tasks. A new one is a function of `Workers` and names, listed in `TASKS`."""

import logging
import time

from firetower_workers.app import TaskBody, Workers
from firetower_workers.clock import now
from firetower_workers.following import follow_aliases
from firetower_workers.jobs import start_job
from firetower_workers.webhook import deliver

log = logging.getLogger(__name__)

TURN_SECONDS = 2.0


def wake(workers: Workers, model: str) -> None:
    """Put a model at the back of the queue, unless it is waiting there already."""
    if workers.waiting.mark(model):
        workers.send(advance, model)


def advance(workers: Workers, model: str) -> None:
    """Give one model a turn."""
    # Cleared first, so that rows committed during this turn can queue the next.
    workers.waiting.clear(model)
    started = time.monotonic()
    more = workers.store.work.advance(model, now=now, seconds=TURN_SECONDS)
    seconds = round(time.monotonic() - started, 3)
    log.debug("advanced", extra={"model": model, "seconds": seconds, "more": more})
    if more:
        wake(workers, model)


def sweep(workers: Workers, worker: str) -> None:
    """Queue whatever is behind, which makes up for any lost message."""
    # This came through the broker and the pool, so the heartbeat proves that both work.
    workers.store.work.heartbeat(worker, now())
    for model in workers.store.work.behind(now()):
        wake(workers, model)
    start_job(workers)
    follow_aliases(workers)
    deliver(workers)
    workers.store.kserve.tidy(now=now())


TASKS: tuple[TaskBody, ...] = (advance, sweep, start_job, follow_aliases)
