"""A copy of a JSON Lines or CSV file without the lines that keep it from being read."""

import csv
import json
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

from firetower.contract.errors import InvalidInputError, TooLargeError
from firetower.sources.base import Reading
from firetower.sources.renaming import source_wanted
from firetower.tables.captures.sagemaker import event_rows, is_capture
from firetower.tables.formats.csv_header import COMMENT_MARKS, find_layout
from firetower.tables.formats.decompression import Source
from firetower.tables.limits import MAX_ROW_LENGTH

MAX_BAD_LINES = 10_000
"""With more, the file is bad as a whole."""

_MOST_LINES_OF_A_ROW = 100
_Judged = Iterator[tuple[bytes, str | None]]
"""Each line, and what is wrong with it."""


@contextmanager
def without_bad_lines(
    source: Source, is_json: bool, reading: Reading, error: Exception
) -> Iterator[tuple[Source, dict[int, str]]]:
    """With what is wrong, by line number. Raises `error` if lines are not what is at fault."""
    bad: dict[int, str] = {}
    lines = _lines(source)
    judged = _json(lines, reading) if is_json else _delimited(lines, reading.columns)
    with tempfile.TemporaryFile() as copy:
        number = 0
        for number, (line, problem) in enumerate(judged, 1):
            if problem is None:
                copy.write(line)
            elif len(bad) < MAX_BAD_LINES:
                bad[number] = problem
            else:
                raise error
        if not 0 < len(bad) < number - (not is_json):
            raise error
        copy.flush()
        yield Source(copy, None), bad


def _lines(source: Source) -> Iterator[bytes]:
    """One that is too long is cut short, and so is bad."""
    stream = source.open()
    while line := stream.readline(MAX_ROW_LENGTH):
        yield line
        while line and not line.endswith(b"\n"):
            line = stream.readline(MAX_ROW_LENGTH)


def _json(lines: Iterator[bytes], reading: Reading) -> _Judged:
    wanted, of_captures = source_wanted(reading.schema, reading.renames), False
    for number, line in enumerate(lines):
        if not number and line.lstrip(b"\xef\xbb\xbf \t").startswith(b"["):
            return  # An array's lines are not its rows.
        problem = None
        if line.strip() and not line.lstrip().startswith((b"#", b"//")):
            try:
                if not isinstance(record := json.loads(line), dict):
                    problem = "It is no JSON object."
                elif of_captures := of_captures or is_capture(record, wanted):
                    event_rows(record, reading.schema, wanted, "The SageMaker record")
            except (InvalidInputError, TooLargeError) as error:
                problem = str(error)
            except (ValueError, RecursionError) as error:
                problem = f"Invalid JSON: {getattr(error, 'msg', error)}."
        yield line, problem


def _delimited(lines: Iterator[bytes], names: Sequence[str]) -> _Judged:
    ahead = deque(islice(lines, _MOST_LINES_OF_A_ROW))
    sample = [line.decode("utf-8-sig", "replace").rstrip("\r\n") + "\n" for line in ahead]
    if (layout := find_layout(sample, names)) is None:
        return
    yield from ((ahead.popleft(), None) for _ in range(layout.lines))
    while True:
        ahead += islice(lines, _MOST_LINES_OF_A_ROW - len(ahead))
        if not ahead:
            return
        texts = (line.decode("latin-1") for line in ahead)
        reader = csv.reader(texts, delimiter=layout.separator, strict=True)
        try:
            fields = next(reader)
        except csv.Error:
            yield ahead.popleft(), "It opens a quote that is not closed where its value ends."
            continue
        is_comment = len(fields) == 1 and fields[0].startswith(COMMENT_MARKS)
        if len(fields) in (0, layout.width) or is_comment:
            yield from ((ahead.popleft(), None) for _ in range(reader.line_num))
        else:
            yield ahead.popleft(), f"It has {len(fields)} of the header's {layout.width} fields."
