"""What needs no session: signing in and out, and the static files."""

import re
from urllib.parse import parse_qsl, unquote

from fastapi import Request
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from firetower.contract.errors import ForbiddenError, NotFoundError, UnauthorizedError
from firetower.store.auth.sessions import SESSION_LIFE
from firetower.tables.values.microseconds import SECOND
from firetower_service.auth.authenticator import RULES, allow_anyone
from firetower_service.bodies import read_body
from firetower_service.pages.assets import MEDIA_TYPES, asset
from firetower_service.pages.authorisation import COOKIE, page_router
from firetower_service.pages.fleet import models_page
from firetower_service.pages.responses import page, redirect
from firetower_service.routing import Running
from firetower_workers.clock import now

router = page_router()

_OWN_PAGE = re.compile(r"(models/|audit-log|tokens|\?)[!-~]*")


@router.get("/sign-in")
@allow_anyone
def sign_in_page(request: Request, runtime: Running, code: str = "", next: str = "") -> Response:
    if not code:
        return page(request, "sign_in.html", next=next, refusal=None)
    sessions, configured = runtime.store.sessions, runtime.authenticator.configured
    if secret := sessions.redeem(code, configured, now=now()):
        return _signed_in(request, secret, next)
    if sessions.verify(request.cookies.get(COOKIE, ""), configured, now=now()):
        return redirect(request, _destination(next))
    refusal = "That link has been used, or has expired. Sign in with a token."
    return page(request, "sign_in.html", status=401, next=next, refusal=refusal)


@router.post("/sign-in")
@allow_anyone
async def sign_in(request: Request, runtime: Running, next: str = "") -> Response:
    form = dict(parse_qsl((await read_body(request)).decode("latin-1")))
    given, rule = form.get("token", "").strip(), RULES[models_page]
    assert rule is not None
    try:
        token = await runtime.authenticator.identify(given)
        rule.check(token, None)
    except (UnauthorizedError, ForbiddenError) as error:
        return page(request, "sign_in.html", status=error.status, next=next, refusal=str(error))
    secret = await run_in_threadpool(runtime.store.sessions.open, token.name, given, now=now())
    return _signed_in(request, secret, next)


@router.post("/sign-out")
@allow_anyone
def sign_out(request: Request, runtime: Running) -> Response:
    response = redirect(request, "sign-in")
    if secret := request.cookies.get(COOKIE):
        runtime.store.sessions.close(secret)
        response.delete_cookie(COOKIE)
    return response


@router.get("/static/{name}")
@allow_anyone
def static_file(name: str, request: Request) -> Response:
    """Pages ask with the content's fingerprint in the query, so a copy never goes stale."""
    if name not in MEDIA_TYPES:
        raise NotFoundError("There is no such file.")
    headers = {"Cache-Control": "public, max-age=31536000, immutable", "Vary": "Accept-Encoding"}
    if "gzip" not in request.headers.get("accept-encoding", ""):
        return Response(asset(name).content, 200, headers, MEDIA_TYPES[name])
    headers["Content-Encoding"] = "gzip"
    return Response(asset(name).compressed, 200, headers, MEDIA_TYPES[name])


def _destination(wanted: str) -> str:
    """Going up is refused too: behind a proxy's path, it would lead to another application."""
    steps = re.split(r"[/\\]", unquote(wanted.partition("?")[0]))
    return wanted if _OWN_PAGE.fullmatch(wanted) and ".." not in steps else ""


def _signed_in(request: Request, secret: str, wanted: str) -> Response:
    response = redirect(request, _destination(wanted))
    # Behind a proxy that ends TLS, only the headers tell that the browser uses it.
    told = (request.headers.get(name, "") for name in ("origin", "x-forwarded-proto"))
    response.set_cookie(
        COOKIE,
        secret,
        max_age=SESSION_LIFE // SECOND,
        httponly=True,
        samesite="lax",  # strict would sign people out when they follow an alert's link
        secure=any(text.startswith("https") for text in (request.url.scheme, *told)),
    )
    return response
