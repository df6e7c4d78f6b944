"""What an edit does to the settings of the rows that were logged before it."""

from collections.abc import Collection, Iterable
from itertools import pairwise
from typing import Any

from firetower.contract.errors import ConflictError
from firetower.contract.settings.edits import Change, SettingsEdit
from firetower.contract.settings.schema import PastSettings, RowSettings, Schema
from firetower.tables.expressions.expression import metric_meanings
from firetower.tables.past_settings import in_period, row_settings
from firetower.tables.values.microseconds import from_micros

MOST_EDITS = 1_000
_UNSET_IS_UNKNOWN = ("costs", "favourable")
"""Rows that had none have no figure to rewrite, so they take the first that is set."""


def from_now_on(old: Schema, new: Schema, *, rows: int, until: int, now: int) -> Schema:
    """`new`, in which the `rows` logged so far, dated up to `until`, keep the settings of `old`."""
    past = list(old.past)
    if rows > (past[-1].rows if past else 0):
        if past:  # an erasure may have taken the newest row, and clocks may differ
            until, now = max(until, past[-1].until), max(now, past[-1].edited_at + 1)
        past.append(PastSettings(edited_at=now, rows=rows, until=until, settings=row_settings(old)))
    for name in _UNSET_IS_UNKNOWN:
        if getattr(new.options, name) is not None and getattr(old.options, name) is None:
            past = [
                _corrected(own, new, [name]) if own.settings.options.get(name) is None else own
                for own in past
            ]
    merged = _merged(_with_own_metrics(past, old, new), new)
    if len(merged) > MOST_EDITS:
        raise ConflictError(
            f"This version keeps the settings of {MOST_EDITS:,} edits, which is the most. Register "
            "a new version, or correct history so that earlier edits merge."
        )
    # Summaries count rows by period, so they are stale once periods that have rows are merged.
    stale = any(own.rows < rows for own in past if own.rows not in {kept.rows for kept in merged})
    return new.model_copy(update={"past": merged, "corrections": old.corrections + stale})


def for_all_history(old: Schema, new: Schema, names: Collection[str]) -> Schema:
    """`new`, whose options of these names have always held."""
    names = [name for name in (*RowSettings.OPTIONS, "metrics") if name in names]
    if not old.past or not names:
        return new
    past = _merged([_corrected(own, new, names) for own in old.past], new)
    if past == old.past and _effect(row_settings(old)) == _effect(row_settings(new)):
        return new
    return new.model_copy(update={"past": past, "corrections": old.corrections + 1})


def refuse_invented_outcomes(old: Schema, new: Schema, names: Collection[str]) -> None:
    """A payment that was declined must not become an approved one that nobody complained of."""
    if "threshold" not in names or new.decisions or new.options.prediction:
        return
    for period in range(len(old.past) + 1):
        then = in_period(old, period)
        label_if, default = (
            getattr(new if name in names else then, name) for name in ("label_if", "default_label")
        )
        hidden = new.prediction in then.label_if and new.prediction in label_if
        if hidden and default is not None and new.threshold != then.threshold:
            raise ConflictError(
                "label_if goes by decisions that follow from the threshold, so correcting it would "
                "give default_label to past rows that had no outcome. Change it from now on, or "
                "register a new version with it."
            )


def edits_of(schema: Schema, periods: Iterable[int] | None = None) -> list[SettingsEdit]:
    """The edits that ended these periods, or all, oldest first."""
    every = [*(own.settings for own in schema.past), row_settings(schema)]
    edits = []
    for period in range(len(schema.past)) if periods is None else periods:
        own, before, after = schema.past[period], _shown(every[period]), _shown(every[period + 1])
        changes = {
            name: Change(before=before[name], after=after[name])
            for name in RowSettings.OPTIONS
            if before[name] != after[name]
        }
        metrics = [schema.options.metrics | each.metrics for each in every[period : period + 2]]
        for name in schema.options.metrics:
            was, became = (each[name].model_dump(exclude_none=True) for each in metrics)
            if was != became:
                changes[f"metrics.{name}"] = Change(before=was, after=became)
        at, until = from_micros(own.edited_at), from_micros(own.until)
        edits.append(SettingsEdit(at=at, rows_before=own.rows, rows_until=until, changes=changes))
    return edits


def _shown(settings: RowSettings) -> dict[str, Any]:
    return dict.fromkeys(RowSettings.OPTIONS) | settings.options | {"threshold": settings.threshold}


def _with_own_metrics(past: list[PastSettings], old: Schema, new: Schema) -> list[PastSettings]:
    """Each period keeps its definitions, where they mean something else than those of `new`."""
    if old.options.metrics == new.options.metrics:
        return past
    today = metric_meanings(new)

    def kept(own: PastSettings) -> PastSettings:
        had = old.options.metrics | own.settings.metrics
        meant = metric_meanings(new, {name: had[name] for name in had if name in today})
        metrics = {name: had[name] for name in meant if meant[name] != today[name]}
        settings = own.settings.model_copy(update={"metrics": metrics})
        return own.model_copy(update={"settings": settings})

    return list(map(kept, past))


def _corrected(past: PastSettings, new: Schema, names: Collection[str]) -> PastSettings:
    today = row_settings(new)
    fields = {*names, *(["threshold_inclusive"] if "threshold" in names else [])}
    options = {*names, *(["label_delay"] if "default_label" in names else [])} - {"metrics"}
    update = {name: value for name, value in today if name in fields}
    update["options"] = past.settings.options | {name: today.options[name] for name in options}
    return past.model_copy(update={"settings": past.settings.model_copy(update=update)})


def _effect(settings: RowSettings) -> object:
    """Equal for settings that treat every row alike, however they were spelt."""
    return dict(settings) | {"options": settings.options["costs"]}


def _merged(past: list[PastSettings], new: Schema) -> tuple[PastSettings, ...]:
    """A period that has the settings of the next becomes a part of it."""
    effects = pairwise(map(_effect, [*(own.settings for own in past), row_settings(new)]))
    return tuple(own for own, (first, then) in zip(past, effects, strict=True) if first != then)
