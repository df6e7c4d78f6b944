"""What the engine reads: one version's predictions in order of arrival.

A row that was erased or has expired keeps its position. A blank stands in for it, which has no id
and no weight and awaits no label. A row of a backfill becomes a blank too, which steps leave out.
"""

from dataclasses import replace
from typing import Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from firetower.tables.rows import Rows


class PredictionLog(Protocol):
    """Must not change during a call to `Engine.advance`. Only `rows` may be costly."""

    def __len__(self) -> int: ...

    def rows(self, start: int, stop: int) -> Rows:
        """Completed rows, with the labels known so far. Positions count from 0."""

    def next_kept(self, position: int) -> int:
        """All rows from `position` up to the one returned are blank."""

    @property
    def labels(self) -> int:
        """A count that grows whenever a label of one of these rows arrives or is corrected."""

    @property
    def labelled_until(self) -> int:
        """One past the last position that has a label."""

    @property
    def label_clock(self) -> int | None:
        """The greatest `labelled_at` among the model's labels that `rows` reflects."""

    @property
    def registered_at(self) -> int:
        """Rows from before it are history, which a first load may bring in any order."""


def with_blanks(kept: Rows, places: NDArray[np.int64], length: int, spare: Rows) -> Rows:
    """`length` rows, with `kept` at its `places`. `spare` gives their form if none is kept.

    A blank has the time and batch of the row before it, so it neither ends nor starts a batch.
    """
    if len(kept) == length:
        return kept
    if not len(kept):
        kept = spare.slice(0, 1).with_facts(
            pl.lit(False).alias("timed"), pl.lit(None, pl.String).alias("batch")
        )
    blank = np.ones(length, np.bool_)
    blank[places] = False
    return _blanked(kept.take(((~blank).cumsum() - 1).clip(0)), blank)


def without_coarse(rows: Rows) -> Rows:
    """Blanks in place of the rows whose raw features have expired."""
    if "coarse" not in rows.facts:
        return rows
    return _blanked(rows, rows.facts["coarse"].fill_null(False).to_numpy())


def as_backfill(rows: Rows, backfill: NDArray[np.bool_]) -> Rows:
    if not backfill.any():
        return rows
    return _blanked(rows, backfill).with_facts(pl.Series("backfill", backfill))


def without_backfill(rows: Rows, start: int) -> tuple[Rows, NDArray[np.int64]]:
    """The other rows of a read from `start`, and their positions."""
    if "backfill" not in rows.facts:
        return rows, np.arange(start, start + len(rows))
    places = np.flatnonzero(~rows.facts["backfill"].to_numpy())
    return replace(rows, facts=rows.facts.drop("backfill")).take(places), start + places


def all_blank(rows: Rows) -> bool:
    return rows.facts["id"].null_count() == len(rows)


def _blanked(rows: Rows, blank: NDArray[np.bool_]) -> Rows:
    if not blank.any():
        return rows
    kept = pl.Series(~blank)
    return rows.with_facts(
        *(pl.when(kept).then(name).alias(name) for name in ("id", "label", "labelled_at")),
        *(pl.col(name) & kept for name in ("logged", "observable")),
        pl.col("weight") * kept,
    )
