"""Following aliases in MLflow. It runs in threads, so an outage holds no worker's slot."""

import logging
import threading

from firetower.contract.errors import UnavailableError
from firetower_workers.app import Workers
from firetower_workers.clock import now

log = logging.getLogger(__name__)

_THREADS = threading.BoundedSemaphore(4)


def follow_aliases(workers: Workers) -> None:
    if workers.settings.mlflow_tracking_uri and _THREADS.acquire(blocking=False):
        threading.Thread(target=_take_turns, args=(workers,), daemon=True).start()


def _take_turns(workers: Workers) -> None:
    try:
        # It loads Polars, which a worker must not do before it forks.
        from firetower_workers.alias_check import AliasCheck

        started = now()
        while turn := workers.store.follows.claim(due_by=started, now=now()):
            AliasCheck(workers, turn).run()
    except UnavailableError:
        log.warning("following put off")
    except Exception:
        log.exception("following failed")
    finally:
        _THREADS.release()
