"""Promoting a version, if it passes the gate against the default."""

from fastapi import Request
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from firetower.contract.errors import ConflictError, FiretowerError
from firetower.contract.results.gate import DEFAULT_ROWS, GateFailedError, GateOptions
from firetower.store.models.inheritance import lost_alerts
from firetower_service.auth.authenticator import allow
from firetower_service.pages.actions.forms import NO_FIELDS, Fields, Form, done, form_page, picked
from firetower_service.pages.authorisation import page_router
from firetower_service.pages.page_context import MODEL_PAGE, Context, PageContext
from firetower_service.routes.models import promote
from firetower_service.routing import Running
from firetower_service.runtime import Runtime

router = page_router()


@router.get(MODEL_PAGE + "/promote")
@allow("admin")
def promotion_page(request: Request, runtime: Running, context: Context) -> Response:
    return _page(request, runtime, context)


@router.post(MODEL_PAGE + "/promote")
@allow("admin")
async def submit_promotion(
    request: Request, runtime: Running, context: Context, form: Form
) -> Response:
    model, version = context.model, context.info.version
    try:
        default = await run_in_threadpool(runtime.store.registry.info, model, None)
        if default.version not in (form.get("seen"), version):
            raise ConflictError(
                f"Version {default.version} became the default meanwhile, so nothing was promoted."
            )
        await promote(model, runtime, GateOptions.parse(picked(form, "margin", "rows")), version)
    except FiretowerError as error:
        return await run_in_threadpool(_page, request, runtime, context, form, error)
    return done(request, f"models/{model}/versions", "promoted", other=form.get("seen"))


def _page(
    request: Request,
    runtime: Runtime,
    context: PageContext,
    form: Fields = NO_FIELDS,
    refusal: FiretowerError | None = None,
) -> Response:
    default = runtime.store.registry.info(context.model, None)
    return form_page(
        *(request, "actions/promotion.html", form, refusal),
        context=context,
        default=default,
        lost=lost_alerts(default.version, default.columns.options, context.info.columns.options),
        default_rows=DEFAULT_ROWS,
        verdict=refusal.verdict if isinstance(refusal, GateFailedError) else None,
    )
