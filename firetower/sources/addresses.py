"""Which source an address names."""

from firetower.sources.base import Source
from firetower.sources.files.source import FileSource


def open_source(address: str) -> Source:
    """It connects to nothing yet."""
    return FileSource(address)
