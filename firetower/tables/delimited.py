"""CSV and its kin, read as text in blocks."""

import csv
from collections.abc import Iterator, Sequence
from typing import IO, Any

import polars as pl

from firetower.contract.errors import InvalidInputError
from firetower.tables.header import Layout, find_layout
from firetower.tables.limits import MAX_ROW_LENGTH, check_count, check_shape
from firetower.tables.problems import quoted

BLOCK = 2**23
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


def _blocks(text: IO[str], start: str) -> Iterator[str]:
    """Each ends where a row does."""
    while block := start + text.read(BLOCK) + _line(text):
        rest, length, quotes = [], 0, block.count('"')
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

    if block.count('"') % 2:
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
                check_utf8=False, column_types=dict.fromkeys(fields, pa.large_string())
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
    return _tidied(pl.DataFrame(table), layout)


def _ragged(place: str, fields: int, layout: Layout) -> InvalidInputError:
    return InvalidInputError(
        f"{place} has {fields} of the header's {len(layout.names)} fields. Remove any notes or "
        f"totals, give every row every field, and quote values that hold {layout.separator!r}."
    )


def _tidied(frame: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """Without padding, blank rows, or the further headers of files that were joined."""
    stripped = pl.all().str.strip_chars()
    frame = frame.select(pl.when(stripped != "").then(stripped).name.keep())
    columns = frame.get_columns()
    if len(columns) > len(layout.names) and len(extra := columns.pop().drop_nulls()):
        raise _ragged(f"The row that ends in {quoted(extra[0])}", layout.width, layout)
    dropped = pl.Series([False])
    if all(values.null_count() for values in columns):
        dropped = frame.select(pl.all_horizontal(pl.all().is_null())).to_series()
    if len(columns) > 1 and (last := columns[-1].eq_missing(layout.names[-1])).any():
        dropped = dropped | (last & columns[-2].eq_missing(layout.names[-2]))
    frame = pl.DataFrame(dict(zip(layout.names, columns, strict=True)))
    return frame.filter(~dropped) if dropped.any() else frame


def read_delimited(text: IO[str], expected: Sequence[str]) -> Iterator[pl.DataFrame]:
    skipped, lines = _sample(text)
    layout = find_layout(lines, expected)
    if layout is None:
        return
    check_shape(0, layout.width)
    yield pl.DataFrame(schema=dict.fromkeys(layout.names, pl.String))
    line = skipped + layout.lines + 1
    for block in _blocks(text, "".join(lines[layout.lines :])):
        yield _parse(block, layout, line)
        line += block.count("\n")
