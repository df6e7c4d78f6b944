"""Who is acting. Each entry point says so once, and every change below it is theirs."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from firetower.contract.audit import ActorKind


class Actor(NamedTuple):
    name: str
    kind: ActorKind


_SERVICE = Actor("firetower", "service")
# AnyIO copies the context into the threads that a request uses.
_ACTOR: ContextVar[Actor] = ContextVar("actor", default=_SERVICE)


def current_actor() -> Actor:
    return _ACTOR.get()


@contextmanager
def acting_as(name: str, kind: ActorKind) -> Iterator[None]:
    former = _ACTOR.set(Actor(name, kind))
    try:
        yield
    finally:
        _ACTOR.reset(former)
