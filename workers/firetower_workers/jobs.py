"""Starting heavy jobs, each in a process of its own at low priority.

A job then holds neither a worker's slot nor the embedded service's interpreter, so it delays no
alert and no request, and what it imports leaves with it.
"""

import socket
import subprocess
import sys
import threading

import orjson

from firetower_workers.app import Workers
from firetower_workers.clock import now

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
    # -P keeps the working folder off the import path. The order holds the database's password,
    # which an argument would show to other users.
    command = [sys.executable, "-P", "-m", "firetower_workers.job_process"]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0)
    threading.Thread(target=_attend, args=(process, orjson.dumps(order)), daemon=True).start()


def _attend(process: subprocess.Popen[bytes], order: bytes) -> None:
    """Keeps the pipe open while the job runs: the job ends itself when its worker is gone."""
    assert process.stdin is not None
    with process.stdin as pipe:
        pipe.write(order + b"\n")
        process.wait()
