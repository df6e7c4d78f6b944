"""Which steps the label detectors may judge, and which of their labels count.

With `label_delay`, age is measured by a watermark, the greatest `labelled_at`. By the wall clock,
old predictions would be due before their labels were uploaded, and a broken label feed would pass
for a run of default labels. Without it, `arrival` says when a step has waited enough, and
`selection` whether the labels that it still lacks may be left out.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import BaseModel

from firetower.alerting.labels.arrival import NEVER, LabelArrival, label_times
from firetower.alerting.labels.selection import LabelSelection
from firetower.alerting.log.prediction_log import PredictionLog
from firetower.alerting.log.steps import Steps
from firetower.checks.baseline import Baseline
from firetower.checks.disclosure import rare_classes
from firetower.checks.edits.past_labels import DOUBTED, OWN_DEFAULT
from firetower.contract.settings.schema import Schema
from firetower.stats import empirical
from firetower.tables.limits import SLIGHTLY_AHEAD
from firetower.tables.rows import Rows
from firetower.tables.values.microseconds import MICROSECOND


def plausible(label_time: int, newest_prediction: int, now: int) -> int:
    """One mistyped year must not make every later step due at once."""
    return min(label_time, max(now, newest_prediction))


class LabelWatermark(BaseModel):
    """Trails a label time that is about now, because the rest of that delivery may be under way."""

    time: int | None = None
    next_time: int | None = None
    next_due: int | None = None

    def follow(self, latest: int | None, newest_prediction: int, now: int) -> None:
        if latest is None:
            return
        if self.next_due is not None and now >= self.next_due:
            self.time, self.next_due = self.next_time, None
        capped = plausible(latest, newest_prediction, now)
        if abs(latest - now) >= empirical.UPLOAD_TIMEOUT and capped == latest:
            self.time, self.next_due = latest, None
        elif self.next_due is None and capped != self.time:
            self.next_time, self.next_due = capped, now + empirical.UPLOAD_TIMEOUT


@dataclass(frozen=True)
class LabelledSteps:
    steps: Steps
    """With the labels that count."""
    unknown: NDArray[np.bool_]
    missing: int
    """Labels that the first step which cannot be judged still lacks."""
    mature: int
    """The leading steps that can be judged for good."""


def _delay(schema: Schema) -> int | None:
    delay = schema.options.label_delay
    return None if delay is None else delay // MICROSECOND


def _with_labels(rows: Rows, where: NDArray[np.bool_], label: pl.Series | float | None) -> Rows:
    if not where.any():
        return rows
    positions = np.flatnonzero(where)
    label = label.gather(positions) if isinstance(label, pl.Series) else label
    return rows.with_facts(
        rows.facts["label"].clone().scatter(positions, label),
        rows.facts["labelled_at"].clone().scatter(positions, None),
    )


def timely(rows: Rows, schema: Schema, starts: NDArray[np.int64] | None = None) -> Rows:
    """Drop the labels that came after `label_delay`, which a prompt worker would not have seen.

    A step (all the rows, without `starts`) with no label on time is a backfill, and keeps them.
    """
    delay = _delay(schema)
    if delay is None or not len(rows):
        return rows
    starts = np.zeros(1, dtype=np.int64) if starts is None else starts
    known_at = label_times(rows)
    on_time = known_at <= rows.facts["time"].to_numpy() + delay
    prompt = np.repeat(np.logical_or.reduceat(on_time, starts), np.diff(starts, append=len(rows)))
    default = rows.facts.get_column(OWN_DEFAULT, default=schema.default_label)
    return _with_labels(rows, prompt & ~on_time & (known_at != NEVER), default)


def _absent(rows: Rows) -> NDArray[np.bool_]:
    return np.asarray((rows.facts["observable"] & rows.facts["labelled_at"].is_null()).to_numpy())


def _labelled(
    steps: Steps, absent: NDArray[np.bool_], mature: int, cautious: NDArray[np.bool_]
) -> LabelledSteps:
    """The absent labels of the `cautious` steps are unknown."""
    doubted = np.repeat(cautious, np.diff(steps.ends, prepend=0))
    if DOUBTED in steps.rows.facts:
        doubted |= steps.rows.facts[DOUBTED].fill_null(False).to_numpy()
    unknown = absent & doubted
    first = slice(steps.starts[mature], steps.ends[mature]) if mature < len(cautious) else slice(0)
    rows = _with_labels(steps.rows, unknown, None)
    return LabelledSteps(replace(steps, rows=rows), unknown, int(absent[first].sum()), mature)


def by_label_delay(steps: Steps, schema: Schema, watermark: int | None) -> LabelledSteps:
    """`label_delay` says that a label which has not come never will, whatever the outcome."""
    steps = replace(steps, rows=timely(steps.rows, schema, steps.starts))
    absent = _absent(steps.rows)
    times = np.maximum.reduceat(steps.rows.facts["time"].to_numpy(), steps.starts)
    # One row far ahead must not hold its step, and all later ones, until that time comes.
    times[:-1] = np.minimum(times[:-1], times[1:] + SLIGHTLY_AHEAD)
    young = times + (_delay(schema) or 0) > (-NEVER if watermark is None else watermark)
    waiting = young & np.logical_or.reduceat(absent, steps.starts)
    return _labelled(steps, absent, int(np.r_[waiting, True].argmax()), young)


def as_learnt(
    steps: Steps,
    arrival: LabelArrival,
    selection: LabelSelection,
    baseline: Baseline,
    log: PredictionLog,
    now: int,
) -> LabelledSteps:
    """Takes `selection` past the mature steps."""
    absent, mature = _absent(steps.rows), len(steps.ends)
    if absent.any():
        mature = arrival.mature_steps(steps, absent, selection, baseline, log, now)
    cautious = np.ones(len(steps.ends), dtype=np.bool_)
    if mature:
        cautious[:mature], _ = selection.follow(steps.head(mature), absent, baseline)
    return _labelled(steps, absent, mature, cautious)


def as_matured(steps: Steps, schema: Schema, *, biased: bool) -> LabelledSteps:
    """Steps that were judged before. `biased` is what `LabelSelection` last said."""
    steps = replace(steps, rows=timely(steps.rows, schema, steps.starts))
    cautious = np.full(len(steps.ends), biased and schema.options.label_delay is None)
    return _labelled(steps, _absent(steps.rows), len(cautious), cautious)


def previewed(steps: Steps, schema: Schema) -> LabelledSteps:
    """Steps none of which is mature."""
    steps = replace(steps, rows=timely(steps.rows, schema, steps.starts))
    return _labelled(steps, _absent(steps.rows), 0, np.ones(len(steps.ends), np.bool_))


def scarce_labels(arrival: LabelArrival, selection: LabelSelection, baseline: Baseline) -> str:
    """Which labels selection has taken, in words that may leave the service."""
    scarce, names = (arrival if arrival.held else selection).scarce, baseline.schema.class_names
    if not baseline.schema.classes:
        return f"labels with {'high' if scarce else 'low'} values"
    if scarce >= len(names) or names[scarce] in rare_classes(baseline):
        return "labels of a rare class"
    return f"labels of class {names[scarce]}"
