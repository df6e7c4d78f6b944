"""JSON arrays and JSON Lines of any length."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import IO, Any

import polars as pl

from firetower.contract.errors import InvalidInputError
from firetower.contract.settings.schema import Schema
from firetower.tables.captures.sagemaker import is_capture, read_capture
from firetower.tables.formats.frames import plain
from firetower.tables.formats.json_blocks import read_block
from firetower.tables.formats.nesting import Wanted, object_in
from firetower.tables.formats.records import from_records, unwrapped
from firetower.tables.formats.skipped_lines import Skipped
from firetower.tables.limits import MAX_JSON_VALUE_LENGTH, MAX_NESTING, check_count

BLOCK = 2**20
FIRST_VALUES = 1_000
"""Read one by one, to learn the columns' types. So are twice as many each time that they change."""
_MOST_VALUES = 200_000
# A block must hold a few hundred rows to outweigh what each of its columns costs.
_BLOCK_PER_COLUMN = 2**13
# Not every bracket begins JSON: a header may read [id],[age].
_STARTS_AS_JSON = re.compile(r'\s*(?:\{|\[\s*(?:[\[\]{"\d-]|null|true|false|$))')
_TOKEN = re.compile(r"[^\s\ufeff]")
_COMMENTS = re.compile(r"(?:\s*(?:#|//).*\n)*")
_MOST_TITLE_LINES = 10


def titles_above_json(start: str) -> int | None:
    """How many lines of a text to pass over to come to JSON or its comments. None if it is none."""
    comments = _COMMENTS.match(start)
    if _STARTS_AS_JSON.match(start, comments.end() if comments else 0):
        return 0
    for count, line in enumerate(start.split("\n", _MOST_TITLE_LINES + 1)[:-1]):
        if line.startswith('{"') and isinstance(object_in(line.strip()), dict):
            return count
    return None


class _Scanner:
    """Unlike orjson, the standard decoder reads one value of many, long integers and NaN."""

    def __init__(self, text: IO[str], skipped: Skipped, lines: int) -> None:
        self._text, self._decode = text, json.JSONDecoder().raw_decode
        self._buffer, self._at, self._lines = "", 0, lines
        self._skipped = skipped

    def rows(self) -> Iterator[Any]:
        while self._peek():
            if not self._skip("["):
                yield self._value()
                self._skip(",")
                continue
            while not self._skip("]"):
                yield self._value()
                if not self._skip(",") and self._peek() != "]":
                    raise self._refusal("Expecting ',' or ']'", self._at)

    def blocks(self, dtypes: Mapping[str, pl.DataType]) -> Iterator[pl.DataFrame]:
        """A shortcut between two of `rows`: those that follow, while they have these types."""
        size = max(BLOCK, _BLOCK_PER_COLUMN * len(dtypes))
        while True:
            if len(self._buffer) - self._at < size:
                self._refill(size)
            end = self._buffer.rfind("}", self._at) + 1
            frame = read_block(self._buffer[self._at : end], dtypes)
            if frame is None:
                return
            self._at = end
            yield frame

    def _refill(self, size: int) -> bool:
        pending = len(self._buffer) - self._at
        check_count(pending, MAX_JSON_VALUE_LENGTH, "characters in a JSON object", "Send an array.")
        more = self._text.read(max(size, pending))
        if more:
            self._lines += self._buffer.count("\n", 0, self._at)
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)

    def _peek(self) -> str:
        """The next character that is no space and no part of a comment; empty at the end."""
        while (character := self._token()) in ("#", "/"):
            while (end := self._buffer.find("\n", self._at)) < 0 and self._refill(BLOCK):
                pass
            comment = self._buffer[self._at : None if end < 0 else end]
            if not comment.startswith(("#", "//")):
                break
            self._skipped.add("comment", [comment])
            self._at += len(comment)
        return character

    def _token(self) -> str:
        while not (token := _TOKEN.search(self._buffer, self._at)):
            self._at = len(self._buffer)
            if not self._refill(BLOCK):
                return ""
        self._at = token.start()
        return token[0]

    def _skip(self, character: str) -> bool:
        found = self._peek() == character
        self._at += found
        return found

    def _value(self) -> Any:
        self._peek()
        while True:
            try:
                value, self._at = self._decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                cut_short = error.pos > len(self._buffer) - 16 or "Unterminated" in error.msg
                if not (cut_short and self._refill(BLOCK)):
                    raise self._refusal(error.msg, error.pos) from None
            except RecursionError:
                check_count(MAX_NESTING + 1, MAX_NESTING, "levels of nesting", "Flatten the rows.")
            except ValueError:
                raise self._refusal("A number is too long", self._at) from None
            else:
                return value

    def _refusal(self, problem: str, at: int) -> InvalidInputError:
        line = self._lines + self._buffer.count("\n", 0, at) + 1
        place = repr(self._buffer[at : at + 30]) if at < len(self._buffer) else "the end"
        return InvalidInputError(f"Invalid JSON in line {line}, at {place}. {problem}.")


def read_json(
    text: IO[str], wanted: Wanted, skipped: Skipped, titles: int = 0, schema: Schema | None = None
) -> Iterator[pl.DataFrame]:
    skipped.add("title line", [line for _ in range(titles) if (line := text.readline().strip())])
    scanner = _Scanner(text, skipped, titles)
    rows = scanner.rows()
    first = list(islice(rows, 2))
    if first and is_capture(first[0], wanted):
        yield from read_capture(chain(first, rows), wanted, schema, skipped)
        return
    records = list(unwrapped(first, wanted))
    width = len(records[0]) if records and isinstance(records[0], dict) else 0
    count = max(FIRST_VALUES // max(width, 1), 4)
    records += islice(rows, count)
    first_row, dtypes = 0, dict[str, pl.DataType]()
    while records:
        frame = from_records(records, first_row, wanted)
        for values in frame.get_columns():
            if values.name not in dtypes or values.null_count() < len(records):
                dtypes[values.name] = values.dtype
        # Arrow's reader would leave whole an object that is spelt as text.
        blocks = (plain(block, wanted) for block in scanner.blocks(dtypes))
        for part in chain([frame], blocks):
            yield part
            first_row += part.height
        count = min(2 * count, max(_MOST_VALUES // max(len(dtypes), 1), 500))
        records = list(islice(rows, count))
