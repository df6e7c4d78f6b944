"""Every page's router."""

from firetower_service.pages import (
    audit,
    evidently_reports,
    fleet,
    incidents,
    login,
    model,
    oidc_login,
    predictions,
    remedies,
    versions,
    xray,
)
from firetower_service.pages.actions.routers import ACTION_ROUTERS
from firetower_service.pages.details.routers import DETAIL_ROUTERS
from firetower_service.pages.report import download
from firetower_service.pages.review import routes as review

_PAGES = (
    audit,
    login,
    oidc_login,
    fleet,
    model,
    download,
    review,
    versions,
    incidents,
    predictions,
    remedies,
    xray,
    evidently_reports,
)
ROUTERS = (
    download.api_router,
    review.api_router,
    *(module.router for module in _PAGES),
    *ACTION_ROUTERS,
    *DETAIL_ROUTERS,
)
