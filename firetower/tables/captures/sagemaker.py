"""SageMaker's data-capture lines as predictions, and its ground-truth lines as labels."""

import csv
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import polars as pl

from firetower.contract.errors import InvalidInputError, TooLargeError
from firetower.contract.settings.options import Options
from firetower.contract.settings.schema import Column, Schema
from firetower.tables.captures.outputs import Columns, named_outputs, sums_to_one
from firetower.tables.captures.payloads import Payload, decode, request_rows, response_columns
from firetower.tables.formats.nesting import ANY, Wanted
from firetower.tables.formats.records import from_records
from firetower.tables.formats.skipped_lines import Skipped
from firetower.tables.formats.untyped_cells import resolve_cells
from firetower.tables.schema.column_names import find_columns

_CAPTURE, _TRUTH, _METADATA = "captureData", "groundTruthData", "eventMetadata"
_CELLS_PER_FRAME = 200_000
_MALFORMED = (AttributeError, LookupError, RecursionError, TypeError, ValueError, csv.Error)


def is_capture(record: Any, wanted: Wanted = ANY) -> bool:
    """Not for a caller who names the envelope's own fields as columns."""
    if not (isinstance(record, Mapping) and _METADATA in record):
        return False
    return any(key in record and not wanted.asks_for(key) for key in (_CAPTURE, _TRUTH))


def read_capture(
    events: Iterable[Any], wanted: Wanted, schema: Schema | None, skipped: Skipped
) -> Iterator[pl.DataFrame]:
    layout = schema or _provisional(wanted.options or Options())
    rows: list[dict[str, Any]] = []
    first_row, in_csv = 0, False

    def frame() -> pl.DataFrame:
        table = from_records(rows, first_row, wanted)
        return resolve_cells(table, schema, skipped) if in_csv else table

    for number, event in enumerate(events, 1):
        own, is_csv = event_rows(event, layout, wanted, f"SageMaker record {number:,}")
        if rows and (is_csv != in_csv or len(rows) * len(rows[0]) >= _CELLS_PER_FRAME):
            yield frame()
            first_row, rows = first_row + len(rows), []
        rows += own
        in_csv = is_csv
    if rows:
        yield frame()


def event_rows(
    event: Any, schema: Schema, wanted: Wanted, name: str
) -> tuple[list[dict[str, Any]], bool]:
    """With whether they came as CSV. A refusal calls the event by `name`."""
    try:
        return _rows(event, schema, wanted)
    except (InvalidInputError, TooLargeError) as error:
        error.args = (f"{name}: {error}",)
        raise
    except _MALFORMED as error:
        reason = f"It lacks {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise InvalidInputError(f"{name} is invalid. {reason}.") from None


def _provisional(options: Options) -> Schema:
    """For a reference, which is read before its version has a schema."""
    task = options.task or "binary"
    score = options.score if isinstance(options.score, dict) else None
    classes = tuple(score or options.classes or ("0", "1"))
    scores = {
        "binary": (options.score if isinstance(options.score, str) else "score",),
        "multiclass": tuple(score.values() if score else (f"score_{c}" for c in classes)),
        "regression": (),
    }
    if task == "binary" and options.positive in classes:
        classes = tuple(sorted(classes, key=lambda name: name == options.positive))
    return Schema(
        options=options,
        task=task,
        classes=() if task == "regression" else classes,
        features=tuple(Column(name=name, kind="numeric") for name in options.features or ()),
        id=tuple(options.id or ("id",)),
        timestamp=options.timestamp or "timestamp",
        label=options.label or "label",
        prediction=options.prediction or "prediction",
        score=scores[task],
        logged_outputs=scores[task],
    )


def _rows(event: Any, schema: Schema, wanted: Wanted) -> tuple[list[dict[str, Any]], bool]:
    metadata = event[_METADATA]
    # Ground truth names a call by the id that its caller gave, if there was one.
    name = metadata.get("inferenceId") or metadata["eventId"]
    if _CAPTURE in event:
        request = decode(event[_CAPTURE]["endpointInput"])
        rows = request_rows(request, [column.name for column in schema.features], wanted)
        if rows and schema.task and (response := event[_CAPTURE].get("endpointOutput")):
            _add(rows, _outputs(decode(response), len(rows), schema))
        is_csv, defaults = request.is_csv, {schema.timestamp: metadata.get("inferenceTime")}
    else:
        rows = [{schema.label: label} for label in _labels(decode(event[_TRUTH]), schema)]
        is_csv, defaults = False, {}
    given = find_columns([*schema.id, *defaults], list(map(str, rows[0])) if rows else ())
    if given.keys().isdisjoint(schema.id):
        ids = [name] if len(rows) == 1 else [f"{name}-{at}" for at in range(len(rows))]
        _add(rows, {schema.id[0]: ids})
    _add(rows, {key: [v] * len(rows) for key, v in defaults.items() if v and key not in given})
    return rows, is_csv


def _add(rows: list[dict[str, Any]], columns: Columns) -> None:
    for name, values in columns.items():
        for row, value in zip(rows, values, strict=True):
            row[name] = value


def _outputs(response: Payload, rows: int, schema: Schema) -> Columns:
    columns = response_columns(response, rows)
    # The built-in algorithms call a regression's value, and a list of probabilities, the score.
    if schema.task == "regression" and columns.keys() == {"score"}:
        columns = {"": columns["score"]}
    vectors = [own for own in columns.get("", ()) if isinstance(own, list) and len(own) > 1]
    is_shares = schema.classes and schema.options.score_kind == "probability"
    if is_shares and not all(map(sums_to_one, vectors)):
        # A class and a probability, as Autopilot can give, does not say whose probability it is.
        raise InvalidInputError(
            "The response has several values a row, and they are no probabilities that sum to 1."
        )
    if "predicted_label" in columns and schema.classes:
        columns[schema.prediction] = columns.pop("predicted_label")
    return named_outputs(columns, schema, explains=not schema.logged_outputs)


def _labels(truth: Payload, schema: Schema) -> list[Any]:
    content = truth.content
    if truth.is_csv:
        return [cell for line in content for cell in line]
    labels = []
    for item in content if isinstance(content, list) else [content]:
        if isinstance(item, dict):
            if not (found := find_columns([schema.label], item)) and len(item) != 1:
                raise KeyError(schema.label)
            item = item[found.get(schema.label) or next(iter(item))]
        labels += item if isinstance(item, list) else [item]
    return labels
