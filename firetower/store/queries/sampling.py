"""A bounded, uniform sample of a logged period."""

from collections.abc import Iterable

import numpy as np

from firetower.store.log.index import id_keys
from firetower.store.queries.history import History, Span
from firetower.tables.rows import Rows


def sample_rows(history: History, span: Span, most: int) -> Rows | None:
    """At most `most` rows in the order logged, with the labels that they have now."""
    rows = _sample_of((chunk.raw() for chunk in history.within([span])), most)
    return rows and history.labelled(rows)


def _sample_of(chunks: Iterable[Rows], most: int) -> Rows | None:
    parts: list[Rows] = []
    for chunk in filter(None, chunks):
        parts.append(chunk)
        if sum(map(len, parts)) > 2 * most:
            parts = [_thinned(Rows.concat(parts), most)]
    return _thinned(Rows.concat(parts), most) if parts else None


def _thinned(rows: Rows, most: int) -> Rows:
    """By the hash of the id, so that sampling in stages gives the same rows as sampling once."""
    if len(rows) <= most:
        return rows
    return rows.take(np.sort(np.argpartition(id_keys(rows.facts["id"]), most)[:most]))
