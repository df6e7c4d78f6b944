"""Starting heavy jobs, each in a process of its own at low priority.

A job then holds neither a worker's slot nor the embedded service's interpreter, so it delays no
alert and no request, and what it imports leaves with it.
"""

import socket
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

from firetower.contract.errors import UnavailableError
from firetower.contract.jobs import Job
from firetower_workers import platforms
from firetower_workers.app import Workers
from firetower_workers.clock import now
from firetower_workers.leases import Supervisor, supervisors

if TYPE_CHECKING:
    from firetower.store.scheduling.leases import Lease

LONGEST_JOB_SECONDS = 3600
PUT_OFF = 75
"""The exit code of a job that the database has failed: EX_TEMPFAIL."""

# kind: "module:function". Only the job's own process imports it, and calls it as
# function(store, job, progress) -> bytes, with progress(share, stage).
JOBS: dict[str, str] = {
    "evidently": "firetower_workers.jobs.evidently_report:run",
    "remedies": "firetower_workers.jobs.remedies:run",
    "replay": "firetower_workers.jobs.replay:run",
    "xray": "firetower_workers.jobs.xray:run",
}


def start_job(workers: Workers) -> None:
    # After an outage their leases have lapsed, and the claim would take them for dead.
    for supervisor in supervisors(workers, _JobSupervisor):
        supervisor.renew()
    automatic = workers.settings.automatic_jobs
    if claim := workers.store.jobs.claim(socket.gethostname(), now=now(), automatic=automatic):
        job, lease = claim
        if refusal := platforms.refusal("X-ray and Evidently jobs"):
            workers.store.jobs.fail(lease, refusal, now=now())
        else:
            supervisor = _JobSupervisor(workers, job, lease)
            threading.Thread(target=supervisor.supervise, daemon=True).start()


class _JobSupervisor(Supervisor):
    def __init__(self, workers: Workers, job: Job, lease: "Lease") -> None:
        super().__init__(workers, lease, LONGEST_JOB_SECONDS)
        self._job, self._jobs = job, workers.store.jobs

    def work(self) -> None:
        order = {"function": JOBS.get(self._job.kind), "job": self._job.to_dict()}
        if (code := self.run_process("firetower_workers.jobs.process", order)) is not None:
            with suppress(UnavailableError):  # the lease then lapses
                self._jobs.release(self.lease, died=code != PUT_OFF)

    def end(self, *, overdue: bool) -> None:
        if overdue:
            self._jobs.fail(self.lease, "It took over an hour, and was stopped.", now=now())
        else:
            self._jobs.release(self.lease, died=False)
