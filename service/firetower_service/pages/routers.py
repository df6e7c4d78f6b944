"""Every page's router, and the report file's route in the API."""

from functools import partial
from typing import Annotated

from fastapi import Query
from starlette.responses import HTMLResponse, Response

from firetower_service.access import allow
from firetower_service.pages import (
    entrance,
    evidently_reports,
    fleet,
    incidents,
    model,
    predictions,
    xray,
)
from firetower_service.pages.model import report_file
from firetower_service.routes.results import PATIENCE, End, Start, Wait, Where, filters, instant
from firetower_service.routing import MODEL, Running, Version, guarded_router

_api = guarded_router("results")


@_api.get(MODEL + "/report.html", response_class=HTMLResponse)
@allow("read")
async def report_as_html(
    model: str,
    runtime: Running,
    version: Version = None,
    start: Start = None,
    end: End = None,
    where: Where = None,
    baseline: Annotated[int | None, Query(ge=1, le=1_000_000)] = None,
    wait: Wait = PATIENCE,
) -> Response:
    """The model's page as one self-contained file."""
    chosen = (instant(start), instant(end), filters(where or []), baseline, wait)
    return await runtime.with_report(
        model, partial(report_file, runtime.store, model, version, *chosen)
    )


_PAGES = (entrance, fleet, model, incidents, predictions, xray, evidently_reports)
ROUTERS = (_api, *(module.router for module in _PAGES))
