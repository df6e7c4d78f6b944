"""Telling new rows from rows that were sent before."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from firetower.contract.errors import ConflictError
from firetower.contract.schema import Schema
from firetower.store.log.runs import Keys
from firetower.tables.labels import ARRIVAL, FIRST_UPLOAD, PREDICTION, USER, in_order, tie_warnings
from firetower.tables.rows import Rows, context_column

_IDS_SHOWN = 3


def new_predictions(
    rows: Rows, keys: Keys, stored: Rows | None, schema: Schema
) -> NDArray[np.bool_]:
    """Which of `rows` have an id that is neither in `stored` nor earlier among them.

    A repeated id must come with the same content.
    """
    if not stored and np.diff(np.sort(keys)).all():
        return np.ones(len(rows), np.bool_)
    every = rows
    if stored:
        every = Rows.concat([Rows(stored.facts.drop("seq"), stored.features), rows])
    positions = np.arange(len(every))
    placed = every.facts.select("id", position=positions)
    firsts = placed.select(pl.col("position").first().over("id")).to_series().to_numpy()
    repeated = firsts != positions
    if repeated.any():
        _require_same(every.take(firsts[repeated]), every.take(positions[repeated]), schema)
    fresh: NDArray[np.bool_] = ~repeated[len(every) - len(rows) :]
    return fresh


def _require_same(first: Rows, again: Rows, schema: Schema) -> None:
    names = {
        "time": schema.timestamp,
        "output": ", ".join(schema.score) or schema.prediction,
        "decision": schema.prediction,
        "weight": schema.weight,
        "batch": schema.batch,
        "unparsed": "text in a numeric feature",
    } | {context_column(column.name): column.name for column in schema.context}
    # What retention has dropped cannot be compared.
    raw, every = pl.Series(first.is_raw()), pl.Series([True])
    columns = zip(first.features.get_columns(), again.features, strict=True)
    pairs = [(a.name, a, b, raw) for a, b in columns]
    pairs += [
        (name or fact, _sent(first, fact), _sent(again, fact), raw if fact == "unparsed" else every)
        for fact, name in names.items()
    ]
    for name, before, now, compared in pairs:
        differs = before.alias("").ne_missing(now.alias("")) & compared
        if differs.any():
            ids = again.facts["id"].filter(differs).unique(maintain_order=True)
            shown = ", ".join(repr(text[:80]) for text in ids.head(_IDS_SHOWN))
            more = f" and {len(ids) - _IDS_SHOWN} more" if len(ids) > _IDS_SHOWN else ""
            raise ConflictError(
                f"Id {shown}{more} came before with other content, in {name!r}. Ids must name "
                "predictions, not customers: give each prediction its own, or name several id "
                "columns when registering. Nothing of this request was stored."
            )


def _sent(rows: Rows, fact: str) -> pl.Series:
    """A fact, or null where Firetower filled it in."""
    flag = {"time": "timed", "output": "logged"}.get(fact)
    return rows.facts.select(pl.when(flag).then(fact)).to_series() if flag else rows.facts[fact]


def new_labels(
    labels: pl.DataFrame, stored: pl.DataFrame | None
) -> tuple[pl.DataFrame, int, list[str]]:
    """The labels to store, with the fact `first`; how many of them are news; and warnings.

    One that says what an earlier one said, but at another time, is stored without being news: its
    time can still decide against a correction that has yet to arrive.
    """
    fresh = in_order(labels)
    first = pl.col("id").is_first_distinct()
    if stored is None:
        return fresh.with_columns(first=first), fresh.height, tie_warnings(fresh)
    source, time = pl.col("source"), pl.col("labelled_at")
    stored = stored.select(fresh.columns).sort("labelled_at", "label")
    # An upload repeats itself if it says what it last said, so a file can grow or be corrected.
    said = stored.filter((source < FIRST_UPLOAD) | pl.struct("id", "source").is_last_distinct())
    # A time that was not sent is no part of the content, or a retry would undo a correction.
    content = ["id", "label", "source", "sent_at"]
    sent_at = pl.when(source == USER).then(time).alias("sent_at")
    seen = said.with_columns(sent_at).select(content).unique().with_columns(seen=True)
    standing = stored.group_by("id").agg(standing=pl.last("label"), since=time.last(), n=pl.len())
    # Of two that would share a time which is not the user's, the one that came later wins.
    nudge = pl.when(source.is_in([ARRIVAL, PREDICTION])).then("n").fill_null(0)
    judged = (
        fresh.with_columns(sent_at)
        .join(seen, content, "left", nulls_equal=True, maintain_order="left")
        .join(standing, "id", "left", maintain_order="left")
        .with_columns(time + nudge, differs=pl.col("label").ne_missing(pl.col("standing")))
    )
    kept = judged.filter(pl.col("seen").is_null())
    untimed = judged.filter("differs", source != USER)
    warnings = tie_warnings(pl.concat([stored, kept.select(fresh.columns)]))
    if retried := untimed["seen"].count():
        warnings.append(
            f"{retried:,} label(s) repeat one that has since been corrected, and were taken for "
            "retries. To restore an earlier label, send it with a labelled_at."
        )
    if overruled := untimed.filter(pl.col("seen").is_null(), time < pl.col("since")).height:
        warnings.append(
            f"{overruled:,} label(s) changed nothing, since their ids have one with a later time. "
            "To correct those, send a labelled_at that is later still."
        )
    return (
        kept.select(*fresh.columns, first=first & pl.col("standing").is_null()),
        int(kept["differs"].sum()),
        warnings,
    )
