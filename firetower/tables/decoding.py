"""From bytes to text."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager

from firetower.contract.errors import InvalidInputError
from firetower.tables.sources import Source

_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_UNREADABLE = (
    "This is not CSV, JSON, Parquet or Arrow, or its encoding is unknown. Save it as UTF-8."
)


def find_encoding(source: Source) -> str:
    """Reads to the end, since the first accent may come in the last row."""
    stream, utf8 = source.open(), codecs.getincrementaldecoder("utf-8")()
    block = stream.read(2**16)
    try:
        if b"\0" not in block[:4]:
            while block:
                utf8.decode(block)
                block = stream.read(2**16)
            utf8.decode(block, final=True)
            return "utf-8-sig"
    except UnicodeDecodeError as error:
        block = error.object
    from charset_normalizer import from_bytes

    match = from_bytes(
        block, cp_isolation=_ENCODINGS if b"\0" in block else _ENCODINGS[-1:], threshold=1
    ).best()
    if match is None:
        raise InvalidInputError(_UNREADABLE)
    return match.encoding


@contextmanager
def open_text(source: Source, encoding: str) -> Iterator[io.TextIOWrapper]:
    """Every kind of line ending reads as a newline."""
    try:
        with io.TextIOWrapper(source.open(), encoding) as text:
            yield text
    except UnicodeError:
        raise InvalidInputError(_UNREADABLE) from None
