"""A logged period as a new reference."""

import numpy as np

from firetower.contract.errors import InvalidInputError
from firetower.store.buckets import span_of
from firetower.store.history import History
from firetower.store.log.index import id_keys
from firetower.tables.rows import Rows

FEWEST_ROWS = 100
MOST_ROWS = 1_000_000
_MOST_VALUES = 50_000_000


def reference_from_history(history: History, start: int | None, end: int | None) -> Rows:
    """The period's rows with the labels that they have now, or a uniform sample of them."""
    most = min(MOST_ROWS, max(_MOST_VALUES // max(len(history.schema.features), 1), 10_000))
    parts: list[Rows] = []
    for chunk in history.within([span_of(start, end)]):
        parts.append(history.labelled(chunk))
        if sum(map(len, parts)) > 2 * most:
            parts = [_sample(Rows.concat(parts), most)]
    if (found := sum(map(len, parts))) < FEWEST_ROWS:
        raise InvalidInputError(
            f"That period has {found} predictions, and a baseline needs {FEWEST_ROWS}. "
            "Choose a longer one."
        )
    rows = _sample(Rows.concat(parts), most)
    return Rows(rows.facts.drop("seq"), rows.features)


def _sample(rows: Rows, most: int) -> Rows:
    """By the hash of the id, so that sampling in stages gives the same rows as sampling once."""
    if len(rows) <= most:
        return rows
    return rows.take(np.sort(np.argpartition(id_keys(rows.facts["id"]), most)[:most]))
