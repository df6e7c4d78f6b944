"""Requests to the service: timeouts, retries, and problem details raised as errors."""

import logging
import os
import random
import re
import time
from collections.abc import Mapping
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
import orjson

from firetower_client import errors
from firetower_client.address import Address
from firetower_client.private_files import write_private

log = logging.getLogger("firetower.client")

_ERRORS: dict[int, type[errors.FiretowerError]] = {
    **{error.status: error for error in errors.FiretowerError.__subclasses__()},
    400: errors.InvalidInputError,
    500: errors.FiretowerError,
    **dict.fromkeys((408, 502, 503, 504), errors.UnavailableError),
}
_CONNECT_SECONDS = 5.0
_LONGEST_BACKOFF = 15.0
# How long one request waits its turn while the service says that its workers are behind.
_PATIENCE = 600.0
_jitter = random.SystemRandom()


def backoff(failures: int) -> float:
    """Seconds to wait after so many failures in a row, spread so that clients return apart."""
    return min(0.25 * 2.0 ** min(failures - 1, 16), _LONGEST_BACKOFF) * _jitter.uniform(0.5, 1)


def path_segment(text: str) -> str:
    """Dots are escaped too, since HTTP libraries resolve `.` and `..` in a path."""
    return quote(text, safe="").replace(".", "%2E")


def model_path(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]+", name):
        raise errors.InvalidInputError(
            f"{name!r} cannot name a model. Use letters, digits, '.', '_' and '-'."
        )
    return f"/models/{path_segment(name)}"


class Connection:
    """Safe to share between threads, and to keep using after a fork."""

    def __init__(self, address: Address, *, timeout: float, retries: int) -> None:
        self.address = address
        self.timeout = timeout
        self.retries = retries
        self._pools: dict[int, httpx.Client] = {}

    def request(self, method: str, path: str, *, repeatable: bool = True, **parts: Any) -> Any:
        """The reply's JSON, retrying while the service is away.

        A request that is not `repeatable` is sent again only if it cannot have been carried out.
        """
        deadline = time.monotonic() + _PATIENCE
        failures = 0
        while True:
            try:
                return self.request_once(method, path, **parts)
            except (errors.OverloadedError, errors.UnavailableError) as error:
                overloaded = isinstance(error, errors.OverloadedError)
                unsent = isinstance(error.__cause__, httpx.ConnectError | httpx.ConnectTimeout)
                failures += not overloaded
                pause = max(error.retry_after or 0, 1 if overloaded else backoff(failures))
                if (
                    not (self.retries and (repeatable or overloaded or unsent))
                    or failures > self.retries
                    or time.monotonic() + pause > deadline
                ):
                    raise
                log.info("Trying again in %.1f s. %s", pause, error)
                time.sleep(pause)

    def request_once(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
        into: Path | None = None,
        **body: Any,
    ) -> Any:
        """With `into`, the reply is streamed to that file, which appears only once it is whole."""
        url, token = self.address.resolve()
        timeout = timeout or self.timeout
        try:
            with self._pool().stream(
                method,
                f"{url}/api/v1{path}",
                params={key: value for key, value in (query or {}).items() if value is not None},
                headers={
                    **(headers or {}),
                    **({"Authorization": f"Bearer {token}"} if token else {}),
                },
                timeout=httpx.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS)),
                **body,
            ) as response:
                if into and response.is_success:
                    return _save(response, into)
                response.read()
        except httpx.InvalidURL as error:
            raise errors.InvalidInputError(f"That does not fit in a URL: {error}.") from None
        except (httpx.ReadTimeout, httpx.WriteTimeout) as error:
            raise errors.UnavailableError(
                f"Firetower at {url} did not answer within {timeout:g} s."
            ) from error
        except httpx.RequestError as error:
            raise errors.UnavailableError(
                f"Cannot reach Firetower at {url} ({str(error) or type(error).__name__}). "
                "Start it with `firetower serve`, or set FIRETOWER_URL."
            ) from error
        return _answer(response, url, token)

    def close(self) -> None:
        if pool := self._pools.pop(os.getpid(), None):
            pool.close()

    def _pool(self) -> httpx.Client:
        # A forked child must not use its parent's sockets.
        pid = os.getpid()
        if pid not in self._pools:
            # Requests to this machine, and the tokens in them, never go through a proxy.
            direct = dict.fromkeys(("all://localhost", "all://127.0.0.1", "all://[::1]"))
            if local := self.address.local_url():
                direct[local] = None
            self._pools.setdefault(pid, httpx.Client(mounts=direct))
        return self._pools[pid]


def _save(response: httpx.Response, path: Path) -> None:
    try:
        with write_private(path) as file:
            file.writelines(response.iter_bytes())
    except OSError as error:
        raise errors.InvalidInputError(f"Cannot write {path}: {error.strerror}.") from None


def _answer(response: httpx.Response, url: str, token: str | None) -> Any:
    if response.status_code == httpx.codes.NO_CONTENT:
        return None
    try:
        body = orjson.loads(response.content)
    except orjson.JSONDecodeError:
        body = None
    if response.is_success and body is not None:
        return body

    detail = body.get("detail") if isinstance(body, dict) else None
    if not isinstance(detail, str):
        moved = f" to {response.headers['location']}" if response.has_redirect_location else ""
        detail = (
            f"{url} answered {response.status_code} {response.reason_phrase}{moved}, "
            "not in Firetower's words. Check the URL and any proxy on the way."
        )
    if response.status_code == httpx.codes.UNAUTHORIZED and token is None:
        detail = f"No token is known for {url}. Set FIRETOWER_TOKEN, or pass token=."
    error = _ERRORS.get(response.status_code, errors.FiretowerError)(detail)
    error.retry_after = _retry_after(response.headers.get("retry-after", ""))
    error.problem = body if isinstance(body, dict) else None
    raise error


def _retry_after(header: str) -> float | None:
    """The header holds either seconds or a date (RFC 9110, 10.2.3)."""
    if header.isdecimal():
        return float(header)
    try:
        return max((parsedate_to_datetime(header) - datetime.now(timezone.utc)).total_seconds(), 0)
    except (TypeError, ValueError):
        return None
