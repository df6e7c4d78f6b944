"""What routes are made of. Each checks its token before it reads anything else."""

from collections.abc import Callable, Collection, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, params
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute
from starlette.requests import Request
from starlette.responses import Response

from firetower.contract.errors import InvalidInputError
from firetower.contract.tokens import Token
from firetower.store.audit.actors import acting_as
from firetower_service.auth.authenticator import RULES
from firetower_service.runtime import Runtime

API = "/api/v1"
MODEL = API + "/models/{model}"


def runtime_of(request: Request) -> Runtime:
    runtime: Runtime = request.app.state.runtime
    return runtime


async def _runtime(request: Request) -> Runtime:
    return runtime_of(request)


async def _caller(request: Request) -> Token:
    token: Token = request.state.token
    return token


Running = Annotated[Runtime, Depends(_runtime)]
Caller = Annotated[Token, Depends(_caller)]
Version = Annotated[
    str | None, Query(min_length=1, description="Left out, the model's default version")
]


class GuardedRoute(APIRoute):
    """FastAPI reads a body before it runs dependencies, so the guard wraps the handler."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        if endpoint not in RULES:
            raise TypeError(f"{path} needs @allow(...) or @allow_anyone under its route decorator")
        self.rule = RULES[endpoint]
        if self.rule is not None:
            security = {"security": [{"token": []}], "x-scopes": sorted(self.rule.scopes)}
            options["openapi_extra"] = {**security, **(options.get("openapi_extra") or {})}
        super().__init__(path, endpoint, **options)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()
        rule = self.rule
        if rule is None:
            return handler
        parameters = [
            field.alias
            for field in get_flat_params(self.dependant)
            if isinstance(field.field_info, params.Query)
        ] + ["token"] * rule.token_in_url

        async def guarded(request: Request) -> Response:
            gate = runtime_of(request).authenticator
            if rule.token_in_url and (secret := request.query_params.get("token")):
                token = await gate.in_url(secret)
            else:
                ingesting = request.method == "POST" and "ingest" in rule.scopes
                token = await gate.bearer(request.headers.get("authorization"), ingesting=ingesting)
            rule.check(token, request.path_params.get("model"))
            _refuse_unknown(request, parameters)
            request.state.token = token
            with acting_as(token.name, "token"):
                return await handler(request)

        return guarded


def _refuse_unknown(request: Request, parameters: Collection[str]) -> None:
    """Ignoring a misspelt `?version=` would log to, or delete, something else."""
    for name in request.query_params:
        if name not in parameters:
            known = ", ".join(parameters) or "none"
            raise InvalidInputError(f"There is no parameter {name!r}; this route takes {known}.")
    if len(request.query_params.getlist("version")) > 1:
        raise InvalidInputError("Give one version at a time.")


def guarded_router(tag: str) -> APIRouter:
    return APIRouter(tags=[tag], route_class=GuardedRoute)
