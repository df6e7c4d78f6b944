"""Starting heavy jobs, each in a process of its own at low priority.

A job then holds neither a worker's slot nor the embedded service's interpreter, so it delays no
alert and no request, and what it imports leaves with it.
"""

import socket
import threading
from contextlib import suppress
from subprocess import TimeoutExpired

from firetower_workers.app import Workers
from firetower_workers.clock import now
from firetower_workers.processes import started

LONGEST_JOB_SECONDS = 3600
_GRACE_SECONDS = 60

# kind: "module:function". Only the job's own process imports it, and calls it as
# function(store, job, progress) -> bytes, with progress(share, stage).
JOBS: dict[str, str] = {
    "evidently": "firetower_workers.evidently_report:run",
    "xray": "firetower_workers.xray:run",
}


def start_job(workers: Workers) -> None:
    automatic = workers.settings.automatic_jobs
    claim = workers.store.jobs.claim(socket.gethostname(), now=now(), automatic=automatic)
    if claim is None:
        return
    job, attempt = claim
    order = {
        "database_url": workers.settings.store_url,
        "function": JOBS.get(job.kind),
        "job": job.to_dict(),
        "attempt": attempt,
    }
    threading.Thread(target=_attend, args=(order,), daemon=True).start()


def _attend(order: dict[str, object]) -> None:
    """A job stops itself at its limit, unless it is stuck where no other thread can run."""
    with started("firetower_workers.job_process", order) as process, suppress(TimeoutExpired):
        process.wait(LONGEST_JOB_SECONDS + _GRACE_SECONDS)
