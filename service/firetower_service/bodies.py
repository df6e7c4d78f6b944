"""Reading request bodies, whatever their Content-Type says: curl's default one is wrong."""

import asyncio
from collections.abc import AsyncGenerator, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import orjson
from pydantic import BaseModel
from starlette.datastructures import State
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from firetower.contract.errors import InvalidInputError, OverloadedError, TooLargeError

MAX_DOCUMENT_BYTES = 1 << 20
MAX_EVENT_BYTES = 16 << 20
SMALL_BODY_BYTES = 64 << 10
"""No more than a connection's own buffer, so such a body reserves nothing and never waits."""
FULL_BODIES_AT_ONCE = 4
STALL_SECONDS = 60
_MAX_PARTS = 10


@dataclass
class MemoryBudget:
    """The memory for large bodies, from their arrival to their reply. For the event loop only."""

    size: int
    body_limit: int
    mend: str
    taken: int = 0

    @contextmanager
    def reserve(self) -> Iterator["Reservation"]:
        reservation = Reservation(self)
        try:
            yield reservation
        finally:
            self.taken -= reservation.taken


@dataclass
class Reservation:
    """One request's part of a `MemoryBudget`. It grows with the bytes that have really arrived."""

    budget: MemoryBudget
    taken: int = 0

    def grow_to(self, size: int) -> None:
        budget = self.budget
        if budget.taken + size - self.taken > budget.size:
            raise OverloadedError(
                f"The bodies under way are over the limit of {budget.size:,} bytes in all. "
                "Send this again in a few seconds, and fewer large requests at once."
            )
        budget.taken += size - self.taken
        self.taken = size


async def _chunks(request: Request, reservation: Reservation | None) -> AsyncGenerator[bytes]:
    limit = reservation.budget.body_limit if reservation else MAX_DOCUMENT_BYTES
    announced, size = int(request.headers.get("content-length", 0)), 0
    stream = request.stream()
    while max(announced, size) <= limit:
        chunk = await (_unless_stalled(stream) if size > SMALL_BODY_BYTES else anext(stream))
        if not chunk:
            return
        size += len(chunk)
        if reservation and SMALL_BODY_BYTES < size <= limit:
            reservation.grow_to(size)
        yield chunk
    mend = (
        reservation.budget.mend if reservation else "Only a table may be larger: check the route."
    )
    raise TooLargeError(f"The body is over the limit of {limit:,} bytes. {mend}")


async def _unless_stalled(stream: AsyncGenerator[bytes]) -> bytes:
    """A sender that vanished halfway would keep its reservation for ever."""
    try:
        async with asyncio.timeout(STALL_SECONDS):
            return await anext(stream)
    except TimeoutError:
        detail = f"No more of the body came for {STALL_SECONDS} seconds. Send it again."
        raise HTTPException(408, detail, {"Connection": "close"}) from None


async def read_body(request: Request, reservation: Reservation | None = None) -> bytes:
    """Without a reservation, it may have `MAX_DOCUMENT_BYTES`."""
    body = BytesIO()  # unlike joining the chunks, it never holds them twice
    async for chunk in _chunks(request, reservation):
        body.write(chunk)
    return body.getvalue()


async def read_object(request: Request, *, optional: bool = False) -> dict[str, Any]:
    try:
        document = orjson.loads(await read_body(request) or (b"{}" if optional else b""))
    except orjson.JSONDecodeError as error:
        raise InvalidInputError(f"The body must be a JSON object: {error}") from None
    if not isinstance(document, dict):
        raise InvalidInputError("The body must be a JSON object.")
    return document


def is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


async def read_parts(request: Request, reservation: Reservation) -> dict[str, bytes]:
    """The fields and files of a multipart form."""
    if not is_form(request):
        raise InvalidInputError("Send multipart/form-data, as `curl -F reference=@FILE` does.")
    parser = MultiPartParser(
        request.headers,
        _chunks(request, reservation),
        max_files=_MAX_PARTS,
        max_fields=_MAX_PARTS,
        max_part_size=reservation.budget.size,
    )
    parser.spool_max_size = reservation.budget.size  # a container's root may be read-only
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise InvalidInputError(f"The form cannot be read: {error.message}") from None
    try:
        if len(form.multi_items()) > len(form):
            raise InvalidInputError("The form has two parts with one name.")
        return {
            name: part.encode() if isinstance(part, str) else await part.read()
            for name, part in form.items()
        }
    finally:
        await form.close()


def reserve_for_table(request: Request) -> AbstractContextManager[Reservation]:
    budget: MemoryBudget = request.app.state.table_budget
    return budget.reserve()


def reserve_for_event(request: Request) -> AbstractContextManager[Reservation]:
    budget: MemoryBudget = request.app.state.event_budget
    return budget.reserve()


def create_memory_budgets(state: State, max_body_bytes: int) -> None:
    """KServe never sends an event again, so bulk uploads must not take its memory."""
    size = FULL_BODIES_AT_ONCE * max_body_bytes
    mend = "Compress the table, send fewer rows at a time, or raise FIRETOWER_MAX_BODY_BYTES."
    state.table_budget = MemoryBudget(size, max_body_bytes, mend)
    mend = "Call the model with fewer rows at a time, or log such batches as tables."
    state.event_budget = MemoryBudget(size, min(max_body_bytes, MAX_EVENT_BYTES), mend)


def documented(*media_types: str, schema: dict[str, Any]) -> dict[str, Any]:
    """The `openapi_extra` of an endpoint that reads its own body."""
    content = {media_type: {"schema": schema} for media_type in media_types}
    return {"requestBody": {"required": True, "content": content}}


def documented_json(model: type[BaseModel], only: Collection[str] = ()) -> dict[str, Any]:
    """`documented` for a JSON object. The app moves the `$defs` to where references lead."""
    schema = model.model_json_schema(ref_template="#/components/schemas/{model}")
    if only:
        schema["properties"] = {name: schema["properties"][name] for name in sorted(only)}
    return documented("application/json", schema=schema)
