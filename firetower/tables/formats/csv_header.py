"""Finding the separator and the header of delimited text, below any title."""

import csv
import math
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise, takewhile
from typing import NamedTuple

from firetower.contract.errors import InvalidInputError
from firetower.tables.limits import MAX_COLUMNS, check_shape
from firetower.tables.problems import listing
from firetower.tables.schema.column_names import check_names
from firetower.tables.schema.columns import DEFAULT_ROLES
from firetower.tables.values.categories import NULL_WORDS
from firetower.tables.values.numbers import read_number
from firetower_client.name_normalisation import folded

COMMENT_MARKS = ("#", "//")
_SEPARATORS = ",;\t|"
_COMMON_NAMES = frozenset(map(folded, DEFAULT_ROLES))
_MOST_LEVELS = 4


class Layout(NamedTuple):
    separator: str
    names: list[str]
    width: int
    """Fields in a row, which may end in a separator that the header lacks."""
    lines: int
    """Up to and including the header."""
    titles: int
    """Lines above the header."""
    cells: list[str]
    """The names as they are written."""


class _Record(NamedTuple):
    cells: list[str]
    lines: int
    filled: int
    matches: int
    start: int
    """Lines above it."""


def _records(lines: Sequence[str], separator: str, expected: set[str]) -> list[_Record]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    records, start = [], 0
    try:
        for row in reader:
            cells = [cell.strip().lstrip("\ufeff") for cell in row]
            # NumPy's savetxt writes its header as a comment.
            if (
                cells
                and cells[0].startswith("# ")
                and folded(cells[0][2:]) in expected - _COMMON_NAMES
            ):
                cells[0] = cells[0][2:]
            if filled := sum(map(bool, cells)):
                words = {cell for cell in cells if cell.strip("0123456789.,-")}
                matches = len(expected & set(map(folded, words))) if expected else 0
                records.append(_Record(cells, reader.line_num, filled, matches, start))
            start = reader.line_num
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


def _heads_numbers(record: _Record, records: Sequence[_Record]) -> bool:
    """Whether it has no number, and a word above a column of numbers. No row of data does."""
    below = [r.cells for r in records if r.lines > record.lines and r.cells != record.cells]
    columns = zip(*(row for row in below if len(row) == len(record.cells)), strict=True)
    return not any(map(_is_number, record.cells)) and any(
        name and 2 * sum(map(_is_number, values)) > len(values)
        for name, values in zip(record.cells, columns, strict=False)
    )


def _without_comments(records: list[_Record]) -> list[_Record]:
    """Those at the top. A header may begin like one, so another must follow them."""
    for at, record in enumerate(records):
        if record.matches > 1 or not record.cells[0].startswith(COMMENT_MARKS):
            follows = at and (record.matches or _heads_numbers(record, records))
            return records[at:] if follows else records
    return records


def _header(records: Sequence[_Record], width: int, own_names: set[str]) -> _Record:
    """The first row as wide and full as the data, unless known names show that another is it."""
    fullest = max(record.filled for record in records if len(record.cells) == width)
    first = next(r for r in records if len(r.cells) >= fullest and _named(r) > 0.6 * fullest)
    above = [record for record in records if record.lines < first.lines]
    if above and _lacks_first_name(above[-1], first, records):
        return above[-1]
    best = max(records, key=lambda record: (record.matches, record is first))
    # One name in a row of data, or in a title, proves nothing.
    if best.lines < first.lines:
        return best if best.matches > 1 or best.filled == len(best.cells) > 1 else first
    # Nor do words as common as "label" and "score".
    known = not own_names.isdisjoint(map(folded, best.cells)) and best.matches >= min(width, 2)
    if known or (best.matches > 1 and _heads_numbers(best, records)):
        return best
    if width == 1 and not first.matches:
        # Only a blank line sets the title of a single column apart from its name.
        apart = (r for before, r in pairwise(records) if r.start > before.lines)
        name = next(apart, first)
        if not any(_is_number(r.cells[0]) for r in records if r.lines < name.lines):
            return (
                name
                if _heads_numbers(name, records) and name.cells[0] not in NULL_WORDS["usual"]
                else first
            )
    if any(map(_is_number, first.cells)) and not first.matches and not _is_counted(first):
        # The fuller row is data, so the header is the one above it that leaves some names out.
        sparse = [r for r in above[-1:] if len(r.cells) == width and r.filled > 1]
        return next((r for r in sparse if _heads_numbers(r, records)), first)
    return first


def _merged(left: str, own: str) -> str:
    """A spreadsheet merges the cells that share a name, and leaves all but the first empty."""
    return own or left


def _levels(header: _Record, records: Sequence[_Record], known: set[str]) -> _Record:
    """pandas writes a row for each level of names. They are joined where that makes known names."""
    best, paths, width = header, list[list[str]](), len(header.cells)
    rows = [r for r in records if r.lines >= header.lines][:_MOST_LEVELS]
    for row in takewhile(lambda r: len(r.cells) == width, rows):
        paths.append(row.cells if paths else list(accumulate(row.cells, _merged)))
        names = [".".join(filter(None, path)) for path in zip(*paths, strict=True)]
        if len(paths) > 1 and (matches := len(known & set(map(folded, names)))) > best.matches:
            best = header._replace(cells=names, lines=row.lines, matches=matches)
    return best


def find_layout(lines: Sequence[str], expected: Sequence[str]) -> Layout | None:
    """From a file's first lines. None if they are blank."""
    known = set(map(folded, expected))
    own_names, choices = known - _COMMON_NAMES, []
    for separator in [s for s in _SEPARATORS if s == "," or any(s in line for line in lines)]:
        if any(line.count(separator) > 10 * MAX_COLUMNS for line in lines):
            check_shape(0, 10 * MAX_COLUMNS)
        if not (records := _records(lines, separator, known)):
            continue
        widths = Counter(len(record.cells) for record in records)
        width = max(widths, key=lambda width: (widths[width] * width, width))
        uncommented = _without_comments(records)
        records = uncommented if any(len(r.cells) == width for r in uncommented) else records
        header = _header(records, width, own_names)
        if own_names and own_names.isdisjoint(map(folded, header.cells)):
            tops = [r for r in records if r.lines <= header.lines][-_MOST_LEVELS:]
            joined = [_levels(top, records, own_names) for top in reversed(tops)]
            header = max([header, *joined], key=lambda record: record.matches)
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
    _require_names(header, known)
    names = [cell or f"Unnamed: {at}" for at, cell in enumerate(header.cells[:width])]
    check_names(names)
    return Layout(separator, names, width, header.lines, header.start, header.cells[:width])


def _is_counted(header: _Record) -> bool:
    """pandas calls unnamed columns 0, 1, 2 and so on."""
    numbers = [cell for cell in header.cells if _is_number(cell)]
    return numbers == [str(at) for at in range(len(numbers))]


def _require_names(header: _Record, known: set[str]) -> None:
    numbers = sum(map(_is_number, header.cells))
    names = [folded(cell) for cell in header.cells if cell]
    named = header.matches or (known.issuperset(names) and len(set(names)) == len(names))
    if not named and 2 * numbers > header.filled and not _is_counted(header):
        raise InvalidInputError(
            f"Line {header.lines} holds values, not names: {listing(header.cells)}. Add a header."
        )
