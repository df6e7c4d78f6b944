"""The parts of a file, a folder, a glob or a Delta table, on disk or in a bucket."""

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from typing import Any

from firetower.contract.errors import InvalidInputError
from firetower.tables.limits import MAX_FOLDER_DEPTH, check_count
from firetower.tables.locations.delta import DELTA_LOG, delta_parts
from firetower.tables.locations.entries import Entry, sorted_entries
from firetower.tables.locations.filesystems import (
    Address,
    StorageError,
    folder_lister,
    open_filesystem,
    parse_address,
    storage_errors,
)
from firetower.tables.locations.parts import Part, is_partition, partition_values
from firetower.tables.problems import quoted

_WILDCARD = re.compile(r"[*?[]")
_NO_DATA = re.compile(
    r"^[._]|^~\$|(~|_\$folder\$|\._COPYING_)$|^(README(\.\w+)?|Thumbs\.db|desktop\.ini)$"
    r"|\.(crc|tmp|temp|part|partial|inprogress|crdownload|swp|lock|metadata)$|(^|[._])manifest$",
    re.IGNORECASE,
)
# Their folders keep files that are no longer part of the table.
_OTHER_FORMATS = {".hoodie": "a Hudi", "metadata": "an Iceberg"}


class Location:
    """A path that exists is taken as it is, even if it has `*`, `?` or `[` in it."""

    def __init__(self, text: str | os.PathLike[str]) -> None:
        self.address = parse_address(text)
        self.filesystem = open_filesystem(self.address)
        self._root, self._pattern = self.address, list[str]()
        if has_wildcard(self.address.path) and not self._exists(self.address.path):
            names = self.address.path.split("/")
            fixed = 1
            while fixed < len(names) - 1 and (
                not has_wildcard(names[fixed]) or self._exists("/".join(names[: fixed + 1]))
            ):
                fixed += 1
            self._root = self.address._replace(path="/".join(names[:fixed]) or "/")
            self._pattern = names[fixed:]

    def __str__(self) -> str:
        """It holds no credentials."""
        return str(self.address)

    def parts(self) -> Iterator[Part]:
        """As they are now, with `day=9` before `day=10`.

        There are none in an empty folder, or under a prefix that no object has yet.
        """
        root = self._info(self._root.path)
        if root.is_file and not self._pattern:
            yield self._part(Entry.of(root), self._root, [])
        elif root.type.name == "Directory":
            self._refuse_within_delta()
            self._list = folder_lister(self.filesystem, self._root)
            yield from self._walk([], [self._pattern])
        elif not self.address.scheme or not self._exists(self.address.path.partition("/")[0]):
            what = "bucket" if self.address.scheme else "file or directory"
            raise InvalidInputError(f"Cannot open {quoted(str(self), 300)}: No such {what}.")

    def is_delta(self) -> bool:
        if self._pattern or self._info(self._root.path).is_file:
            return False
        return self._exists((self._root / DELTA_LOG).path)

    def _info(self, path: str) -> Any:
        with storage_errors(self.address):
            return self.filesystem.get_file_info(path)

    def _exists(self, path: str) -> bool:
        return bool(self._info(path).type.name != "NotFound")

    def _walk(self, folders: list[str], patterns: list[list[str]]) -> Iterator[Part]:
        """`patterns` are what may remain of the glob. One that is empty takes everything."""
        check_count(len(folders), MAX_FOLDER_DEPTH, "levels of folders", "Do links form a loop?")
        folder = self._root / "/".join(folders)
        with storage_errors(folder), sorted_entries(self._list(folder.path)) as entries:
            if entries.has_folder(DELTA_LOG):
                if [] not in patterns:
                    raise _within_delta(str(folder))
                yield from delta_parts(self._root, "/".join(folders), self.filesystem)
                return
            for name in filter(entries.has_folder, _OTHER_FORMATS):
                self._refuse_other_format(folder, name)
            for entry in entries:
                name, is_folder = entry.name, entry.is_folder
                rests = [rest for pattern in patterns for rest in _after(pattern, name, is_folder)]
                if not rests or self._is_alias((address := folder / name).path):
                    continue
                if is_folder:
                    yield from self._walk([*folders, name], rests)
                elif entry.size and [] in rests:
                    yield self._part(entry, address, [*folders, name])

    def _part(self, entry: Entry, address: Address, names: Sequence[str]) -> Part:
        above = self._root.path.split("/")[: None if names else -1]
        return Part(
            path="/".join(names) or entry.name,
            size=entry.size,
            modified=entry.modified,
            address=address,
            filesystem=self.filesystem,
            partitions=partition_values(names[:-1]),
            outer_partitions=partition_values(takewhile(is_partition, reversed(above))),
        )

    def _is_alias(self, path: str) -> bool:
        """A link such as `latest`, whose rows the folder also has under their own name."""
        if self.address.scheme or self._pattern or not Path(path).is_symlink():
            return False
        target, root = Path(path).resolve(), Path(self._root.path).resolve()
        if not target.is_relative_to(root):
            return root.is_relative_to(target)
        return not any(map(_NO_DATA.search, target.relative_to(root).parts))

    def _refuse_within_delta(self) -> None:
        names = self._root.path.split("/")
        if depth := len(list(takewhile(is_partition, reversed(names)))):
            table = self._root._replace(path="/".join(names[:-depth]))
            try:
                found = self._exists((table / DELTA_LOG).path)
            except StorageError:
                return  # Access may be granted to one partition alone.
            if found:
                raise _within_delta(str(table))

    def _refuse_other_format(self, folder: Address, inner: str) -> None:
        marks = (entry.name for entry in self._list((folder / inner).path))
        if any(mark.endswith((".metadata.json", "hoodie.properties")) for mark in marks):
            raise InvalidInputError(
                f"{quoted(str(folder), 300)} is {_OTHER_FORMATS[inner]} table, whose files include "
                "deleted rows. Pass a lazy Polars frame or an Arrow stream from its own reader."
            )


def has_wildcard(text: str) -> bool:
    return _WILDCARD.search(text) is not None


def _within_delta(table: str) -> InvalidInputError:
    return InvalidInputError(
        f"{quoted(table, 300)} is a Delta table, whose files include deleted rows. Name the whole "
        "table, or pass a filtered polars.scan_delta."
    )


def _after(pattern: list[str], name: str, is_folder: bool) -> list[list[str]]:
    """What may remain of a glob once it has matched this name."""
    if pattern and pattern[0] == name:
        return [pattern[1:]]
    if _NO_DATA.search(name) and not (is_folder and is_partition(name) and name[0] != "."):
        return []
    if not pattern:
        return [[]]
    if pattern[0] == "**":
        return [pattern, *_after(pattern[1:], name, is_folder)]
    return [pattern[1:]] if fnmatchcase(name, pattern[0]) else []
