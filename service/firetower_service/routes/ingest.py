"""Logging predictions and labels."""

import json
from collections.abc import Callable
from functools import partial

from fastapi import Request

from firetower.contract.errors import InvalidInputError
from firetower.contract.models import Receipt
from firetower_service.access import allow
from firetower_service.bodies import (
    SMALL_BODY_BYTES,
    Place,
    documented,
    is_form,
    read_body,
    read_parts,
    table_place,
)
from firetower_service.group_commit import Records
from firetower_service.routing import MODEL, Running, Version, guarded_router
from firetower_service.runtime import Runtime
from firetower_workers.clock import now

router = guarded_router("logs")

_WORTH_A_TURN_ROWS = 1_000

_ROW = {"type": "object"}
_TABLE = documented(
    "text/csv",
    "application/jsonl",
    "application/vnd.apache.parquet",
    "application/vnd.apache.arrow.stream",
    schema={"type": "string", "format": "binary"},
)
_TABLE["requestBody"]["content"]["application/json"] = {
    "schema": {"anyOf": [_ROW, {"type": "array", "items": _ROW}]}
}


@router.post(MODEL + "/predictions", openapi_extra=_TABLE)
@allow("ingest")
async def log_predictions(
    model: str, request: Request, runtime: Running, version: Version = None
) -> Receipt:
    """Store a table of predictions. A 2xx reply means that it is on disk."""
    with table_place(request) as place:
        body = await _read_table(request, place)
        if records := _small_json(body):
            return await runtime.group_commit.submit(model, version, records)
        return await _store(runtime, runtime.store.ingest.predictions, model, version, body)


@router.post(MODEL + "/labels", openapi_extra=_TABLE)
@allow("ingest")
async def log_labels(
    model: str, request: Request, runtime: Running, version: Version = None
) -> Receipt:
    """Store a table of ids and true outcomes, before or after their predictions."""
    with table_place(request) as place:
        body = await _read_table(request, place)
        return await _store(runtime, runtime.store.ingest.labels, model, version, body)


async def _read_table(request: Request, place: Place) -> bytes:
    if is_form(request):
        tables = list((await read_parts(request, place)).values())
    else:
        tables = [await read_body(request, place)]
    if len(tables) != 1:
        raise InvalidInputError("Send the table as the body, or as a form's only part.")
    if not tables[0]:
        raise InvalidInputError("The body is empty. Send a table, as `curl --data-binary @FILE`.")
    return tables[0]


def _small_json(body: bytes) -> Records | None:
    """None leaves the body to the table reader, which also words every refusal."""
    if len(body) > SMALL_BODY_BYTES:
        return None
    try:
        document = json.loads(body)  # orjson would round an id of over 64 bits
    except (ValueError, RecursionError):
        return None
    records = document if isinstance(document, list) else [document]
    return records if all(isinstance(record, dict) for record in records) else None


async def _store(
    runtime: Runtime, ingest: Callable[..., Receipt], model: str, version: str | None, body: bytes
) -> Receipt:
    settings = runtime.settings
    limits = {"max_bytes": settings.max_table_bytes, "max_backlog": settings.max_backlog_rows}
    receipt = await runtime.with_table(partial(ingest, model, version, body, now=now(), **limits))
    runtime.waker.wake(model, at_once=receipt.accepted >= _WORTH_A_TURN_ROWS)
    return receipt
