"""Telling by their columns that rows come from another version than they were sent to."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

import numpy as np

from firetower.contract.settings.schema import Schema
from firetower.store.models.lookup import Version
from firetower.tables.limits import MAX_NESTING
from firetower.tables.refusals import Record, Refusal
from firetower.tables.values.outputs import output_columns
from firetower_client.name_normalisation import folded

Schemas = Sequence[tuple[Version, Schema]]


def better_fits(
    records: Sequence[Record], schema: Schema, load_versions: Callable[[], Schemas]
) -> dict[str, Refusal]:
    """By version, the rows that have more of its columns than of `schema`, and lack fewer.

    Lacking a column is not enough, since senders leave missing values out. A shadow served nobody,
    so it gets only rows that would otherwise be lost. Of equal fits, the first version wins.
    """
    own, versions = _columns(schema), cache(load_versions)
    shapes: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for position, record in enumerate(records):
        shapes[tuple(record)].append(position)
    refusals: dict[str, Refusal] = {}
    for positions in shapes.values():
        present = set(map(folded, _names(records[positions[0]])))
        if not (absent := [name for key, name in own.items() if key not in present]):
            continue
        has_features = any(folded(column.name) in present for column in schema.features)
        best, most = None, len(own) - len(absent)
        for version, other in versions():
            columns = _columns(other).keys()
            allowed = version.state != "shadow" or not has_features
            if allowed and len(columns & present) > most and len(columns - present) < len(absent):
                best, most = version.name, len(columns & present)
        if best is not None:
            if best not in refusals:
                refusals[best] = _refusal(best, absent[0], len(records))
            refusals[best].where[positions] = True
    return refusals


def _refusal(version: str, absent: str, rows: int) -> Refusal:
    detail = f"The rows lack {absent!r}, and have the columns of version {version}."
    return Refusal("wrong_columns", absent, np.zeros(rows, np.bool_), lambda *_: detail)


def _columns(schema: Schema) -> dict[str, str]:
    names = [*(column.name for column in schema.features), *output_columns(schema)]
    return {folded(name): name for name in names}


def _names(record: Mapping[str, object], prefix: str = "", depth: int = 0) -> Iterator[str]:
    for key, value in record.items():
        yield prefix + key
        if isinstance(value, dict) and depth < MAX_NESTING:
            yield from _names(value, f"{prefix}{key}.", depth + 1)
