"""Creating, listing and revoking tokens."""

import logging
from typing import Any

from fastapi import Request
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from firetower.contract.results.base import Result
from firetower.contract.settings.fields import Strict
from firetower.contract.tokens import Scope, Token
from firetower_service.auth.authenticator import allow
from firetower_service.bodies import documented_json, read_object
from firetower_service.routing import API, Caller, Running, guarded_router
from firetower_service.runtime import Runtime
from firetower_workers.clock import now

log = logging.getLogger(__name__)
router = guarded_router("tokens")


class NewToken(Strict):
    name: str
    scopes: list[Scope] = Field(min_length=1)
    model: str | None = Field(None, min_length=1, description="The only model that it may touch")


class Tokens(Result):
    tokens: list[Token]


@router.get(API + "/tokens")
@allow("admin")
def list_tokens(runtime: Running) -> Tokens:
    return Tokens(tokens=runtime.store.tokens.list())


@router.post(API + "/tokens", status_code=201, openapi_extra=documented_json(NewToken))
@allow("admin")
async def create_token(request: Request, runtime: Running, caller: Caller) -> Token:
    """The reply holds the secret, which is never shown again."""
    return await run_in_threadpool(issue_token, runtime, caller, await read_object(request))


def issue_token(runtime: Runtime, caller: Token, given: dict[str, Any]) -> Token:
    new = NewToken.parse(given)
    token = runtime.store.tokens.create(new.name, new.scopes, new.model, now=now())
    log.info("token created", extra={"token": new.name, "scopes": new.scopes, "by": caller.name})
    return token


@router.delete(API + "/tokens/{name}", status_code=204)
@allow("admin")
async def revoke_token(name: str, runtime: Running, caller: Caller) -> None:
    await run_in_threadpool(runtime.store.tokens.revoke, name)
    runtime.authenticator.forget()
    log.info("token revoked", extra={"token": name, "by": caller.name})
