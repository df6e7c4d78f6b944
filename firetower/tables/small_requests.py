"""Many small live requests, parsed as one table."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from firetower.contract.errors import FiretowerError, InvalidInputError, TooLargeError
from firetower.contract.settings.schema import Schema
from firetower.tables.formats.nesting import Wanted, flattened
from firetower.tables.formats.records import from_flat_records, from_records, record_keys, unwrapped
from firetower.tables.parse import Parsed, known_labels, parse_predictions, require_features
from firetower.tables.problems import Problems, nulls
from firetower.tables.rows import Rows
from firetower.tables.schema.column_names import find_columns
from firetower.tables.schema.columns import (
    conventions_for,
    expected_columns,
    role_columns,
    wanted_by,
)
from firetower.tables.typed_rows import NO_LABELS, read_rows
from firetower.tables.values.ids import read_ids


class Outcome(NamedTuple):
    """Of a request that `parse_records` accepted."""

    row_count: int
    warnings: list[str]
    generated_ids: bool


def parse_records(
    requests: Sequence[list[dict[str, Any]]], schema: Schema, *, now: int
) -> tuple[Parsed, list[Outcome | FiretowerError]]:
    """Parse many small live requests, giving each what `parse_predictions` would give it alone.

    Polars charges by the call, not by the row, so like requests are parsed as one table.
    """
    wanted = wanted_by(schema)
    batch = _RequestBatch([unwrapped(request, wanted) for request in requests], schema, wanted, now)
    for members in batch.alike():
        batch.parse(members)
    return batch.merged(), [batch.outcomes[at] for at in range(len(requests))]


@dataclass
class _RequestBatch:
    requests: list[Sequence[Mapping[str, Any]]]
    schema: Schema
    wanted: Wanted
    now: int
    outcomes: dict[int, Outcome | FiretowerError] = field(default_factory=dict)
    _rows: list[tuple[Rows, NDArray[np.intp]]] = field(default_factory=list)
    _labels: list[tuple[pl.DataFrame, NDArray[np.intp]]] = field(default_factory=list)

    def alike(self) -> list[list[int]]:
        """Requests whose keys mean the same. An absent feature is as good as a null one."""
        groups: dict[Hashable, list[int]] = defaultdict(list)
        shapes: dict[tuple[Any, ...], tuple[Hashable, list[str]]] = {}
        parents: dict[tuple[Any, ...], list[Any]] = {}
        for at, given in enumerate(self.requests):
            try:
                request, keys = given, record_keys(given)
                if keys not in parents:
                    parents[keys] = [key for key in keys if self.wanted.splits(str(key))]
                if parents[keys]:
                    request = self.requests[at] = flattened(given, parents[keys], self.wanted)
                    keys = record_keys(request)
                shape, id_keys = shapes.get(keys) or shapes.setdefault(keys, self._shape(keys))
            except (InvalidInputError, TooLargeError):
                groups[at].append(at)
            else:
                # A float id is checked for lost digits, which it cannot be once mixed with text.
                floats = float in [type(row.get(key)) for row in request for key in id_keys]
                groups[at if floats else shape].append(at)
        return list(groups.values())

    def _shape(self, keys: tuple[Any, ...]) -> tuple[Hashable, list[str]]:
        names = list(map(str, keys))
        found = find_columns(expected_columns(self.schema), names)
        require_features(found, names, self.schema)
        inputs = {column.name for column in self.schema.features} - set(role_columns(self.schema))
        renamed = frozenset(pair for pair in found.items() if pair[0] != pair[1])
        id_keys = [found[name] for name in self.schema.id if name in found]
        return (frozenset(keys) - inputs, renamed), id_keys

    def parse(self, members: list[int]) -> None:
        try:
            if len(members) == 1:
                self._alone(members[0])
                return
            if self._together(members):
                return
        except (InvalidInputError, TooLargeError) as error:
            if len(members) == 1:
                self.outcomes[members[0]] = error
                return
        half = len(members) // 2
        self.parse(members[:half])
        self.parse(members[half:])

    def _alone(self, at: int) -> None:
        parsed = parse_predictions(
            from_records(self.requests[at], wanted=self.wanted),
            self.schema,
            now=self.now,
            live=True,
        )
        self._rows.append((parsed.rows, np.full(len(parsed.rows), at)))
        self._labels.append((parsed.labels, np.full(parsed.labels.height, at)))
        self.outcomes[at] = Outcome(len(parsed.rows), parsed.warnings, parsed.generated_ids)

    def _together(self, members: list[int]) -> bool:
        """False if one request's values could settle how another's are read."""
        table = from_flat_records([row for at in members for row in self.requests[at]])
        found = find_columns(expected_columns(self.schema), table.columns)
        if conventions_for(self.schema, found).matter(table):
            return False
        columns = {name: table.get_column(theirs) for name, theirs in found.items()}
        problems = Problems(clock=self.now)
        ids = read_ids(columns, self.schema, problems)
        rows, labels, generated = read_rows(
            columns, ids, self.schema, table.height, self.now, problems
        )
        counts = [len(self.requests[at]) for at in members]
        owners = np.repeat(members, counts)
        self._rows.append((rows, owners))
        if labels.height:
            self._labels.append((known_labels(labels), owners[~nulls(labels.get_column("label"))]))
        flagged, start = set(owners[problems.flagged(table.height)].tolist()), 0
        for at, count in zip(members, counts, strict=True):
            warnings = problems.warnings(start, start + count) if at in flagged else []
            self.outcomes[at] = Outcome(count, warnings, generated)
            start += count
        return True

    def merged(self) -> Parsed:
        if not self._rows:
            return parse_predictions(pl.DataFrame(), self.schema, now=self.now)
        rows, labels = Rows.concat([rows for rows, _ in self._rows]), NO_LABELS
        if self._labels:
            labels = pl.concat([labels for labels, _ in self._labels])
        if len(self._rows) > 1:
            rows = rows.take(_request_order([owners for _, owners in self._rows]))
        if len(self._labels) > 1:
            labels = labels[_request_order([owners for _, owners in self._labels])]
        generated = any(isinstance(o, Outcome) and o.generated_ids for o in self.outcomes.values())
        return Parsed(rows, labels, [], generated)


def _request_order(owners: list[NDArray[np.intp]]) -> NDArray[np.intp]:
    return np.argsort(np.concatenate(owners), kind="stable")
