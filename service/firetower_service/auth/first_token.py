"""The admin token that a new installation starts with."""

import logging
from contextlib import suppress

from firetower.contract.errors import ConflictError, InvalidInputError, NotFoundError
from firetower.store import Store
from firetower_client.home import token_file
from firetower_client.private_files import create_private_folder, write_private
from firetower_workers.clock import now
from firetower_workers.settings import Settings

log = logging.getLogger(__name__)

NAME = "admin"


def admin_token(settings: Settings, store: Store) -> str | None:
    """FIRETOWER_ADMIN_TOKEN, else the one in the home folder, which is generated if need be.

    None where another replica generated it, and keeps it in its own folder.
    """
    if settings.admin_token is not None:
        return settings.admin_token.get_secret_value()
    file = token_file(settings.home)
    with suppress(FileNotFoundError):
        secret = file.read_text().strip()
        if store.tokens.verify(secret):
            return secret
    if settings.embedded:
        # The file is gone, so nobody is known to hold the old token.
        with suppress(NotFoundError):
            store.tokens.revoke(NAME)
    try:
        create_private_folder(settings.home)
        # Opened first: a token that is stored and cannot be written down would lock everyone out.
        with write_private(file) as stream:
            generated = store.tokens.create(NAME, ["admin"], None, now=now()).secret
            stream.write(f"{generated}\n".encode())
    except OSError as error:
        raise InvalidInputError(
            f"Cannot write {file}: {error.strerror}. "
            "Set FIRETOWER_ADMIN_TOKEN, or FIRETOWER_HOME to a writable folder."
        ) from None
    except ConflictError:
        log.warning("the admin token is in the home folder of the replica that started first")
        return None
    log.info("admin token generated", extra={"file": str(file)})
    return generated
