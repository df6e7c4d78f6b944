"""Opening the store at start-up."""

import logging
import time
from typing import TYPE_CHECKING

from firetower.contract.errors import InvalidInputError, UnavailableError
from firetower_client.private_files import create_private_folder
from firetower_workers.logs import redact
from firetower_workers.settings import DatabaseSettings, Settings

if TYPE_CHECKING:
    from firetower.store import Store

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1


def create_home(settings: DatabaseSettings) -> None:
    try:
        create_private_folder(settings.home)
    except OSError as error:
        raise InvalidInputError(
            f"Cannot create {settings.home}: {error.strerror}. "
            "Set FIRETOWER_HOME to a writable folder."
        ) from None


def connect(settings: DatabaseSettings) -> "Store":
    # A worker's main process forks, so it must not load Polars or Numba, as the store does.
    from firetower.store import Store

    return Store(settings.store_url)


def open_store(settings: Settings) -> "Store":
    """A migrated store. A database server that is not up yet gets `startup_seconds`."""
    if settings.embedded:
        create_home(settings)
    store = connect(settings)
    deadline = time.monotonic() + (0 if settings.embedded else settings.startup_seconds)
    try:
        while True:
            try:
                store.migrate()
                return store
            except UnavailableError as error:
                reason = redact(str(error))
                if time.monotonic() >= deadline:
                    setting = "HOME" if settings.embedded else "DATABASE_URL"
                    raise UnavailableError(f"{reason} Check FIRETOWER_{setting}.") from None
                log.warning("waiting for the database", extra={"reason": reason})
                time.sleep(_RETRY_SECONDS)
    except BaseException:
        store.close()
        raise
