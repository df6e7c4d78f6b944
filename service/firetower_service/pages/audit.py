"""The audit log of a model, and of the whole service."""

from typing import Any

from fastapi import Request
from starlette.responses import Response

from firetower.contract.audit import AuditPage
from firetower.store.audit.reading import ACTIONS
from firetower_service.audit_text import changes_of
from firetower_service.auth.authenticator import allow
from firetower_service.pages.authorisation import page_router
from firetower_service.pages.page_context import MODEL_PAGE, Context
from firetower_service.pages.responses import page
from firetower_service.routes.audit import Filters, model_audit_log, service_audit_log
from firetower_service.routing import Caller, Running

router = page_router()


@router.get(MODEL_PAGE + "/audit-log")
@allow("read")
def model_audit_page(
    request: Request, runtime: Running, caller: Caller, context: Context, filters: Filters
) -> Response:
    found = model_audit_log(context.model, filters, runtime, caller)
    return _page(request, found, filters, context=context, model=None)


@router.get("/audit-log")
@allow("admin")
def service_audit_page(
    request: Request, runtime: Running, filters: Filters, model: str = ""
) -> Response:
    return _page(request, service_audit_log(filters, runtime, model), filters, model=model)


def _page(request: Request, found: AuditPage, filters: dict[str, Any], **values: Any) -> Response:
    entries = [(entry, changes_of(entry)) for entry in found.entries]
    values |= {"entries": entries, "following": found.next, "actions": ACTIONS, "chosen": filters}
    return page(request, "audit.html", **values)
