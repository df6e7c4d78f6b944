"""The routes, one module a topic. A new module's router goes into `ROUTERS`."""

from firetower_service.routes import (
    health,
    incidents,
    ingest,
    jobs,
    metrics,
    models,
    predictions,
    results,
    tokens,
    xray,
)

ROUTERS = (
    ingest.router,
    results.router,
    predictions.router,
    incidents.router,
    jobs.router,
    xray.router,
    models.router,
    tokens.router,
    metrics.router,
    health.router,
)
