"""A version's settings: reading them, editing them after a preview, and muting."""

import json
from typing import Any

from fastapi import Request
from starlette.responses import Response

from firetower.contract.errors import FiretowerError, InvalidInputError
from firetower.contract.settings.options import EDITABLE_OPTIONS, Options
from firetower.contract.settings.schema import Schema
from firetower.contract.settings_file.writing import plain
from firetower.store.models.settings_edits import refuse_stale
from firetower_service.auth.authenticator import allow
from firetower_service.pages.actions.edits import (
    Difference,
    as_text,
    differences,
    from_text,
    present_options,
    previewed,
)
from firetower_service.pages.actions.forms import NO_FIELDS, Fields, Form, done, form_page
from firetower_service.pages.authorisation import page_router
from firetower_service.pages.page_context import MODEL_PAGE, Context, PageContext
from firetower_service.routes.models import edit_version
from firetower_service.routing import Running
from firetower_service.runtime import Runtime

router = page_router()

# Rules have a page of their own.
_OPTIONS = {
    name: field
    for name, field in Options.model_fields.items()
    if name in EDITABLE_OPTIONS - {"rules"}
}


@router.get(MODEL_PAGE + "/settings")
@allow("read")
def settings_page(
    request: Request, runtime: Running, context: Context, threshold: str = ""
) -> Response:
    """The threshold explorer proposes a `threshold`, which only fills its field."""
    return _page(request, runtime, context, edited={"threshold": threshold} if threshold else None)


@router.post(MODEL_PAGE + "/settings")
@allow("admin")
def submit_settings(request: Request, runtime: Running, context: Context, form: Form) -> Response:
    """Only the fields that differ from what the editor was shown are part of the edit."""
    seen, correct = _seen(form), "correct_history" in form
    texts = {name: form.get(name, "").strip() for name in _OPTIONS}
    edited = {name: text for name, text in texts.items() if text != as_text(seen.get(name))}
    try:
        changes = {name: from_text(name, text) for name, text in edited.items()}
        if "save" in form:
            edit_version(runtime, context.model, context.info.version, changes, correct, seen)
            return _done(request, context, "saved")
        refuse_stale(context.info.columns.options, changes, seen)
        after = previewed(runtime, context, changes, correct)
    except FiretowerError as error:
        return _page(request, runtime, context, form, error, edited)
    preview = differences(present_options(context), after)
    return _page(request, runtime, context, form, None, edited, preview)


@router.post(MODEL_PAGE + "/mute")
@allow("admin")
def mute(request: Request, runtime: Running, context: Context, form: Form) -> Response:
    muted = [*context.info.columns.options.muted, *form.getlist("feature")]
    return _set_muted(request, runtime, context, list(dict.fromkeys(muted)), "muted")


@router.post(MODEL_PAGE + "/unmute")
@allow("admin")
def unmute(request: Request, runtime: Running, context: Context, form: Form) -> Response:
    muted = [name for name in context.info.columns.options.muted if name != form.get("feature")]
    return _set_muted(request, runtime, context, muted, "unmuted")


def mutable_names(schema: Schema) -> list[str]:
    """The features and groups that are not muted yet."""
    names = dict.fromkeys([*(column.name for column in schema.features), *schema.options.groups])
    return [name for name in names if name not in schema.options.muted]


def _set_muted(
    request: Request, runtime: Runtime, context: PageContext, muted: list[str], what: str
) -> Response:
    seen = present_options(context)
    try:
        edit_version(runtime, context.model, context.info.version, {"muted": muted}, seen=seen)
    except FiretowerError as error:
        return _page(request, runtime, context, refusal=error)
    return _done(request, context, what)


def _seen(form: Fields) -> dict[str, Any]:
    try:
        return dict(json.loads(form["seen"]))
    except (KeyError, TypeError, ValueError, RecursionError):
        raise InvalidInputError("The form is incomplete. Open the settings again.") from None


def _done(request: Request, context: PageContext, what: str) -> Response:
    return done(request, f"models/{context.model}/settings", what, version=context.info.version)


def _page(
    request: Request,
    runtime: Runtime,
    context: PageContext,
    form: Fields = NO_FIELDS,
    refusal: FiretowerError | None = None,
    edited: dict[str, str] | None = None,
    preview: list[Difference] | None = None,
) -> Response:
    """The editor's fields lie over today's values, so that saving undoes nobody else's edit."""
    present = present_options(context)
    stored = {name: as_text(present.get(name)) for name in _OPTIONS}
    return form_page(
        *(request, "actions/settings.html", form, refusal),
        context=context,
        versions=runtime.store.overviews.versions(context.model),
        options=_OPTIONS,
        defaults={name: as_text(plain(own.default) or None) for name, own in _OPTIONS.items()},
        stored=stored,
        texts=stored | (edited or {}),
        seen=json.dumps({name: present[name] for name in _OPTIONS if name in present}),
        preview=preview,
        mutable=mutable_names(context.info.columns),
    )
