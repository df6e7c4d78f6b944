"""The detail pages' routers."""

from firetower_service.pages.details import custom, features, history, performance, segments

DETAIL_ROUTERS = tuple(
    module.router for module in (features, segments, performance, custom, history)
)
