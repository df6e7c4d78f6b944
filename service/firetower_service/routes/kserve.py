"""The receiver for KServe's payload logger."""

from typing import Annotated

from fastapi import Query, Request

from firetower.contract.integrations import KServeStatus
from firetower.contract.models import Receipt
from firetower.integrations.kserve.events import Event, IdSource
from firetower_service.access import allow
from firetower_service.bodies import documented, event_place, read_body
from firetower_service.routing import MODEL, Running, Version, guarded_router
from firetower_workers.clock import now

router = guarded_router("kserve")


@router.post(
    MODEL + "/kserve", openapi_extra=documented("application/json", schema={"type": "object"})
)
@allow("ingest", token_in_url=True)
async def log_kserve_event(
    model: str,
    request: Request,
    runtime: Running,
    version: Version = None,
    ids: Annotated[
        IdSource, Query(description="Name rows after the Ce-Id, or the v2 id")
    ] = "event",
) -> Receipt:
    """Take a request's or a response's CloudEvent. A 200 means that it is on disk.

    In place of the header, `?token=` takes a token whose only scope is ingest.
    """
    with event_place(request) as place:
        event = Event.of(request.headers, await read_body(request, place), ids, now=now())
        if not event.body:  # the logger also reports calls such as GET /v1/models/NAME
            return Receipt(accepted=0, duplicates=0, warnings=[])
        return await runtime.kserve_commit.submit(model, version, [event])


@router.get(MODEL + "/kserve")
@allow("read")
def kserve_status(model: str, runtime: Running) -> KServeStatus:
    """How many events wait for their other half, were dropped without it, or were refused."""
    return runtime.store.kserve.status(model)
