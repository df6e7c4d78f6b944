"""Reading request bodies, whatever their Content-Type says: curl's default one is wrong."""

from collections.abc import AsyncGenerator
from typing import Any

import orjson
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from firetower.contract.errors import InvalidInputError, TooLargeError

MAX_DOCUMENT_BYTES = 1 << 20
_MAX_PARTS = 10


def _too_large(limit: int) -> TooLargeError:
    mend = (
        ""
        if limit == MAX_DOCUMENT_BYTES
        else " (FIRETOWER_MAX_BODY_BYTES). Compress the table or send fewer rows at a time"
    )
    return TooLargeError(f"The body is over the limit of {limit:,} bytes{mend}.")


async def _chunks(request: Request, limit: int) -> AsyncGenerator[bytes]:
    if int(request.headers.get("content-length", 0)) > limit:
        raise _too_large(limit)
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        if size > limit:
            raise _too_large(limit)
        yield chunk


async def read_body(request: Request, limit: int) -> bytes:
    return b"".join([chunk async for chunk in _chunks(request, limit) if chunk])


async def read_object(request: Request) -> dict[str, Any]:
    try:
        document = orjson.loads(await read_body(request, MAX_DOCUMENT_BYTES))
    except orjson.JSONDecodeError as error:
        raise InvalidInputError(f"The body must be a JSON object: {error}") from None
    if not isinstance(document, dict):
        raise InvalidInputError("The body must be a JSON object.")
    return document


def is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


async def read_parts(request: Request, limit: int) -> dict[str, bytes]:
    """The fields and files of a multipart form."""
    if not is_form(request):
        raise InvalidInputError("Send multipart/form-data, as `curl -F reference=@FILE` does.")
    parser = MultiPartParser(
        request.headers,
        _chunks(request, limit),
        max_files=_MAX_PARTS,
        max_fields=_MAX_PARTS,
        max_part_size=limit,
    )
    parser.spool_max_size = limit  # a container's root may be read-only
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


def documented(*media_types: str, schema: dict[str, Any]) -> dict[str, Any]:
    """The `openapi_extra` of an endpoint that reads its own body."""
    content = {media_type: {"schema": schema} for media_type in media_types}
    return {"requestBody": {"required": True, "content": content}}
