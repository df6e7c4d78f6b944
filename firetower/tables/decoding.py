"""From bytes to text."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

from firetower.contract.errors import InvalidInputError
from firetower.tables.sources import Source

_SAMPLE_BYTES = 16 << 20
# Each encoding that chardet may answer, and the codec that also reads what follows the sample.
_CODECS = {
    "ascii": "utf-8",
    **{name: name for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")},
}


def find_encoding(source: Source) -> str:
    from chardet import detect

    found = detect(
        source.open().read(_SAMPLE_BYTES),
        max_bytes=_SAMPLE_BYTES,
        include_encodings=_CODECS,
        no_match_encoding=None,
        compat_names=False,
    )["encoding"]
    if found not in _CODECS:
        raise _unreadable()
    return _CODECS[found]


@contextmanager
def open_text(source: Source, encoding: str) -> Iterator[io.TextIOWrapper]:
    """Every kind of line ending reads as a newline."""
    try:
        with io.TextIOWrapper(source.open(), encoding) as text:
            yield text
    except UnicodeError:
        raise _unreadable() from None


def _unreadable() -> InvalidInputError:
    return InvalidInputError(
        "This is not CSV, JSON, Parquet or Arrow, or it is text in an unknown or mixed encoding. "
        "Save it as UTF-8, without NUL or other control characters."
    )
