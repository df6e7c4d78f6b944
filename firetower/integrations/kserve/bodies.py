"""The bodies of KServe's v1 protocol and of the Open Inference Protocol (v2), as columns."""

import json
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from firetower.contract.errors import InvalidInputError
from firetower.tables.captures.outputs import Columns

UNNAMED = ""
_DTYPES = {
    "BOOL": "?",
    **{f"INT{bits}": f"<i{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": f"<u{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
}
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
_SPLIT = "dataframe_split"  # of MLflow's protocol, which MLServer also speaks
_MOST_AXES = 8
_MOST_CELLS = 20_000_000


class Body(NamedTuple):
    columns: Columns
    rows: int
    id: str | None


def read_request(body: bytes) -> Body:
    return _read(body, "request", ("inputs", "instances", "dataframe_records", _SPLIT))


def read_response(body: bytes) -> Body:
    return _read(body, "response", ("predictions", "outputs"))


def _read(body: bytes, side: str, keys: tuple[str, ...]) -> Body:
    try:
        # Binary tensors follow the JSON, and the logger drops the header that says where.
        text = body.decode(errors="surrogateescape").lstrip()
        document = json.JSONDecoder().raw_decode(text)[0]
        if "specversion" in document:  # KServe's servers take and give structured CloudEvents
            document = document["data"]
        key = next((key for key in keys if document.get(key) is not None), None)
        if key is None:
            raise InvalidInputError(f"The {side} has neither `{keys[0]}` nor `{keys[1]}`.")
        content = document[key]
        if key == _SPLIT:
            columns = _split(content)
        else:
            columns = dict(_tensors(content, body)) if _is_v2(content) else _v1(content)
        name = document.get("id")
    except InvalidInputError:
        raise
    except _MALFORMED:
        raise InvalidInputError(
            f"The {side} is no JSON body of KServe's v1 or v2 protocol."
        ) from None
    lengths = set(map(len, columns.values())) or {0}
    if len(lengths) > 1:
        raise InvalidInputError(f"The columns of the {side} differ in length.")
    return Body(columns, lengths.pop(), str(name) if name else None)


def _is_v2(content: Any) -> bool:
    first = content[0] if isinstance(content, list) and content else None
    return isinstance(first, dict) and first.keys() >= {"name", "shape", "datatype"}


def _split(frame: dict[str, Any]) -> Columns:
    if not (frame.get("columns") and frame["data"]):
        return {UNNAMED: list(frame["data"])}
    columns = map(list, zip(*frame["data"], strict=True))
    return dict(zip(map(str, frame["columns"]), columns, strict=True))


def _v1(content: Any) -> Columns:
    if isinstance(content, dict):
        content = _aligned(content)
        return {name: own if isinstance(own, list) else [own] for name, own in content.items()}
    if not isinstance(content, list):
        return {UNNAMED: [content]}
    first = content[0] if content else None
    if not isinstance(first[0] if isinstance(first, list) and first else first, dict):
        return {UNNAMED: content}
    rows: list[dict[str, Any]] = []
    names: dict[str, Any] = {}
    for instance in content:
        for row in _named_rows(instance):
            rows.append(row)
            names.update(row)
        _check_cells(len(names) * len(rows))
    return {name: [row.get(name) for row in rows] for name in names}


def _aligned(columns: dict[str, Any]) -> dict[str, Any]:
    """pandas' `to_dict` gives {column: {index: value}}. Rows come in order of first mention."""
    if not all(isinstance(own, dict) for own in columns.values()):
        return columns
    index = dict.fromkeys(row for own in columns.values() for row in own)
    _check_cells(len(columns) * len(index))
    return {name: [own.get(row) for row in index] for name, own in columns.items()}


def _check_cells(count: int) -> None:
    if count > _MOST_CELLS:
        raise InvalidInputError(f"An event holds at most {_MOST_CELLS:,} values.")


def _named_rows(instance: Any) -> list[dict[str, Any]]:
    """KServe's servers make a data frame of each instance, so one may hold several rows."""
    if isinstance(instance, list):
        return instance
    instance = _aligned(instance)
    values = instance.values()
    if all(isinstance(own, list) for own in values) and len(set(map(len, values))) == 1:
        return [dict(zip(instance, row, strict=True)) for row in zip(*values, strict=True)]
    return [instance]


def _tensors(tensors: list[dict[str, Any]], body: bytes) -> Iterator[tuple[str, list[Any]]]:
    sizes = [(tensor.get("parameters") or {}).get("binary_data_size") for tensor in tensors]
    start = len(body) - sum(size or 0 for size in sizes)
    for tensor, size in zip(tensors, sizes, strict=True):
        if size is None:
            values = _flat(tensor["data"])
        else:
            values = _binary(body[start : start + size], tensor["datatype"])
            start += size
        shape = [int(length) for length in tensor["shape"][:_MOST_AXES]]
        width = math.prod(shape[1:])
        if width < 1 or (shape and shape[0] != -1 and shape[0] * width != len(values)):
            raise InvalidInputError(
                f"The tensor {tensor['name'][:80]!r} has {len(values):,} values, "
                "which is not what its shape says."
            )
        rows = [values[at : at + width] for at in range(0, len(values), width)]
        yield str(tensor["name"]), values if width == 1 else rows


def _flat(data: Any) -> list[Any]:
    values = data if isinstance(data, list) else [data]
    while values and isinstance(values[0], list):
        values = [value for inner in values for value in inner]
    return values


def _binary(data: bytes, datatype: str) -> list[Any]:
    if datatype != "BYTES":
        return list(np.frombuffer(data, _DTYPES[datatype]).tolist())
    values, at = [], 0
    while at < len(data):
        end = at + 4 + int.from_bytes(data[at : at + 4], "little")
        values.append(data[at + 4 : end].decode())
        at = end
    return values
