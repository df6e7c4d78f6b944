"""Rows that are not stored, since they were erased or are already past retention."""

import numpy as np
from numpy.typing import NDArray

from firetower.store.history import History, times_of
from firetower.store.horizons import horizons
from firetower.store.log.runs import Keys
from firetower.store.log.state import Log
from firetower.tables.instants import from_micros
from firetower.tables.rows import Rows


def admitted(
    history: History, log: Log, rows: Rows, keys: Keys, now: int
) -> tuple[NDArray[np.bool_], list[str]]:
    """Which predictions a locked log may take, and warnings if not all.

    An expired row's id is forgotten, so a file that is sent again would count it twice.
    """
    version = history.version
    erased = history.catalog.tombstones.among(history.connection, version.model_id, log, keys)
    horizon = horizons(version, history.schema, now).rows
    horizon = horizon if log.expired_until is None else max(horizon, log.expired_until)
    expired, warnings = ~erased & (times_of(rows) < horizon), erased_warnings(erased)
    if expired.any():
        warnings.append(
            f"{expired.sum():,} row(s) from before {from_micros(horizon):%Y-%m-%d} are past the "
            "model's retention. They were not stored, and count as duplicates."
        )
    return ~(erased | expired), warnings


def erased_warnings(erased: NDArray[np.bool_]) -> list[str]:
    warning = (
        "{:,} row(s) have ids that were erased. They were not stored, and count as duplicates."
    )
    return [warning.format(erased.sum())] if erased.any() else []
