"""The most that a table may hold. docs/reference/limits.md states them."""

from firetower.contract.errors import TooLargeError
from firetower.tables.values.microseconds import DAY, MINUTE

MAX_BYTES = 4 * 2**30
"""Of a table that is read whole, after decompression. Logs read in batches have no such limit."""
MAX_ROWS = 50_000_000
MAX_REQUEST_ROWS = 10_000_000
MAX_CELLS = 500_000_000
MAX_COLUMNS = 20_000
MAX_PARTS = 1_000_000
MAX_FOLDER_DEPTH = 32
MAX_NAME_LENGTH = 1_000
MAX_NESTING = 32
MAX_NESTED_VALUES = 20_000_000
MAX_PAYLOAD_VALUES = 2_000_000
MAX_WORKBOOK_CELLS = 20_000_000
"""Empty ones included, from A1 to the last row and column in use: the reader holds them all."""
MAX_SPARSITY = 500
MAX_TEXT_LENGTH = 100_000
EXAMINED_TEXT_LENGTH = 2_000
"""The characters of a free text in which words, script and markup are looked for."""
MAX_DIMENSIONS = 8_192
MAX_CONTENT_COLUMNS = 50
MAX_ROW_LENGTH = 2**24
MAX_JSON_VALUE_LENGTH = 2**28
MAX_ID_BYTES = 1_024
MAX_CLASSES = 1_000
MAX_GROUP_ATTRIBUTES = 20
MAX_GROUPS = 1_000
MAX_CONTEXT_COLUMNS = 200
MAX_AHEAD = 2 * DAY
"""Of the service's clock. No mistake about zones comes to more than 28 hours."""
SLIGHTLY_AHEAD = 20 * MINUTE
"""More than clocks differ, and less than zones do."""


def check_count(count: int, limit: int, what: str, remedy: str) -> None:
    if count > limit:
        raise TooLargeError(f"More than {limit:,} {what}. {remedy}")


def check_shape(rows: int, columns: int) -> None:
    check_count(columns, MAX_COLUMNS, "columns", "Leave out those that the model does not use.")
    check_count(rows, MAX_ROWS, "rows in one table", "Send it in parts.")
    check_count(rows * columns, MAX_CELLS, "cells in one table", "Send it in parts.")


def check_nested(count: int) -> None:
    remedy = "Send fewer rows, or leave out columns of lists."
    check_count(count, MAX_NESTED_VALUES, "values within lists and structs", remedy)


def check_bytes(count: int, limit: int | None) -> None:
    if limit is not None:
        check_count(count, limit, "bytes in one table, once decompressed", "Send it in parts.")


def check_values(count: int, max_bytes: int) -> None:
    """However well a table compresses, it may hold no more than a CSV file of `max_bytes` can."""
    check_count(count, max_bytes // 2, "cells in one request", "Send them in parts.")


def check_cells(rows: int, columns: int, max_bytes: int) -> None:
    check_count(rows, MAX_REQUEST_ROWS, "rows in one request", "Send them in parts.")
    check_shape(rows, columns)
    check_values(rows * columns, max_bytes)
