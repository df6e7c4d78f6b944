"""Finding the separator and the header of delimited text, below any title."""

import csv
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from firetower.contract.errors import InvalidInputError
from firetower.tables.folding import folded
from firetower.tables.limits import MAX_COLUMNS, check_shape
from firetower.tables.names import check_names
from firetower.tables.numbers import read_number
from firetower.tables.problems import listing

_SEPARATORS = ",;\t|"


class Layout(NamedTuple):
    separator: str
    names: list[str]
    width: int
    """Fields in a row, which may end in a separator that the header lacks."""
    lines: int
    """Up to and including the header."""


class _Record(NamedTuple):
    cells: list[str]
    lines: int
    filled: int
    matches: int


def _records(lines: Sequence[str], separator: str, expected: set[str]) -> list[_Record]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    records = []
    try:
        for row in reader:
            cells = [cell.strip().lstrip("\ufeff") for cell in row]
            if filled := sum(map(bool, cells)):
                words = {cell for cell in cells if cell.strip("0123456789.,-")}
                matches = len(expected & set(map(folded, words))) if expected else 0
                records.append(_Record(cells, reader.line_num, filled, matches))
    except csv.Error:
        pass  # A field beyond this reader's limit: the records so far must do.
    return records


def _is_number(cell: str) -> bool:
    return not math.isnan(read_number(cell.replace(",", ".")))


def _lacks_first_name(above: _Record, first: _Record, records: Sequence[_Record]) -> bool:
    """Whether `above` is a header that leaves row names unnamed, as R does, and not a title."""
    if first.matches > 1 or not above.filled == len(above.cells) == len(first.cells) - 1:
        return False
    below = (record.cells for record in records if record.lines > first.lines)
    recurs = any(
        a == b != ""
        for row in below
        if row != first.cells
        for a, b in zip(row, first.cells, strict=False)
    )
    return not any(map(_is_number, above.cells)) and (recurs or any(map(_is_number, first.cells)))


def _named(record: _Record) -> int:
    """Its filled cells, and the one that pandas leaves empty above its row numbers."""
    return record.filled + (not record.cells[0] and record.filled == len(record.cells) - 1)


def _header(records: Sequence[_Record], width: int) -> _Record:
    """The row with most known names; failing that, the first as wide and full as the data."""
    fullest = max(record.filled for record in records if len(record.cells) == width)
    first = next(r for r in records if len(r.cells) >= fullest and _named(r) > 0.6 * fullest)
    above = [record for record in records if record.lines < first.lines]
    if above and _lacks_first_name(above[-1], first, records):
        return above[-1]
    best = max(records, key=lambda record: (record.matches, record is first))
    # One name in a row of data, or in a title, proves nothing.
    return (
        best
        if best.matches > 1
        or (
            best.matches
            and best.filled == len(best.cells)
            and best.filled > 1
            and best.lines < first.lines
        )
        else first
    )


def find_layout(lines: Sequence[str], expected: Sequence[str]) -> Layout | None:
    """From a file's first lines. None if they are blank."""
    known = set(map(folded, expected))
    choices = []
    for separator in [s for s in _SEPARATORS if s == "," or any(s in line for line in lines)]:
        if any(line.count(separator) > 10 * MAX_COLUMNS for line in lines):
            check_shape(0, 10 * MAX_COLUMNS)
        if not (records := _records(lines, separator, known)):
            continue
        widths = Counter(len(record.cells) for record in records)
        width = max(widths, key=lambda width: (widths[width] * width, width))
        header = _header(records, width)
        below = Counter(len(r.cells) for r in records if r.lines > header.lines)
        width = max(below, key=lambda w: (below[w], w == len(header.cells)), default=0)
        if width != len(header.cells) + 1 and not len(header.cells) > width >= header.filled:
            width = len(header.cells)
        rank = (header.matches, width > 1, below[width], -header.lines, width)
        choices.append((rank, separator, header, width))
    if not choices:
        if any(line.strip(f'{_SEPARATORS}"\n ') for line in lines):
            raise InvalidInputError("The first line is no header. Name the columns there.")
        return None
    _, separator, header, width = max(choices, key=lambda choice: choice[0])
    _require_names(header)
    names = [cell or f"Unnamed: {at}" for at, cell in enumerate(header.cells[:width])]
    check_names(names)
    return Layout(separator, names, width, header.lines)


def _require_names(header: _Record) -> None:
    numbers = [cell for cell in header.cells if _is_number(cell)]
    # pandas calls unnamed columns 0, 1, 2 and so on.
    counted = numbers == [str(at) for at in range(len(numbers))]
    if not header.matches and 2 * len(numbers) > header.filled and not counted:
        raise InvalidInputError(
            f"Line {header.lines} holds values, not names: {listing(header.cells)}. Add a header."
        )
