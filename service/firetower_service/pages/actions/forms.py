"""Reading a form, and answering it: with a redirect once it is done, else with the form again."""

from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import Depends, Request
from starlette.datastructures import ImmutableMultiDict
from starlette.responses import Response

from firetower.contract.errors import FiretowerError
from firetower_service.bodies import read_body
from firetower_service.pages.rendering import address
from firetower_service.pages.responses import page, redirect

Fields = ImmutableMultiDict[str, str]
NO_FIELDS: Fields = ImmutableMultiDict()

# An address names one of these, so that a link cannot put words of its own on the page.
_DONE = {
    "saved": "The change is saved.",
    "muted": "Muted. It opens no more incidents, and those that are open end shortly.",
    "unmuted": "Unmuted. It opens incidents again.",
    "opened": "The maintenance window is set.",
    "ended": "The window has ended. What it held back, and is still open, is announced now.",
    "adopted": "The baseline is adopted. Workers are now comparing the history with it.",
    "promoted": "The promotion is done.",
    "revoked": "The token is revoked.",
}


async def _fields(request: Request) -> Fields:
    """Without the fields that were left empty. Browsers send each line break as CR LF."""
    pairs = parse_qsl((await read_body(request)).decode(errors="replace"))
    return Fields([(name, text.replace("\r\n", "\n")) for name, text in pairs if text.strip()])


Form = Annotated[Fields, Depends(_fields)]


def picked(form: Fields, *names: str) -> dict[str, Any]:
    return {name: form[name].strip() for name in names if name in form}


def form_page(
    request: Request,
    template: str,
    form: Fields = NO_FIELDS,
    refusal: FiretowerError | None = None,
    **values: Any,
) -> Response:
    notice = _DONE.get(request.query_params.get("done", ""))
    status = refusal.status if refusal else 200
    return page(request, template, status=status, form=form, refusal=refusal, done=notice, **values)


def done(request: Request, path: str, what: str, **query: Any) -> Response:
    """After a redirect, reloading the page does not act again."""
    return redirect(request, address(path, **query, done=what))
