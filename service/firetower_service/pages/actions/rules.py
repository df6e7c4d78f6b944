"""A version's rules: adding, changing and removing one, after a preview."""

import json
from typing import Any

from fastapi import Request
from starlette.responses import Response

from firetower.contract.alerts.incidents import SEVERITIES
from firetower.contract.errors import ConflictError, FiretowerError, NotFoundError
from firetower_service.auth.authenticator import allow
from firetower_service.pages.actions.edits import (
    Difference,
    as_text,
    differences,
    from_text,
    present_options,
    previewed,
)
from firetower_service.pages.actions.forms import NO_FIELDS, Fields, Form, done, form_page, picked
from firetower_service.pages.authorisation import page_router
from firetower_service.pages.page_context import MODEL_PAGE, Context, PageContext
from firetower_service.routes.models import edit_version
from firetower_service.routing import Running
from firetower_service.runtime import Runtime

router = page_router()

_Rules = dict[str, dict[str, Any]]


@router.get(MODEL_PAGE + "/rules")
@allow("read")
def rules_page(request: Request, runtime: Running, context: Context, edit: str = "") -> Response:
    if not edit:
        return _page(request, runtime, context)
    if (rule := _by_name(present_options(context)).get(edit)) is None:
        return _page(request, runtime, context, refusal=NotFoundError("That rule is gone."))
    side = "above" if "above" in rule else "below"
    texts = {name: str(value) for name, value in rule.items()}
    texts |= {"side": side, "limit": as_text(rule[side]), "where": as_text(rule.get("where"))}
    return _page(request, runtime, context, Fields(texts, original=edit))


@router.post(MODEL_PAGE + "/rules")
@allow("admin")
def submit_rule(request: Request, runtime: Running, context: Context, form: Form) -> Response:
    """The other rules are taken as they are now, so two people may each edit their own."""
    present, original = present_options(context), form.get("original")
    rules = _by_name(present)
    try:
        if original and form.get("seen") != _fingerprint(rules.get(original)):
            what = "changed" if original in rules else "removed"
            raise ConflictError(
                f"Someone else has {what} that rule meanwhile, so nothing was saved."
            )
        listed = list(rules.values())
        place = list(rules).index(original) if original in rules else len(listed)
        listed[place : place + 1] = [] if "remove" in form else [_rule(form)]
        if "save" in form:
            version = context.info.version
            edit_version(runtime, context.model, version, {"rules": listed}, seen=present)
            return done(request, f"models/{context.model}/rules", "saved", version=version)
        after = previewed(runtime, context, {"rules": listed}, correct_history=False)
    except FiretowerError as error:
        return _page(request, runtime, context, form, error)
    return _page(request, runtime, context, form, None, differences(rules, _by_name(after)))


def _rule(form: Fields) -> dict[str, Any]:
    rule = picked(form, "name", "metric", "window", "severity")
    rule["above" if form.get("side") == "above" else "below"] = form.get("limit", "").strip()
    return rule | ({"where": from_text("where", form["where"])} if "where" in form else {})


def _by_name(options: dict[str, Any]) -> _Rules:
    return {rule["name"]: rule for rule in options.get("rules", [])}


def _fingerprint(rule: dict[str, Any] | None) -> str:
    return json.dumps(rule, sort_keys=True)


def _page(
    request: Request,
    runtime: Runtime,
    context: PageContext,
    form: Fields = NO_FIELDS,
    refusal: FiretowerError | None = None,
    preview: list[Difference] | None = None,
) -> Response:
    store, rules = runtime.store, _by_name(present_options(context))
    original = form.get("original")
    return form_page(
        *(request, "actions/rules.html", form, refusal),
        context=context,
        versions=store.overviews.versions(context.model),
        rules=rules,
        conditions={name: as_text(rule.get("where")) for name, rule in rules.items()},
        detectors=store.queries.status(context.model, context.info.version).detectors,
        # One that was removed meanwhile becomes a new rule.
        original=original if original in rules else None,
        seen={name: _fingerprint(rule) for name, rule in rules.items()},
        severities=SEVERITIES,
        preview=preview,
    )
