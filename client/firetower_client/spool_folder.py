"""Finding the spools of one model at one service, whichever logger left them."""

import re
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

import orjson
from xxhash import xxh3_64_hexdigest

from firetower_client.private_files import create_private_folder, write_private
from firetower_client.spool import Spool

# Release 0.1.0 named a file after nothing but a hash of its service, model and version.
_HASH_ALONE = re.compile(r"[0-9a-f]{16}\.sqlite")
# Such a file may be for a version that has yet to be registered.
_SECONDS_BETWEEN_LOOKUPS = 60.0


class Destination(NamedTuple):
    """The version that rows were logged for."""

    version: str | None
    """None if their logger followed the default, and never learnt which that was."""
    named: bool
    """False if their logger followed the default."""


class SpoolFolder:
    """Each version has a file, so that one which the service refuses holds up no other."""

    _ROUTE = ""

    def __init__(
        self, folder: Path, url: str | None, model_path: str, version: str | None, max_bytes: int
    ) -> None:
        self._folder, self._max_bytes = folder, max_bytes
        self._model = (url, model_path + self._ROUTE)
        self._prefix = xxh3_64_hexdigest(repr(self._model).encode())
        self._own_name = re.compile(rf"{self._prefix}-[0-9a-f]+-(version|default)-(.*)\.sqlite")
        self._spools: dict[str, Spool] = {}
        self._hashed: dict[str, Destination] = {}
        self._looked_up: frozenset[str] = frozenset()
        self._lookup_expires = 0.0
        self._add_hashes([None, version])
        self._id_file = folder / f"{xxh3_64_hexdigest(repr((*self._model, version)).encode())}.json"

    def id_columns(self) -> tuple[str, ...]:
        """As an earlier logger of this version learnt them, for one that starts in an outage."""
        with suppress(OSError, ValueError, TypeError):
            return tuple(map(str, orjson.loads(self._id_file.read_bytes())))
        return ("id",)

    def save_id_columns(self, names: Sequence[str]) -> None:
        with suppress(OSError):
            create_private_folder(self._folder)
            with write_private(self._id_file) as file:
                file.write(orjson.dumps(names))

    def spool_for(self, destination: Destination) -> Spool:
        # The hash keeps apart names that differ in case, which some file systems ignore.
        case = xxh3_64_hexdigest(repr(destination.version).encode())[:8]
        kind = "version" if destination.named else "default"
        version = quote(destination.version or "", safe="")
        return self._spool(f"{self._prefix}-{case}-{kind}-{version}.sqlite")

    def spools(self) -> list[tuple[Destination, Spool]]:
        """Those that exist. A release's own files come after any older one's."""
        names = self._names()
        found = [(self._hashed[name], name) for name in names if name in self._hashed]
        for parts in filter(None, map(self._own_name.fullmatch, names)):
            found.append((Destination(unquote(parts[2]) or None, parts[1] == "version"), parts[0]))
        return [(destination, self._spool(name)) for destination, name in found]

    def unidentified(self) -> frozenset[str]:
        """Files with rows that may be this model's. Only the names of its versions can tell."""
        names = {name for name in self._names() if _HASH_ALONE.fullmatch(name)} - set(self._hashed)
        if time.monotonic() < self._lookup_expires:
            names -= self._looked_up
        return frozenset(name for name in names if self._spool(name).may_hold_rows())

    def identify(self, names: frozenset[str], versions: Iterable[str]) -> None:
        self._add_hashes(versions)
        if time.monotonic() >= self._lookup_expires:
            self._looked_up = frozenset()
        self._looked_up |= names
        self._lookup_expires = time.monotonic() + _SECONDS_BETWEEN_LOOKUPS

    def _add_hashes(self, versions: Iterable[str | None]) -> None:
        for version in versions:
            name = xxh3_64_hexdigest(repr((*self._model, version)).encode())
            self._hashed[f"{name}.sqlite"] = Destination(version, version is not None)

    def _names(self) -> list[str]:
        try:
            return sorted(file.name for file in self._folder.iterdir())
        except OSError:
            return []

    def _spool(self, name: str) -> Spool:
        return self._spools.setdefault(name, Spool(self._folder / name, self._max_bytes))


class LabelSpoolFolder(SpoolFolder):
    """Its files have other names, so that no logger of any release takes them for predictions."""

    _ROUTE = "/labels"

    def unidentified(self) -> frozenset[str]:
        return frozenset()
