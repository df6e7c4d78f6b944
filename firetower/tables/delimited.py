"""CSV and its kin, read as text in blocks."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
import polars as pl

from firetower.contract.errors import InvalidInputError
from firetower.tables.categories import side_by_side
from firetower.tables.frames import from_arrow
from firetower.tables.header import Layout, find_layout
from firetower.tables.limits import MAX_ROW_LENGTH, check_count, check_shape
from firetower.tables.problems import quoted

BLOCK = 2**23
_COLUMNS_PER_BLOCK = 1_000  # each column of a block costs as much as hundreds of its values
_TOTAL = re.compile(r"(?:grand )?(?:totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)
_UNIT = re.compile(r"[-$€£¥%]|[(\[]\D+[)\]]|°[CF]|kg|km|cm|mm|ms|EUR|USD|GBP|years|days|hours")
_SAMPLE_LINES, _SAMPLE_LENGTH = 100, 2**16


def _line(text: IO[str]) -> str:
    line = text.readline(MAX_ROW_LENGTH + 1)
    check_count(len(line), MAX_ROW_LENGTH, "characters in a line", "Check that this is a table.")
    return line


def _sample(text: IO[str]) -> tuple[int, list[str]]:
    """How many blank lines come first, and the lines after them."""
    skipped, length, lines = 0, 0, list[str]()
    while len(lines) < (_SAMPLE_LINES if length < _SAMPLE_LENGTH else 8) and (line := _line(text)):
        if lines or line.strip(',;\t|"\n '):
            lines.append(line)
            length += len(line)
        else:
            skipped += 1
            check_count(skipped, 100_000, "blank lines above the header", "Remove them.")
    return skipped, lines


def _quotes(block: str) -> int:
    return block.count('"') if '"' in block else 0  # searching is ten times faster than counting


def _blocks(text: IO[str], start: str, size: int) -> Iterator[str]:
    """Each ends where a row does."""
    while block := start + text.read(size) + _line(text):
        rest, length, quotes = [], 0, _quotes(block)
        while quotes % 2 and length < MAX_ROW_LENGTH and (line := _line(text)):
            rest.append(line)
            length, quotes = length + len(line), quotes + line.count('"')
        yield block + "".join(rest)
        start = ""


def _check_quotes(block: str, separator: str, first_line: int) -> None:
    """An unclosed quote would swallow the rows after it. An inch mark within a value does not."""
    reader = csv.reader(block.split("\n"), delimiter=separator, strict=True)
    line = 0
    try:
        for _ in reader:
            line = reader.line_num
    except csv.Error:
        raise InvalidInputError(
            f"Line {first_line + line} opens a quote that is not closed where its value ends. "
            "Close it, and double any quote within a value."
        ) from None


def _parse(block: str, layout: Layout, first_line: int) -> pl.DataFrame:
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    ragged = []

    def on_ragged(row: Any) -> str:
        if not row.text.strip(layout.separator + '" \t\x1a'):
            return "skip"
        ragged.append(row)
        return "error"

    if _quotes(block) % 2:
        _check_quotes(block, layout.separator, first_line)
    data = block.encode() + b"\n"
    fields = [str(at) for at in range(layout.width)]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=fields),
            arrow_csv.ParseOptions(
                delimiter=layout.separator, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            arrow_csv.ConvertOptions(
                check_utf8=False,
                null_values=[""],
                strings_can_be_null=True,
                column_types=dict.fromkeys(fields, pa.large_string()),
            ),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise InvalidInputError(f"The table cannot be read: {error}") from None
        row = ragged[0]
        above = f"\n{block}\n".partition(f"\n{row.text}\n")[0].count("\n")
        raise _ragged(
            f"Line {first_line + above}, {quoted(row.text)},", row.actual_columns, layout
        ) from None
    frame = from_arrow(table)
    if _is_padded(data, layout.separator):
        stripped = pl.all().str.strip_chars(" \t")
        frame = frame.select(pl.when(stripped != "").then(stripped).name.keep())
    return _tidied(frame, layout)


def _is_padded(data: bytes, separator: str) -> bool:
    """Whether a space or tab stands at the edge of a value. `data` ends in a newline."""
    characters = np.frombuffer(data, np.uint8)
    edges = np.zeros(256, np.bool_)
    edges[list(f'{separator}\n"'.encode())] = True
    for space in b" \t".replace(separator.encode(), b""):
        at = np.flatnonzero(characters == space)
        if edges[characters[at - 1]].any() or edges[characters[at + 1]].any():
            return True
    return False


def _ragged(place: str, fields: int, layout: Layout) -> InvalidInputError:
    return InvalidInputError(
        f"{place} has {fields} of the header's {len(layout.names)} fields. Remove any notes or "
        f"totals, give every row every field, and quote values that hold {layout.separator!r}."
    )


def _tidied(frame: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """Without blank rows, or the further headers of files that were joined."""
    columns = frame.get_columns()
    if len(columns) > len(layout.names) and len(extra := columns.pop().drop_nulls()):
        raise InvalidInputError(
            f"The row that ends in {quoted(extra[0])} has {layout.width} of the header's "
            f"{len(layout.names)} fields. If rows begin with their own name, as R writes them, "
            f"name that column too. Otherwise quote values that hold {layout.separator!r}."
        )
    dropped = pl.Series([False])
    if all(values.null_count() for values in columns):
        dropped = frame.select(pl.all_horizontal(pl.all().is_null())).to_series()
    if len(columns) > 1 and (last := columns[-1].eq_missing(layout.names[-1])).any():
        dropped = dropped | (last & columns[-2].eq_missing(layout.names[-2]))
    frame = side_by_side(columns)
    frame.columns = layout.names
    return frame.filter(~dropped) if dropped.any() else frame


def read_delimited(text: IO[str], expected: Sequence[str]) -> Iterator[pl.DataFrame]:
    skipped, lines = _sample(text)
    layout = find_layout(lines, expected)
    if layout is None:
        return
    check_shape(0, layout.width)
    line, last = skipped + layout.lines + 1, None
    size = BLOCK * (1 + layout.width // _COLUMNS_PER_BLOCK)
    for block in _blocks(text, "".join(lines[layout.lines :]), size):
        frame = _parse(block, layout, line)
        if last is None and frame.height > 1 and _holds_units(frame):
            frame = frame.slice(1)
        yield frame
        line, last = line + block.count("\n"), frame
    if last is None:
        yield pl.DataFrame(schema=dict.fromkeys(layout.names, pl.String))
    elif last.height > 2:
        _refuse_total(last)


def _holds_units(frame: pl.DataFrame) -> bool:
    cells = [cell for cell in frame.row(0) if cell]
    return len(cells) > 1 and all(map(_UNIT.fullmatch, cells))


def _refuse_total(frame: pl.DataFrame) -> None:
    first = frame.to_series().alias("")
    if _TOTAL.fullmatch(first[-1] or "") and (first == first[-1]).sum() == 1:
        raise InvalidInputError(
            f"The last row begins with {quoted(first[-1])}, so it seems to sum up the others. "
            "Remove it; if it is data, move it up."
        )
