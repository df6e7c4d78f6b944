"""Every error leaves as RFC 9457 problem details."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from firetower.contract.errors import FiretowerError, InvalidInputError
from firetower.contract.results.base import optional
from firetower.contract.results.gate import GateFailedError, Verdict

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"

_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "5"},
    503: {"Retry-After": "1"},
}
_ROUTING_DETAILS = {
    404: "There is no such route; /openapi.json lists them.",
    405: "This route does not take that method; /openapi.json lists those that it does.",
}


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    verdict: Verdict | None = optional()
    """Of a promotion that the gate refused."""


def _respond(
    status: int,
    title: str,
    detail: str,
    headers: Mapping[str, str] | None,
    verdict: Verdict | None = None,
) -> Response:
    # A message may quote users' text, and JSON escapes let half a surrogate pair into that.
    detail = detail.encode(errors="replace").decode()
    problem = Problem(title=title, status=status, detail=detail, verdict=verdict)
    return Response(problem.model_dump_json(), status, headers, MEDIA_TYPE)


def problem_response(error: Exception) -> Response:
    if isinstance(error, ClientDisconnect):
        error = HTTPException(400, "The connection closed before the body was complete.")
    if isinstance(error, HTTPException):
        status = error.status_code
        detail = _ROUTING_DETAILS.get(status, error.detail)
        return _respond(status, HTTPStatus(status).phrase.capitalize(), detail, error.headers)
    if isinstance(error, RequestValidationError):
        problems = (f"{problem['loc'][-1]}: {problem['msg']}" for problem in error.errors()[:5])
        error = InvalidInputError("Invalid request. " + "; ".join(problems))
    if not isinstance(error, FiretowerError) or error.status == 500:
        log.error("unexpected error", exc_info=error)
        error = FiretowerError("The request failed; the service's log has the stack.")
    verdict = error.verdict if isinstance(error, GateFailedError) else None
    return _respond(error.status, error.title, str(error), _HEADERS.get(error.status), verdict)


async def handle_error(_request: Request, error: Exception) -> Response:
    return problem_response(error)
