"""The bytes of a file that may be growing or half written."""

import io
import os
from typing import IO, Any, cast

from xxhash import xxh3_128

from firetower.tables.formats.decompression import Source
from firetower.tables.formats.json_rows import titles_above_json

_BLOCK = 1 << 20
_NO_LINES = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff", b"PK\x03\x04", b"\xff\xfe", b"\xfe\xff")


class _Prefix(io.RawIOBase):
    def __init__(self, raw: IO[bytes], length: int) -> None:
        self._raw, self._length = raw, length

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            return self._raw.seek(self._length + offset)
        return self._raw.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        block = self._raw.read(max(min(len(buffer), self._length - self._raw.tell()), 0))
        buffer[: len(block)] = block
        return len(block)


class Contents:
    """A file as long as it was on opening."""

    def __init__(self, source: Source) -> None:
        self._source, self._raw = source, source.raw
        self.size = self._raw.seek(0, os.SEEK_END)

    def digest(self, length: int) -> str:
        found, prefix = xxh3_128(), _Prefix(self._raw, length)
        prefix.seek(0)
        while block := prefix.read(min(_BLOCK, length)):
            found.update(block)
        return found.hexdigest()

    def has_lines(self) -> bool:
        """Whether it is text that can be cut at a byte."""
        return not (self._source.is_compressed() or self._at(0, 6).startswith(_NO_LINES))

    def is_text(self) -> bool:
        """Once decompressed."""
        return not self._source.open().read(6).startswith(_NO_LINES)

    def is_json(self) -> bool:
        start = self._source.open().read(2**16).decode("utf-8-sig", "replace")
        return titles_above_json(start) is not None

    def ends_a_line(self, length: int) -> bool:
        return not set(self._at(max(length - 1, 0), 2)).isdisjoint(b"\r\n")

    def whole_lines(self) -> int:
        """The length without a last line that has no end yet."""
        for stop in range(self.size, 0, -_BLOCK):
            start = max(stop - _BLOCK, 0)
            if (end := self._at(start, stop - start).rfind(b"\n")) >= 0:
                return start + end + 1
        return 0

    def up_to(self, length: int) -> Source:
        if not self.has_lines():
            return self._source
        return Source(cast(IO[bytes], _Prefix(self._raw, length)), None)

    def _at(self, start: int, count: int) -> bytes:
        self._raw.seek(start)
        return self._raw.read(count)
