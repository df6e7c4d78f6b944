"""Which service a client talks to, and with which token."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from firetower_client import home
from firetower_client.errors import InvalidInputError


@dataclass(frozen=True)
class Address:
    """Resolved for each request, as the local server may start or move after the client is made."""

    url: str | None
    token: str | None = field(repr=False)
    home: Path

    @classmethod
    def given(cls, url: str | None, token: str | None) -> "Address":
        url = url or os.environ.get("FIRETOWER_URL")
        token = (token or os.environ.get("FIRETOWER_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise InvalidInputError("The token holds a character that no token has. Copy it again.")
        return cls(_checked(url) if url else None, token or None, home.home_folder())

    def local_url(self) -> str | None:
        return _read(home.url_file(self.home))

    def resolve(self) -> tuple[str, str | None]:
        """The URL and token to use. The local server's token goes to that server alone."""
        local = self.local_url()
        url = self.url or local or home.DEFAULT_URL
        if local is None or local not in (url, url.replace("//localhost:", "//127.0.0.1:", 1)):
            return url, self.token
        # "localhost" may also resolve to ::1, where another program can hold the same port.
        configured = os.environ.get("FIRETOWER_ADMIN_TOKEN", "").strip()
        return local, self.token or configured or _read(home.token_file(self.home))


def _checked(url: str) -> str:
    url = url.strip().rstrip("/")
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host or parsed.userinfo or parsed.query:
        raise InvalidInputError(
            f"The service's URL must look like {home.DEFAULT_URL}: with http:// or https://, "
            "and without a password or a query."
        )
    return url


def _read(path: Path) -> str | None:
    try:
        return path.read_text().strip() or None
    except OSError:
        return None
