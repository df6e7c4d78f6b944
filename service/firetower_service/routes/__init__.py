"""The routes, one module a topic. A new module's router goes into `ROUTERS`."""

from firetower_service.routes import health, ingest, metrics, models, results, tokens

ROUTERS = (
    ingest.router,
    results.router,
    models.router,
    tokens.router,
    metrics.router,
    health.router,
)
