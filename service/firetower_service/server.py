"""Running the service: in the foreground, or in a thread."""

import gc
import logging
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

import uvicorn

from firetower.contract.errors import FiretowerError, InvalidInputError
from firetower_client.home import DEFAULT_HOST, DEFAULT_PORT, url_file
from firetower_service.app import create_app
from firetower_service.auth.first_token import NAME, admin_token
from firetower_service.pages.rendering import address as with_query
from firetower_service.runtime import open_runtime
from firetower_workers.clock import now
from firetower_workers.database import open_store
from firetower_workers.logs import configure_logging
from firetower_workers.settings import Settings

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 20
# Longer than load balancers keep idle connections, so that they never reuse a closed one.
_KEEP_ALIVE_SECONDS = 75
_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1", "": "127.0.0.1"}


class Address(NamedTuple):
    url: str
    token: str | None
    """The admin token, unless another replica holds it."""


def serve(
    host: str = DEFAULT_HOST,
    port: int = DEFAULT_PORT,
    on_ready: Callable[[Address], None] | None = None,
) -> None:
    """Serve until SIGTERM or SIGINT, then finish the requests and tasks under way."""
    settings = Settings.load()
    configure_logging(settings)
    # uvicorn repeats the signal once it has drained, which by default would skip our clean-up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), _prepared(settings, host, port) as (_, run, address):
        if on_ready is not None:
            on_ready(address)
        gc.freeze()  # or every full collection walks the libraries' objects, while requests wait
        run()
    log.info("service stopped")


@contextmanager
def running(settings: Settings, host: str = DEFAULT_HOST, port: int = 0) -> Iterator[Address]:
    """Serve from a thread for as long as the block lasts. Port 0 takes a free one."""
    with _prepared(settings, host, port) as (server, run, address):
        thread = threading.Thread(target=run, name="firetower-service", daemon=True)
        thread.start()
        try:
            while not server.started:
                if not thread.is_alive():
                    raise FiretowerError("The service did not start; the log says why.")
                time.sleep(0.01)
            yield address
        finally:
            server.should_exit = True
            thread.join()


def sign_in_link(settings: Settings, address: Address, page: str = "") -> str | None:
    """Opens the pages once, as the admin. `page` is a path without its first slash."""
    if address.token is None:
        return None
    with closing(open_store(settings)) as store:
        stored = store.tokens.verify(address.token)  # a restore may have renamed it
        code = store.sessions.open(
            stored.name if stored else NAME, address.token, now=now(), link=True
        )
    return with_query(f"{settings.public_url or address.url}/sign-in", code=code, next=page)


@contextmanager
def _prepared(
    settings: Settings, host: str, port: int
) -> Iterator[tuple[uvicorn.Server, Callable[[], None], Address]]:
    with _bind(host, port) as listener, open_runtime(settings) as runtime:
        address = Address(_url(host, listener), admin_token(settings, runtime.store))
        config = uvicorn.Config(
            create_app(runtime),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        # Its lines hold KServe's token, and any handler on it would undo access_log=False.
        logging.getLogger("uvicorn.access").disabled = True
        server = uvicorn.Server(config)
        listener.listen(config.backlog)
        log.info("serving", extra={"url": address.url, "embedded": settings.embedded})
        with _announced(settings, address.url):
            yield server, lambda: server.run([listener]), address


def _bind(host: str, port: int) -> socket.socket:
    """Bound first, to refuse a busy port at once; it listens only when requests can be served."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # asyncio turns Nagle's delay off only where the protocol is named.
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise InvalidInputError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another with --host or --port."
        ) from None
    return listener


def _url(host: str, listener: socket.socket) -> str:
    host = _LOOPBACK_FOR.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


@contextmanager
def _announced(settings: Settings, url: str) -> Iterator[None]:
    """Tell the local client where to go. A replica may have no folder to write to."""
    file = url_file(settings.home)
    with suppress(OSError):
        file.write_text(f"{url}\n")
    try:
        yield
    finally:
        with suppress(OSError):
            if file.read_text().strip() == url:
                file.unlink()
