"""The embedded service's data folder, where the local client finds its address and token."""

import os
from pathlib import Path

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8370
DEFAULT_URL = f"http://{DEFAULT_HOST}:{DEFAULT_PORT}"


def home_folder() -> Path:
    return Path(os.environ.get("FIRETOWER_HOME") or "~/.firetower").expanduser()


def token_file(home: Path) -> Path:
    """Holds the admin token that the first start generated."""
    return home / "admin-token"


def url_file(home: Path) -> Path:
    """Holds the address that the service last listened on."""
    return home / "url"


def database_file(home: Path) -> Path:
    return home / "firetower.db"
