"""A model's page, and its parts that load later."""

from fastapi import Request
from starlette.responses import Response

from firetower_service.auth.authenticator import allow
from firetower_service.pages.authorisation import page_router
from firetower_service.pages.charts.report import trends
from firetower_service.pages.page_context import MODEL_PAGE, Context
from firetower_service.pages.responses import page
from firetower_service.pages.stored import stored_timeline, stored_view
from firetower_service.routing import Running
from firetower_service.status_text import troubles
from firetower_workers.clock import now

router = page_router()

_FEATURES_A_PAGE = 6


@router.get(MODEL_PAGE)
@allow("read")
def model_page(
    request: Request, runtime: Running, context: Context, q: str = "", p: int = 1
) -> Response:
    store, model, version = runtime.store, context.model, context.info.version
    view, logged = stored_view(store, context), store.overviews.extent(model, version)
    status = store.queries.status(model, version)
    return page(
        request,
        "model.html",
        context=context,
        view=view,
        logged=logged,
        versions=store.overviews.versions(model),
        state=status,
        troubles=troubles(status),
        windows=[
            each
            for each in store.maintenance.windows(model, now=now())
            if each.applies_to(model, version)
        ],
        timeline=logged and stored_timeline(store, model, version, context.span, logged),
        features=view.features(q, p, _FEATURES_A_PAGE),
        q=q,
    )


@router.get(MODEL_PAGE + "/trend")
@allow("read")
def trend_part(request: Request, runtime: Running, context: Context, metric: str = "") -> Response:
    overviews, version = runtime.store.overviews, context.info.version
    periods = overviews.trend(context.model, version, context.start, context.end, now=now())
    known = metric if metric in ("roc_auc", "mae") else "accuracy"
    return page(request, "trend.html", trends=trends(periods, known))


@router.get(MODEL_PAGE + "/feature")
@allow("read")
def feature_part(request: Request, runtime: Running, context: Context, name: str = "") -> Response:
    return page(request, "feature.html", view=stored_view(runtime.store, context), name=name)
