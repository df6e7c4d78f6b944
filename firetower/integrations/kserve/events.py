"""From a request's event and its response's to predictions."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, Self

from firetower.contract.errors import InvalidInputError
from firetower.contract.settings.schema import Schema
from firetower.integrations.kserve.bodies import read_request, read_response
from firetower.tables.captures.outputs import Columns, named_outputs
from firetower.tables.problems import listing
from firetower.tables.schema.column_names import find_columns
from firetower.tables.values.microseconds import from_micros, to_micros

IdSource = Literal["event", "body"]

_TYPE = "org.kubeflow.serving.inference."
_LONGEST_ID = 256


@dataclass(frozen=True)
class Event:
    """Half of an inference. Both halves have the same id."""

    id: str
    is_response: bool
    time: int
    body: bytes
    id_in_body: bool

    @classmethod
    def of(cls, headers: Mapping[str, str], body: bytes, ids: IdSource, *, now: int) -> Self:
        """Of a CloudEvent in binary mode."""
        kind, id = headers.get("ce-type"), headers.get("ce-id", "")
        if kind not in (f"{_TYPE}request", f"{_TYPE}response"):
            raise InvalidInputError(
                f"This takes KServe's events, with the header Ce-Type: {_TYPE}request or .response."
            )
        if not (0 < len(id) <= _LONGEST_ID and id.isprintable()):
            raise InvalidInputError(f"The header Ce-Id needs 1 to {_LONGEST_ID} characters.")
        time = _instant(headers["ce-time"]) if "ce-time" in headers else now
        return cls(id, kind == f"{_TYPE}response", time, body, ids == "body")


def _instant(text: str) -> int:
    try:
        moment = datetime.fromisoformat(text)
        return to_micros(moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        raise InvalidInputError("The header Ce-Time is no RFC 3339 time.") from None


def predictions(
    request: Event, response: Event, schema: Schema, *, explains: bool
) -> list[dict[str, Any]]:
    """One record for each row of the call. The same events always give the same records."""
    asked, answered = read_request(request.body), read_response(response.body)
    if not asked.rows:
        return []
    columns = _named_inputs(asked.columns, schema)
    rows = len(next(iter(columns.values())))
    if answered.rows != rows:
        raise InvalidInputError(
            f"The request has {rows:,} rows, and the response has {answered.rows:,}."
        )
    columns |= named_outputs(answered.columns, schema, explains=explains)
    found = find_columns([*schema.id, schema.timestamp], list(columns))
    if found.keys().isdisjoint(schema.id):
        name = (request.id_in_body and (asked.id or answered.id)) or request.id
        columns[schema.id[0]] = [name] if rows == 1 else [f"{name}-{row}" for row in range(rows)]
    if schema.timestamp not in found:
        columns[schema.timestamp] = [from_micros(request.time).isoformat()] * rows
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _named_inputs(columns: Columns, schema: Schema) -> Columns:
    """One tensor that is not named after a feature holds them all, in the schema's order."""
    features = [column.name for column in schema.features]
    wide = [name for name, values in columns.items() if _is_wide(values)]
    if not features or find_columns(features, [name for name in columns if name not in wide]):
        return {name: list(map(_unwrapped, values)) for name, values in columns.items()}
    name = next(iter(wide or columns))
    if len(wide or columns) > 1:
        raise InvalidInputError(
            f"The inputs {listing(columns)} are none of the features {listing(features)}."
        )
    rows = columns[name]
    if not wide:
        flat, width = list(map(_unwrapped, rows)), len(features)
        rows = [flat[start : start + width] for start in range(0, len(flat), width)]
    if any(not isinstance(row, list) or len(row) != len(features) for row in rows):
        raise InvalidInputError(
            f"Inputs without names need {len(features)} values a row: {listing(features)}, "
            "in this order."
        )
    named = zip(features, zip(*rows, strict=True), strict=True)
    others = {other: list(map(_unwrapped, own)) for other, own in columns.items() if other != name}
    return {feature: list(values) for feature, values in named} | others


def _is_wide(values: list[Any]) -> bool:
    return isinstance(values[0], list) and len(values[0]) > 1


def _unwrapped(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value
