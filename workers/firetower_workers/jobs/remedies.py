"""The heavy job that tries remedies on stored rows."""

from firetower.contract.jobs import Job
from firetower.processing.remedies import stored_remedies
from firetower.store import Store
from firetower.xray.compute import Progress
from firetower_workers.clock import now

_PATIENCE = 600


def run(store: Store, job: Job, progress: Progress) -> bytes:
    progress(0.0, "waiting for the rows logged so far")
    store.queries.await_workers(job.model, _PATIENCE)
    progress(0.01, "reading the period")
    return stored_remedies(store, job, now=now(), progress=progress).model_dump_json().encode()
