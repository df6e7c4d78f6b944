"""Listing, creating and revoking tokens."""

from fastapi import Request
from starlette.responses import Response

from firetower.contract.errors import FiretowerError
from firetower.contract.tokens import Scope, Token
from firetower_service.auth.authenticator import allow
from firetower_service.pages.actions.forms import NO_FIELDS, Fields, Form, done, form_page, picked
from firetower_service.pages.authorisation import page_router
from firetower_service.routes.tokens import issue_token, revoke_token
from firetower_service.routing import Caller, Running
from firetower_service.runtime import Runtime

router = page_router()

_SCOPES: dict[Scope, str] = {
    "ingest": "logs predictions and labels",
    "read": "reads reports, incidents and predictions",
    "metrics": "scrapes /metrics",
    "admin": "does everything",
}


@router.get("/tokens")
@allow("admin")
def tokens_page(request: Request, runtime: Running) -> Response:
    return _page(request, runtime)


@router.post("/tokens")
@allow("admin")
def submit_token(request: Request, runtime: Running, caller: Caller, form: Form) -> Response:
    """No redirect, since the secret would have to be kept somewhere, or travel in an address."""
    given = picked(form, "name", "model") | {"scopes": form.getlist("scopes")}
    try:
        created = issue_token(runtime, caller, given)
    except FiretowerError as error:
        return _page(request, runtime, form, error)
    return _page(request, runtime, created=created)


@router.post("/tokens/revoke")
@allow("admin")
async def submit_revocation(
    request: Request, runtime: Running, caller: Caller, form: Form
) -> Response:
    await revoke_token(form.get("name", ""), runtime, caller)
    return done(request, "tokens", "revoked")


def _page(
    request: Request,
    runtime: Runtime,
    form: Fields = NO_FIELDS,
    refusal: FiretowerError | None = None,
    created: Token | None = None,
) -> Response:
    tokens = runtime.store.tokens.list()
    return form_page(
        request,
        "actions/tokens.html",
        form,
        refusal,
        tokens=tokens,
        scopes=_SCOPES,
        created=created,
    )
