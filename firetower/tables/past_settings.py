"""Completing rows by the settings that held when they were logged.

A version's edits cut its log into periods, numbered from 0. The last has today's settings.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from firetower.contract.settings.options import Options
from firetower.contract.settings.schema import RowSettings, Schema
from firetower.tables.decisions import complete, decided_from, predictions_of
from firetower.tables.rows import Rows
from firetower.tables.values.microseconds import MICROSECOND

Periods = NDArray[np.int64]

_COMPLETED = ("label", "labelled_at", "prediction", "observable")


def in_period(schema: Schema, period: int) -> Schema:
    """As if that period's settings were today's, and had always held."""
    if period == len(schema.past):
        return schema.model_copy(update={"past": ()}) if schema.past else schema
    own = schema.past[period].settings
    given = dict(own.options)
    given["label_delay"] = schema.options.label_delay or given["label_delay"]
    parsed = Options.parse(given)
    changed = {name: getattr(parsed, name) for name in given}
    changed["metrics"] = schema.options.metrics | own.metrics
    resolved = {name: value for name, value in own if name in Schema.model_fields}
    options = schema.options.model_copy(update=changed)
    return schema.model_copy(update=resolved | {"options": options, "past": ()})


def periods_of(rows: Rows, schema: Schema) -> Periods:
    """That in which a row was logged, or an earlier one if it is dated in that.

    Rows without a place in the log, as those of a registered reference, precede every edit.
    """
    if not schema.past or "seq" not in rows.facts:
        return np.zeros(len(rows), np.int64)
    seqs, times, timed = (rows.facts[name].to_numpy() for name in ("seq", "time", "timed"))
    logged = np.searchsorted([past.rows for past in schema.past], seqs, "right")
    dated = np.searchsorted([past.until for past in schema.past], times, "right")
    return np.where(timed, np.minimum(logged, dated), logged)


def period_keys(schema: Schema) -> NDArray[np.int64]:
    """The time of the edit that began each period, or 0. Unlike its number, it never changes."""
    return np.array([0, *(past.edited_at for past in schema.past)])


def keyed_periods(schema: Schema, keys: NDArray[np.int64]) -> Periods:
    """Where a correction has merged periods, the keys of all of them give the merged one."""
    return period_keys(schema).searchsorted(keys, "right") - 1


def label_delays(schema: Schema) -> Iterator[tuple[int, int | None, int]]:
    """For each period with a `default_label`: its first and last time, and `label_delay`."""
    start, delay = np.iinfo(np.int64).min, schema.options.label_delay
    for period, past in enumerate(schema.past):
        if past.settings.default_label is not None and (
            own := delay or in_period(schema, period).options.label_delay
        ):
            yield start, past.until, own // MICROSECOND
        start = past.until + 1
    if schema.default_label is not None and delay is not None:
        yield start, None, delay // MICROSECOND


def as_logged(rows: Rows, schema: Schema) -> Rows:
    """Completed by each row's own settings."""
    if not schema.past:
        return complete(rows, schema)
    periods = periods_of(rows, schema)
    rows = _by_period(rows, schema, periods, complete)
    return rows.with_facts(pl.Series("period", period_keys(schema)[periods]))


def as_in(rows: Rows, schema: Schema, periods: Periods, unseen: Sequence[Schema] = ()) -> Rows:
    """Completed as they would be, had each been logged in the period that is given for it.

    An outcome that the threshold of one of `unseen` hides is hidden.
    """
    if not schema.past:
        return complete(rows, schema)

    def moved(part: Rows, target: Schema) -> Rows:
        return _by_period(
            part, schema, periods_of(part, schema), lambda r, own: _moved(r, own, target, unseen)
        )

    rows = _by_period(rows, schema, periods, moved)
    return rows.with_facts(pl.Series("period", period_keys(schema)[periods]))


def as_today(rows: Rows, schema: Schema, unseen: Sequence[Schema] = ()) -> Rows:
    return as_in(rows, schema, np.full(len(rows), len(schema.past)), unseen)


def thresholds_without_outcomes(reference: Rows, schema: Schema) -> list[Schema]:
    """The reference's own settings, where it lacks the outcomes that today's threshold reveals.

    An application that was declined must not become an approved one that was repaid.
    """
    if not schema.past or schema.prediction not in schema.label_if:
        return []
    own = [in_period(schema, period) for period in np.unique(periods_of(reference, schema))]
    today, both = (as_today(reference, schema, u).facts["observable"] for u in ((), own))
    revealed = reference.facts.get_column("label", default=today.clear(len(today)))
    revealed = revealed.filter(today & ~both)
    return own if 2 * revealed.null_count() > len(revealed) else []


def hidden(rows: Rows, where: NDArray[np.bool_]) -> Rows:
    """Completed rows, some of which have no outcome to see."""
    if not where.any():
        return rows
    seen = pl.Series(~where)
    return rows.with_facts(
        *(pl.when(seen).then(name).alias(name) for name in ("label", "labelled_at")),
        pl.col("observable") & seen,
    )


def row_settings(schema: Schema) -> RowSettings:
    given = schema.options.model_dump(mode="json", include={*RowSettings.OPTIONS, "label_delay"})
    resolved = {name: value for name, value in schema if name in RowSettings.model_fields}
    return RowSettings.model_validate(resolved | {"options": given})


def _by_period(
    rows: Rows, schema: Schema, periods: Periods, completed: Callable[[Rows, Schema], Rows]
) -> Rows:
    present = np.flatnonzero(np.bincount(periods)).tolist()
    if len(present) <= 1:
        return completed(rows, in_period(schema, present[0] if present else len(schema.past)))
    places = [np.flatnonzero(periods == period) for period in present]
    parts = [
        completed(Rows(rows.facts, rows.features).at(own), in_period(schema, period))
        for period, own in zip(present, places, strict=True)
    ]
    facts = pl.concat(part.facts.select(_COMPLETED) for part in parts)
    return rows.with_facts(*facts[np.argsort(np.concatenate(places), kind="stable")])


def _moved(rows: Rows, own: Schema, target: Schema, unseen: Sequence[Schema]) -> Rows:
    def completed(schema: Schema) -> Rows:
        return complete(_undecided(rows, own, schema), schema).with_facts(rows.facts["decision"])

    moved = completed(target)
    for other in unseen:
        cut = {"threshold": other.threshold, "threshold_inclusive": other.threshold_inclusive}
        seen = completed(target.model_copy(update=cut)).facts["observable"]
        moved = hidden(moved, ~seen.to_numpy())
    return moved


def _undecided(rows: Rows, own: Schema, target: Schema) -> Rows:
    """Without the logged decisions that followed their threshold, where the target's differs."""
    decision = rows.facts["decision"]
    if None in (own.threshold, target.threshold) or decision.null_count() == len(rows):
        return rows
    then, now = (decided_from(rows.facts["output"], schema) for schema in (own, target))
    followed = np.flatnonzero((predictions_of(rows.facts, own) == then) & (then != now))
    return rows.with_facts(decision.clone().scatter(followed, None))
