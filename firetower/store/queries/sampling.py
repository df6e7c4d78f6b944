"""A bounded, uniform sample of a logged period."""

import numpy as np

from firetower.store.log.index import id_keys
from firetower.store.queries.history import History, Span
from firetower.tables.rows import Rows


def sample_rows(history: History, span: Span, most: int) -> Rows | None:
    """At most `most` rows in the order logged, with the labels that they have now."""
    parts: list[Rows] = []
    for chunk in history.within([span]):
        if chunk := chunk.raw():
            parts.append(chunk)
        if sum(map(len, parts)) > 2 * most:
            parts = [_thinned(Rows.concat(parts), most)]
    if not parts:
        return None
    return history.labelled(_thinned(Rows.concat(parts), most))


def _thinned(rows: Rows, most: int) -> Rows:
    """By the hash of the id, so that sampling in stages gives the same rows as sampling once."""
    if len(rows) <= most:
        return rows
    return rows.take(np.sort(np.argpartition(id_keys(rows.facts["id"]), most)[:most]))
