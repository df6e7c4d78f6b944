"""The CSV or JSON of one request, response or ground truth, as SageMaker records it."""

import base64
import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from firetower.contract.errors import InvalidInputError
from firetower.tables.captures.outputs import Columns
from firetower.tables.formats.arrays import array_names
from firetower.tables.formats.nesting import Wanted, flattened
from firetower.tables.formats.records import record_keys, unwrapped
from firetower.tables.limits import MAX_PAYLOAD_VALUES, check_count
from firetower.tables.problems import listing, quoted
from firetower.tables.schema.column_names import find_columns

_ENVELOPES = ("instances", "inputs", "dataframe_records", "dataframe_split", "data", "features")
_ENVELOPES_OF_A_ROW = ("data", "features", "values")
_JSON_START = re.compile(r"\s*[\[{]")
_NUMBER = re.compile(r"[-+]?(\d{1,18}(?P<float>\.\d*)?(?P<power>e[-+]?\d+)?|(?P<nan>nan))", re.I)


class Payload(NamedTuple):
    content: Any
    """A JSON value, or a list with an item for each line."""
    is_csv: bool


def decode(record: Mapping[str, Any]) -> Payload:
    """SageMaker uses base64 for each content type that the endpoint's settings do not list."""
    text, kind = record["data"], (record.get("encoding") or "").lower()
    if not isinstance(text, str):
        return Payload(text, False)
    if kind == "base64":
        kind = (record.get("observedContentType") or "text/plain").partition(";")[0].lower()
        if not any(word in kind for word in ("csv", "json", "text/plain", "text/html")):
            raise InvalidInputError(f"Its payload is {quoted(kind)}. Only CSV and JSON are read.")
        text = base64.b64decode(text, validate=True).decode("utf-8-sig")
    values = text.count(",") + text.count("\n")
    check_count(values, MAX_PAYLOAD_VALUES, "values in a captured payload", "Log it as a table.")
    # Some containers answer a request in CSV with a list of probabilities, and call that CSV too.
    if "json" not in kind and not _JSON_START.match(text):
        lines = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True, strict=True)
        return Payload([[cell.strip() or None for cell in line] for line in lines if line], True)
    try:
        return Payload(json.loads(text), False)
    except json.JSONDecodeError:
        return Payload([json.loads(line) for line in text.split("\n") if line.strip()], False)


def request_rows(payload: Payload, features: Sequence[str], wanted: Wanted) -> list[dict[str, Any]]:
    """Values without names are the features, in order."""
    content, beside = _opened(payload.content, _ENVELOPES, wanted)
    if isinstance(content, dict):
        content = unwrapped([content], wanted)
    elif not isinstance(content, list):
        content = [content]
    if len(features) != 1 and not any(isinstance(item, list | dict) for item in content):
        content = [content] if content else []
    if payload.is_csv and content and find_columns(features, list(filter(None, content[0]))):
        header, *lines = content
        if not any(_NUMBER.fullmatch(name or "") for name in header):
            content = [dict(zip(header, line, strict=True)) for line in lines]
    rows = [_named(item, features, wanted) for item in content]
    rows = [beside | rows[0]] if len(rows) == 1 else rows
    return list(map(dict, flattened(rows, record_keys(rows), wanted)))


def _opened(content: Any, keys: Sequence[str], wanted: Wanted) -> tuple[Any, dict[str, Any]]:
    """What lies under keys such as `instances`, and the wanted values beside them."""
    beside: dict[str, Any] = {}
    while isinstance(content, dict) and "columns" not in content:
        inner = (key for key in keys if isinstance(content.get(key), list | dict))
        if not (key := next(inner, None)) or wanted.asks_for(key):
            break
        beside |= {name: value for name, value in content.items() if wanted.asks_for(name)}
        content = content[key]
    return content, beside


def _named(item: Any, features: Sequence[str], wanted: Wanted) -> dict[str, Any]:
    item, beside = _opened(item, _ENVELOPES_OF_A_ROW, wanted)
    if isinstance(item, dict):
        return beside | item
    values = item if isinstance(item, list) else [item]
    if features and len(values) != len(features):
        raise InvalidInputError(
            f"A row has {len(values):,} values without names, and the model has "
            f"{len(features):,} features: {listing(features)}, in this order."
        )
    return beside | dict(zip(array_names(len(values), features), values, strict=True))


def response_columns(payload: Payload, rows: int) -> Columns:
    """`rows` is the number in the request, which tells a row's vector from a value for each row."""
    content = payload.content
    if payload.is_csv:
        content = [[_typed(cell) for cell in line] for line in content]
        content = [line[0] if len(line) == 1 else line for line in content]
    if isinstance(content, dict) and len(content) == 1:
        (only,) = content.values()
        if isinstance(only, list) and only and isinstance(only[0], dict):
            content = only
    if isinstance(content, list) and content and all(isinstance(row, dict) for row in content):
        columns = {name: [row.get(name) for row in content] for name in record_keys(content)}
    elif isinstance(content, dict):
        # A lone value beside several rows, such as the model's name, is no output.
        given = {n: v for n, v in content.items() if rows == 1 or isinstance(v, list)}
        columns = {name: _for_each(value, rows) for name, value in given.items()}
    else:
        columns = {"": _for_each(content, rows)}
    for count in set(map(len, columns.values())) or {0}:
        if count != rows:
            raise InvalidInputError(f"The request has {rows:,} rows, and the response {count:,}.")
    return columns


def _for_each(value: Any, rows: int) -> list[Any]:
    if not isinstance(value, list) or (rows == 1 and len(value) != 1):
        return [value]
    # Early XGBoost containers give the scores of all rows on one line.
    on_one_line = len(value) == 1 < rows and isinstance(value[0], list)
    return list(value[0] if on_one_line else value)


def _typed(cell: str | None) -> Any:
    """`1` is a class and `1.0` a score, as in JSON."""
    if cell and cell.startswith("["):
        return json.loads(cell)
    if not cell or not (number := _NUMBER.fullmatch(cell)):
        return cell
    return float(cell) if any(number.groupdict().values()) else int(cell)
