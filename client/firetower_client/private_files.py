"""Files and folders that only their owner can read, for all that holds rows, results or secrets."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_FILE_MODE, _FOLDER_MODE = 0o600, 0o700


def create_private_folder(folder: Path) -> None:
    folder.mkdir(mode=_FOLDER_MODE, parents=True, exist_ok=True)


def create_private_database(file: Path) -> None:
    """An empty file for SQLite, unless there is one. SQLite gives its journals the same mode."""
    create_private_folder(file.parent)
    # Never opened if it exists: closing a descriptor would drop this process's locks on the file.
    with suppress(FileExistsError):
        file.resolve().touch(_FILE_MODE, exist_ok=False)


@contextmanager
def write_private(file: Path) -> Iterator[BinaryIO]:
    """The file takes its name once it is whole, and is never more open than one it replaces."""
    if file.exists() and not file.is_file():
        with file.open("wb") as pipe:  # such as /dev/stdout, which must not be replaced
            yield pipe
        return
    file = file.resolve()
    descriptor, name = tempfile.mkstemp(".partial", f".{file.name[:50]}.", file.parent)
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as stream:
            yield stream
            stream.flush()
            os.fsync(descriptor)
        if file.exists() and (mode := file.stat().st_mode & _FILE_MODE) != _FILE_MODE:
            draft.chmod(mode)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
