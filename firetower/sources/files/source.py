"""A file, a folder, a glob or a Delta table, on disk or in a bucket."""

import os
from collections.abc import Iterator
from functools import partial

from firetower.contract.errors import InvalidInputError, UnavailableError
from firetower.sources.base import Batch, Reading, Source
from firetower.sources.files.delta_log import DeltaReading
from firetower.sources.files.scan import Scan
from firetower.tables.locations.filesystems import StorageError, parse_address
from firetower.tables.locations.listing import Location
from firetower.tables.locations.parts import Part


class FileSource(Source):
    """Every pass lists all files, so one is found wherever it lands, and whatever its time."""

    kind = "files"

    def __init__(self, address: str | os.PathLike[str]) -> None:
        self._given = address
        parsed = parse_address(address)
        # Links stay as they are, so that one which is turned to a new folder keeps its pull.
        text = str(parsed) if parsed.scheme else os.path.normpath(parsed.path)
        text = f"{text} in {parsed.account}" if parsed.account else text
        self.identity = text.encode(errors="backslashreplace").decode()

    def read(self, reading: Reading) -> Iterator[Batch]:
        try:
            location = Location(self._given)
            if location.is_delta():
                yield from DeltaReading(location.address, location.filesystem, reading).batches()
            else:
                yield from Scan(partial(_plain_parts, location), reading, {}).batches()
        except StorageError as error:
            raise UnavailableError(str(error)) from None


def _plain_parts(location: Location) -> Iterator[Part]:
    for part in location.parts():
        if part.conform is not None:
            raise InvalidInputError(
                f"{part.path} belongs to a Delta table. Pull that table by its own address."
            )
        yield part
