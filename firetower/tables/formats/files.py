"""One file or request body. Format, compression and encoding are told from the content."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from firetower.contract.settings.schema import Schema
from firetower.tables.formats.csv import read_delimited
from firetower.tables.formats.decompression import Source
from firetower.tables.formats.encoding import find_encoding, open_text
from firetower.tables.formats.frames import Parts
from firetower.tables.formats.json_rows import read_json, titles_above_json
from firetower.tables.formats.nesting import Wanted
from firetower.tables.formats.skipped_lines import Skipped
from firetower.tables.formats.untyped_cells import resolve_cells
from firetower.tables.limits import MAX_BYTES
from firetower_client.name_normalisation import folded

_START = 2**16
"""Characters by which JSON is told from CSV."""


def read_file(source: Source, wanted: Wanted, schema: Schema | None, skipped: Skipped) -> Parts:
    magic = source.open().read(6)
    if magic.startswith((b"PAR1\x15", b"PAR1\x19", b"ARROW1", b"\xff\xff\xff\xff")):
        from firetower.tables.formats.parquet_and_arrow import read_arrow, read_parquet

        read = read_parquet if magic.startswith(b"PAR1") else read_arrow
        yield from read(source.whole, source.max_bytes, wanted)
        return
    if schema and (encoded := [column.name for column in schema.features if column.levels]):
        also = wanted.verbatim
        wanted = replace(wanted, verbatim=lambda n: also(n) or folded(n) in map(folded, encoded))
    if magic.startswith(b"PK\x03\x04"):
        from firetower.tables.formats.workbooks import read_workbook

        max_bytes = source.max_bytes or MAX_BYTES
        sheet = read_workbook(bytes(source.whole), max_bytes, wanted, skipped)
        yield resolve_cells(sheet, schema, skipped, workbook=True), 1.0
        return
    encoding = find_encoding(source)
    if not encoding.lower().startswith("utf"):
        skipped.notes["encoding"] = (
            f"The file is not UTF-8 and does not state its encoding, so it was read as {encoding}. "
            "If accented letters or symbols look wrong, save it as UTF-8."
        )
    with open_text(source, encoding) as text:
        titles = titles_above_json(text.read(_START))
    with open_text(source, encoding) as text:
        if titles is None:
            blocks = read_delimited(text, wanted, skipped)
            frames: Iterator[pl.DataFrame] = (resolve_cells(b, schema, skipped) for b in blocks)
        else:
            frames = read_json(text, wanted, skipped, titles, schema)
        for frame in frames:
            yield frame, source.done
