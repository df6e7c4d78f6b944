"""JSON arrays and JSON Lines, read a row at a time."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any

import orjson
import polars as pl

from firetower.contract.errors import InvalidInputError
from firetower.tables.limits import MAX_JSON_VALUE_LENGTH, MAX_NESTING, check_count
from firetower.tables.records import from_records, unwrapped

BLOCK = 2**20
_VALUES_PER_FRAME = 200_000
# Not every bracket begins JSON: a header may read [id],[age].
STARTS_AS_JSON = re.compile(r'\s*(?:\{|\[\s*(?:[\[\]{"\d-]|null|true|false|$))')
# orjson would turn it into a float.
_LONG_INTEGER = re.compile(r":\s*-?\d{19}")
_TOKEN = re.compile(r"[^\s\ufeff]")


class _Scanner:
    """Unlike orjson, the standard decoder reads one value of many, and Python's NaN."""

    def __init__(self, text: IO[str]) -> None:
        self._text, self._decode = text, json.JSONDecoder().raw_decode
        self._buffer, self._at, self._lines = "", 0, 0
        self._tried = ""

    def _refill(self) -> bool:
        pending = len(self._buffer) - self._at
        check_count(pending, MAX_JSON_VALUE_LENGTH, "characters in a JSON object", "Send an array.")
        more = self._text.read(max(BLOCK, pending))
        if more:
            self._lines += self._buffer.count("\n", 0, self._at)
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)

    def peek(self) -> str:
        """The next character that is no space; empty at the end."""
        while not (token := _TOKEN.search(self._buffer, self._at)):
            self._at = len(self._buffer)
            if not self._refill():
                return ""
        self._at = token.start()
        return token[0]

    def skip(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, self._at = self._decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                cut_short = error.pos > len(self._buffer) - 16 or "Unterminated" in error.msg
                if not (cut_short and self._refill()):
                    raise self.refusal(error.msg, error.pos) from None
            except RecursionError:
                check_count(MAX_NESTING + 1, MAX_NESTING, "levels of nesting", "Flatten the rows.")
            except ValueError:
                raise self.refusal("A number is too long", self._at) from None
            else:
                return value

    def run(self, in_array: bool) -> list[Any]:
        """A shortcut: the buffer's whole rows at once, where orjson reads them as `value` would."""
        if self._tried is self._buffer:
            return []
        self._tried = self._buffer
        end = self._buffer.rfind("}") + 1
        text = self._buffer[self._at : end]
        if _LONG_INTEGER.search(text):
            return []
        try:
            rows = (
                orjson.loads(f"[{text}]")
                if in_array
                else [orjson.loads(line) for line in text.split("\n")]
            )
        except orjson.JSONDecodeError:
            return []
        self._at = max(end, self._at)
        return list(rows)

    def refusal(self, problem: str, at: int | None = None) -> InvalidInputError:
        at = self._at if at is None else at
        line = self._lines + self._buffer.count("\n", 0, at) + 1
        place = repr(self._buffer[at : at + 30]) if at < len(self._buffer) else "the end"
        return InvalidInputError(f"Invalid JSON in line {line}, at {place}. {problem}.")


def _rows(scanner: _Scanner) -> Iterator[Any]:
    while scanner.peek():
        if not scanner.skip("["):
            yield from scanner.run(in_array=False) or [scanner.value()]
            scanner.skip(",")
            continue
        while not scanner.skip("]"):
            yield from scanner.run(in_array=True) or [scanner.value()]
            if not scanner.skip(",") and scanner.peek() != "]":
                raise scanner.refusal("Expecting ',' or ']'")


def read_json(text: IO[str]) -> Iterator[pl.DataFrame]:
    rows = _rows(_Scanner(text))
    first_row, records = 0, unwrapped(list(islice(rows, 100)))
    while records:
        frame = from_records(records, first_row)
        yield frame
        first_row += len(records)
        records = list(islice(rows, max(_VALUES_PER_FRAME // frame.width, 500)))
