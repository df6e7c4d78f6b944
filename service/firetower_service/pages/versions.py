"""Two versions side by side."""

from dataclasses import replace

from fastapi import Request
from starlette.responses import Response

from firetower.contract.results.gate import GateOptions
from firetower.store.queries.gate import gate
from firetower.store.queries.paired import compare_latest
from firetower_service.auth.authenticator import allow
from firetower_service.pages.actions.forms import form_page
from firetower_service.pages.authorisation import page_router
from firetower_service.pages.page_context import MODEL_PAGE, Context
from firetower_service.pages.responses import page
from firetower_service.pages.stored import stored_view
from firetower_service.routing import Running
from firetower_workers.clock import now

router = page_router()

_MOST_SEARCHED = 500_000


@router.get(MODEL_PAGE + "/versions")
@allow("read")
def versions_page(
    request: Request, runtime: Running, context: Context, other: str = ""
) -> Response:
    store, own, asked = runtime.store, context.info.version, context
    if asked.is_reversed:
        context = replace(context, start=None, end=None)
    versions = store.overviews.versions(context.model)
    other = other or next((name for name in reversed(versions) if name != own), "")
    sides = [context]
    if other not in ("", own):
        sides.append(
            replace(context, info=store.registry.info(context.model, other), version=other)
        )
    return form_page(
        request,
        "versions.html",
        context=context,
        asked=asked,
        versions=versions,
        other=other,
        sides=[(side, stored_view(store, side)) for side in sides],
    )


@router.get(MODEL_PAGE + "/versions/paired")
@allow("read")
def paired_part(request: Request, runtime: Running, context: Context, other: str) -> Response:
    with runtime.store.queries.history(context.model, context.info.version) as first:
        comparison = compare_latest(first, first.other_version(other), context.span, now=now())
    return page(request, "paired.html", comparison=comparison)


@router.get(MODEL_PAGE + "/versions/gate")
@allow("read")
def gate_part(request: Request, runtime: Running, context: Context, other: str) -> Response:
    """The default is the one to be replaced, on whichever side it is shown."""
    with runtime.store.queries.history(context.model, context.info.version) as first:
        second, span = first.other_version(other), context.span
        a, b = (second, first) if second.version.is_default else (first, second)
        found = gate(a, b, span, GateOptions(), now=now(), most_searched=_MOST_SEARCHED)
    return page(request, "verdict.html", verdict=found.verdict)
