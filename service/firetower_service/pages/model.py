"""A model's page, its parts that load later, and its versions side by side."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fastapi import Request
from starlette.responses import HTMLResponse, Response

from firetower.contract.models import EVERY_VERSION
from firetower.store import Store
from firetower.store.buckets import span_of
from firetower.store.history import Span
from firetower_service.access import allow
from firetower_service.pages.guard import page_router
from firetower_service.pages.place import MODEL_PAGE, Here, Place
from firetower_service.pages.report_charts import trends
from firetower_service.pages.report_view import ReportView
from firetower_service.pages.responses import page
from firetower_service.pages.standalone import standalone_report
from firetower_service.pages.timeline import Timeline, timeline
from firetower_service.routing import Running
from firetower_service.standing import troubles
from firetower_workers.clock import now

router = page_router()

_FEATURES_A_PAGE = 6
_INCIDENTS_DRAWN = 200


def _view(store: Store, place: Place) -> ReportView:
    version = place.info.version
    report = store.overviews.report(place.model, version, place.start, place.end, now=now())
    return ReportView(report, place.info.columns)


def _timeline(store: Store, model: str, version: str, asked: Span, logged: Span) -> Timeline:
    """The newest incidents of the range, and every open one however old."""
    before = f"{asked[1]}_"
    newest, _ = store.incidents.page(model, version, cursor=before, limit=_INCIDENTS_DRAWN)
    unresolved, _ = store.incidents.page(model, version, open_only=True, limit=_INCIDENTS_DRAWN)
    return timeline({each.id: each for each in newest + unresolved}.values(), asked, logged)


@router.get(MODEL_PAGE)
@allow("read")
def model_page(
    request: Request, runtime: Running, place: Here, q: str = "", p: int = 1
) -> Response:
    store, model, version = runtime.store, place.model, place.info.version
    view, logged = _view(store, place), store.overviews.extent(model, version)
    status = store.queries.status(model, version)
    return page(
        request,
        "model.html",
        place=place,
        view=view,
        logged=logged,
        versions=store.overviews.versions(model),
        state=status,
        troubles=troubles(status),
        timeline=logged and _timeline(store, model, version, place.span, logged),
        features=view.features(q, p, _FEATURES_A_PAGE),
        q=q,
    )


@router.get(MODEL_PAGE + "/trend")
@allow("read")
def trend_part(request: Request, runtime: Running, place: Here, metric: str = "") -> Response:
    overviews, version = runtime.store.overviews, place.info.version
    periods = overviews.trend(place.model, version, place.start, place.end, now=now())
    known = metric if metric in ("roc_auc", "mae") else "accuracy"
    return page(request, "trend.html", trends=trends(periods, known))


@router.get(MODEL_PAGE + "/feature")
@allow("read")
def feature_part(request: Request, runtime: Running, place: Here, name: str = "") -> Response:
    return page(request, "feature.html", view=_view(runtime.store, place), name=name)


@router.get(MODEL_PAGE + "/versions")
@allow("read")
def versions_page(request: Request, runtime: Running, place: Here, other: str = "") -> Response:
    store, own = runtime.store, place.info.version
    versions = store.overviews.versions(place.model)
    other = other or next((name for name in reversed(versions) if name != own), "")
    sides = [place]
    if other not in ("", own):
        sides.append(replace(place, info=store.registry.info(place.model, other), version=other))
    return page(
        request,
        "versions.html",
        place=place,
        versions=versions,
        other=other,
        sides=[(side, _view(store, side)) for side in sides],
    )


@router.get(MODEL_PAGE + "/versions/paired")
@allow("read")
def paired_part(request: Request, runtime: Running, place: Here, other: str) -> Response:
    comparison = runtime.store.overviews.compare_latest(
        place.model, place.info.version, other, place.start, place.end, now=now()
    )
    return page(request, "paired.html", comparison=comparison)


@router.get(MODEL_PAGE + "/report.html")
@allow("read")
def download(runtime: Running, place: Here) -> Response:
    return report_file(runtime.store, place.model, place.version, place.start, place.end)


def report_file(
    store: Store,
    model: str,
    version: str | None,
    start: int | None,
    end: int | None,
    where: Mapping[str, Any] | None = None,
    baseline: int | None = None,
    patience: float = 0,
) -> Response:
    """The charts over time come from whole buckets, so a filtered report has none."""
    info = store.registry.info(model, None if version == EVERY_VERSION else version)
    version = version or info.version
    report = store.queries.report(
        *(model, version),
        start=start,
        end=end,
        where=where,
        baseline=baseline,
        now=now(),
        patience=patience,
        distributions=True,
    )
    about = ["All versions" if version == EVERY_VERSION else f"Version {version}"]
    about += [f"{name} is {' or '.join(map(str, among))}" for name, among in (where or {}).items()]
    about += [f"baseline {baseline}"] if baseline else []
    incidents, periods = None, []
    if version != EVERY_VERSION and (logged := store.overviews.extent(model, version)):
        incidents = _timeline(store, model, version, span_of(start, end), logged)
        if not (where or baseline):
            periods = store.overviews.trend(model, version, start, end, now=now())
    html = standalone_report(model, " · ".join(about), report, info.columns, incidents, periods)
    saved = {"Content-Disposition": f'attachment; filename="{model}.html"'}
    return HTMLResponse(html, headers=saved | {"Cache-Control": "no-store"})
