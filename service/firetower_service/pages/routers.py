"""Every page's router."""

from firetower_service.pages import (
    entrance,
    evidently_reports,
    fleet,
    incidents,
    model,
    predictions,
    report_file,
    versions,
    xray,
)

_PAGES = (
    entrance,
    fleet,
    model,
    report_file,
    versions,
    incidents,
    predictions,
    xray,
    evidently_reports,
)
ROUTERS = (report_file.api_router, *(module.router for module in _PAGES))
