"""One folder's entries in order. SQLite sorts them, on a temporary file if they are many."""

import os
import re
import sqlite3
import stat
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple

_DIGITS = re.compile(rb"0*([0-9]+)")


class Entry(NamedTuple):
    name: str
    is_folder: bool
    size: int = 0
    modified: int = 0
    """In microseconds since 1970."""

    @classmethod
    def of(cls, info: Any) -> "Entry":
        """From Arrow's `FileInfo`."""
        is_folder = info.type.name == "Directory"
        return cls(info.base_name, is_folder, info.size or 0, (info.mtime_ns or 0) // 1000)


def local_entries(path: str) -> Iterator[Entry]:
    """Unlike Arrow's listing, this holds one at a time. What vanishes meanwhile is left out."""
    with suppress(FileNotFoundError), os.scandir(path) as found:
        for each in found:
            with suppress(FileNotFoundError):
                info = each.stat()
                if (is_folder := stat.S_ISDIR(info.st_mode)) or stat.S_ISREG(info.st_mode):
                    yield Entry(each.name, is_folder, info.st_size, info.st_mtime_ns // 1000)


class SortedEntries:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def __iter__(self) -> Iterator[Entry]:
        """With `day=9` before `day=10`."""
        query = "SELECT name, is_folder, size, modified FROM entries ORDER BY rank, name"
        for name, is_folder, size, modified in self._database.execute(query):
            yield Entry(os.fsdecode(name), bool(is_folder), size, modified)

    def has_folder(self, name: str) -> bool:
        query = "SELECT 1 FROM entries WHERE is_folder AND name = ?"
        return self._database.execute(query, [os.fsencode(name)]).fetchone() is not None


@contextmanager
def sorted_entries(entries: Iterable[Entry]) -> Iterator[SortedEntries]:
    # A pull lists in one thread, and may abandon the listing from another.
    with closing(sqlite3.connect("", check_same_thread=False)) as database:
        database.execute("CREATE TABLE entries (rank, name, is_folder, size, modified)")
        database.executemany("INSERT INTO entries VALUES (?, ?, ?, ?, ?)", map(_row, entries))
        yield SortedEntries(database)


def _row(entry: Entry) -> tuple[Any, ...]:
    name = os.fsencode(entry.name)
    # A number's length comes first, so that bytes compare as the numbers do.
    rank = _DIGITS.sub(lambda digits: b"\0%04d%b" % (len(digits[1]), digits[1]), name)
    return rank, name, *entry[1:]
