"""One file of a table, and the columns that its path gives it."""

import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from firetower.tables.formats.decompression import Source
from firetower.tables.limits import check_bytes
from firetower.tables.locations.filesystems import Address, storage_errors

_NULL = "__HIVE_DEFAULT_PARTITION__"
_MOST_BYTES_IN_MEMORY = 64 * 2**20


@dataclass(frozen=True)
class Part:
    """It is a table itself, for `read_table`, `read_batches` and `log`."""

    path: str
    """Relative to the location's root, with `/` between names."""
    size: int
    modified: int
    """In microseconds since 1970."""
    address: Address
    filesystem: Any = field(repr=False, compare=False)
    partitions: Mapping[str, Any] = field(default_factory=dict)
    """A Hive partition's values are text, which a schema types as it does a CSV's cells."""
    outer_partitions: Mapping[str, Any] = field(default_factory=dict)
    """Those that the location's own path gives. They are columns only for a caller who asks."""
    conform: Callable[[Any], Any] | None = field(default=None, repr=False, compare=False)
    """Gives an Arrow batch of this file the names and types of its Delta table."""
    live_rows: Any = field(default=None, repr=False, compare=False)
    """From a Delta deletion vector: an Arrow array, false for each row that is deleted."""
    was_rewritten: Callable[[], bool] | None = field(default=None, repr=False, compare=False)
    """Whether its Delta table may have moved rows from one file to another."""

    @property
    def identity(self) -> bytes:
        """The same however the file was reached: alone, by its folder or by a glob."""
        address = self.address
        return os.fsencode(str(address) if address.scheme else Path(address.path).resolve())

    @contextmanager
    def open(self, max_bytes: int | None) -> Iterator[Source]:
        """An object is fetched whole first, so that an outage is never taken for damage."""
        check_bytes(self.size, max_bytes)
        with storage_errors(self.address):
            file = self._local()
        with file:
            yield Source(file, max_bytes)

    def _local(self) -> Any:
        if not self.address.scheme:
            return Path(self.address.path).open("rb")
        with self.filesystem.open_input_file(self.address.path) as remote:
            if remote.size() <= _MOST_BYTES_IN_MEMORY:
                return io.BytesIO(remote.read())
            copy = tempfile.TemporaryFile()  # noqa: SIM115
            shutil.copyfileobj(remote, copy, _MOST_BYTES_IN_MEMORY // 4)
            copy.flush()
            return copy


def is_partition(folder: str) -> bool:
    return "=" in folder[1:]


def partition_values(folders: Iterable[str]) -> dict[str, str | None]:
    """
    >>> partition_values(["logs", "at=10%3A30", "city=__HIVE_DEFAULT_PARTITION__"])
    {'at': '10:30', 'city': None}
    """
    pairs = (folder.split("=", 1) for folder in folders if is_partition(folder))
    return {unquote(k): None if value in (_NULL, "") else unquote(value) for k, value in pairs}
