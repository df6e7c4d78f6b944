"""Which rows a report on every version counts: those that were served, each id once."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from firetower.contract.errors import InvalidInputError
from firetower.contract.settings.schema import Schema
from firetower.store.log.index import id_keys
from firetower.store.log.runs import Keys
from firetower.store.log.segments import BLOCK_ROWS, HOLE, Seqs, block_times, read_keys
from firetower.store.log.state import Log
from firetower.store.models.lookup import Version
from firetower.store.queries.history import History, Span, times_of
from firetower.store.queries.scan_limit import check_scan
from firetower.store.queries.version_roles import SHADOW, past_roles, precedence
from firetower.store.retention.archive import read_archive
from firetower.tables.rows import Rows
from firetower.tables.values.microseconds import HOUR

_BLOCKS_AT_ONCE = 256
_KEYS_AT_ONCE = 2**24
"""128 MB of hashes. More are compared in several passes."""
_SKEW = HOUR
"""Between two versions' times for one request, which may lie on either side of a range's edge."""


class Served:
    """Only versions that were shadows, or that share ids in the range, need their rows read."""

    def __init__(self, histories: Sequence[History], schema: Schema, span: Span) -> None:
        self.histories = _comparable(histories, schema, span)
        self._span = span[0] - _SKEW, span[1] + _SKEW
        self._sharing = _sharing_ids(self.histories, self._span)

    def is_whole(self, history: History) -> bool:
        """Whether all its rows count, so that its stored summaries will do."""
        return not (history.version.id in self._sharing or _may_hold_shadow_rows(history.version))

    def mask(self, history: History, rows: Rows) -> NDArray[np.bool_]:
        served, ids = history.served(rows), rows.facts["id"]
        if history.version.id not in self._sharing:
            return served
        keys, own = id_keys(ids), precedence(history.version, rows)
        for other in history.versions_with(keys, but=history.version.id):
            # Rows that have lost are not asked for again, or the cost would grow with the pairs.
            if other.version.id not in self._sharing or not served.any():
                continue
            left = ids.filter(served)
            if theirs := other.with_ids(left, before=other.version.joined, keys=keys[served]):
                times = times_of(theirs)
                near = (self._span[0] <= times) & (times < self._span[1])
                numbers = np.where(near, precedence(other.version, theirs), SHADOW)
                rival = ids.replace_strict(theirs.facts["id"], numbers, default=SHADOW).to_numpy()
                served &= own <= rival if history.version.id < other.version.id else own < rival
        return served


def _sharing_ids(histories: Sequence[History], span: Span) -> set[int]:
    """The versions that may have an id in common. It reads hashes, and no rows."""
    blocks = {own: found for own in histories if len(found := _served_blocks(own, span))}
    if len(blocks) < 2:
        return set()
    # The longest log is asked through its index, since its summaries may spare reading it.
    longest = max(blocks, key=lambda own: len(blocks[own]))
    del blocks[longest]
    check_scan(sum(map(len, blocks.values())) / _BLOCKS_AT_ONCE)
    sharing = _sharing_among(blocks)
    find = partial(longest.catalog.index.find, longest.connection, Log.of(longest.version))
    first = _first_served(longest.version)
    for own, numbers in blocks.items():
        if any((find(keys) >= first).any() for keys in _keys(own, numbers)):
            sharing |= {own.version.id, longest.version.id}
    return sharing


def _sharing_among(blocks: Mapping[History, Seqs]) -> set[int]:
    """By sorting all their hashes, so that the cost does not grow with the number of pairs."""
    sharing: set[int] = set()
    rows = sum(map(len, blocks.values())) * BLOCK_ROWS
    passes = math.ceil(rows / _KEYS_AT_ONCE) if len(blocks) > 1 else 0
    for residue in range(passes):
        parts = [
            (own.version.id, keys[keys % passes == residue])
            for own, numbers in blocks.items()
            for keys in _keys(own, numbers)
        ]
        merged = np.concatenate([keys for _, keys in parts])
        merged.sort()
        if len(repeated := merged[1:][merged[1:] == merged[:-1]]):
            for version, keys in parts:
                if (repeated.take(repeated.searchsorted(keys), mode="clip") == keys).any():
                    sharing.add(version)
    return sharing


def _served_blocks(history: History, span: Span) -> Seqs:
    blocks: Seqs = np.unique(block_times(history.connection, history.version.id, *span)[:, 0])
    return blocks[blocks >= _first_served(history.version) // BLOCK_ROWS]


def _keys(history: History, blocks: Seqs) -> Iterator[Keys]:
    first = _first_served(history.version)
    for some in np.split(blocks, np.flatnonzero(np.diff(blocks // _BLOCKS_AT_ONCE)) + 1):
        rows = max(int(some[0]) * BLOCK_ROWS, first), (int(some[-1]) + 1) * BLOCK_ROWS
        keys = read_keys(history.connection, history.version.id, *rows)
        yield keys[keys != HOLE]


def _first_served(version: Version) -> int:
    """The rows that a version logged as a shadow, before its promotion, are no other's rivals."""
    first, stop = version.shadow_spans[0] if version.shadow_spans else (0, 0)
    return int(stop or 0) if first == 0 else 0


def _comparable(histories: Sequence[History], schema: Schema, span: Span) -> list[History]:
    served = [h for h in histories if h.version.joined and not _always_shadow(h.version)]
    unlike = [history for history in served if _predicted(history.schema) != _predicted(schema)]
    for history in unlike:
        if next(history.within([span]), None) or read_archive(history, span, {}).gone_rows:
            raise InvalidInputError(
                f"Version {history.version.name} and the default differ in task, classes or "
                "score_kind, so their figures do not add up. Ask for each one's report, or "
                "another range."
            )
    return [history for history in served if history not in unlike]


def _always_shadow(version: Version) -> bool:
    return version.shadow_spans == [[0, None]] and "default" not in past_roles(version)


def _may_hold_shadow_rows(version: Version) -> bool:
    spans = version.shadow_spans
    return "shadow" in past_roles(version) or any(first != stop for first, stop in spans)


def _predicted(schema: Schema) -> object:
    return schema.task, schema.classes, schema.options.score_kind
