"""A real Chromium that remembers what a page got wrong."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import pytest

from tests.support.browsing import open_session
from tests.support.servers import skip_without_servers

_LOOPBACK = {"127.0.0.1", "localhost", "::1"}
# Chromium's own traffic (updates, suggestions) has no name to resolve either.
_ARGUMENTS = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"]


@dataclass
class Tab:
    """A Playwright page in a fresh profile.

    `errors` holds console errors and uncaught exceptions; whatever a Content-Security-Policy
    blocks is among them. `outside` holds each request for a host beyond loopback, which
    `_ARGUMENTS` keeps from being sent.
    """

    page: object
    errors: list = field(default_factory=list)
    outside: list = field(default_factory=list)


def _leaves_loopback(url):
    parts = urlsplit(url)
    return parts.scheme in ("http", "https", "ws", "wss") and parts.hostname not in _LOOPBACK


# Playwright keeps an event loop running in the thread, which would break the asyncio tests of
# other modules if it lasted for the session.
@pytest.fixture(scope="module")
def chromium():
    skip_without_servers()
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_ARGUMENTS)
        yield browser
        browser.close()


@contextmanager
def _new_tab(chromium) -> Iterator[Tab]:
    context = chromium.new_context()
    context.set_default_timeout(90_000)
    opened = Tab(context.new_page())

    def note_request(request):
        if _leaves_loopback(request.url):
            opened.outside.append(request.url)

    def note(message):
        if message.type == "error":
            opened.errors.append(message.text)

    # A route would turn the browser's cache off, and each page would compile Plotly again.
    context.on("request", note_request)
    context.on("console", note)
    context.on("weberror", lambda error: opened.errors.append(str(error.error)))
    yield opened
    context.close()


@pytest.fixture
def tab(chromium) -> Iterator[Tab]:
    with _new_tab(chromium) as opened:
        yield opened


@pytest.fixture(scope="module")
def module_tab(chromium, shared_service) -> Iterator[Tab]:
    with _new_tab(chromium) as opened:
        open_session(opened.page, shared_service.url, shared_service.token)
        yield opened


@pytest.fixture
def admin_tab(module_tab) -> Iterator[Tab]:
    """Signed in to `shared_service` once for the module. A test fails if a page got it wrong."""
    yield module_tab
    faults = [*module_tab.errors, *module_tab.outside]
    module_tab.errors.clear()
    module_tab.outside.clear()
    assert not faults
