"""The labelled rows that remedies are fitted on and judged by, in order of time."""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from firetower.checks.baseline import Baseline
from firetower.checks.columns import has_probabilities
from firetower.checks.evaluation import mature
from firetower.contract.settings.schema import Schema
from firetower.remedies.sample import stands_for
from firetower.stats import empirical
from firetower.stats.kernels import LARGEST
from firetower.stats.summaries import Floats, Integers
from firetower.tables.rows import Rows
from firetower.tables.values.microseconds import MICROSECOND
from firetower.xray.sample import Indices, Part

_FEWEST_TIMES = 10
"""With fewer distinct times, as after an upload without timestamps, only the rows' order counts."""


class Predictions(NamedTuple):
    outputs: Floats
    """(rows, outputs): values, or probabilities. Where the model has none, its decisions."""
    decisions: Floats
    """The index of a class, or the value."""


@dataclass(frozen=True)
class Labelled:
    """Arrays of outputs have a column for each class of a multiclass model, and otherwise one."""

    source: Rows
    positions: Indices
    """In `source`."""
    labels: Floats
    targets: Floats
    outputs: Floats
    decisions: Floats
    scores: Floats
    """The outputs as the model gave them, which may be ranks. NaN where it gave none."""
    weights: Floats
    times: Integers
    known_at: Integers
    """When each label could first have been learnt from."""

    @classmethod
    def of(cls, schema: Schema, rows: Rows) -> Self:
        """Those of the completed rows that have a label, a weight and the model's answer."""
        facts = rows.facts
        labels, decisions, weights, times = (
            facts[name].to_numpy() for name in ("label", "prediction", "weight", "time")
        )
        scores = facts["output"].to_numpy().astype(np.float64).reshape(len(rows), _width(schema))
        outputs, decisions = answers(schema, scores, decisions, scored=is_scored(schema, rows))
        usable = (np.abs(labels + outputs.sum(axis=1)) < LARGEST) & (weights > 0)
        arrays = labels, columns(schema, labels), outputs, decisions, scores, weights, times, times
        whole = cls(rows, np.arange(len(rows)), *arrays)
        own = whole.take(np.flatnonzero(usable)[np.argsort(times[usable], kind="stable")])
        return replace(own, known_at=_known_at(schema, own))

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def rows(self) -> Rows:
        return self.source.take(self.positions)

    @property
    def predictions(self) -> Predictions:
        return Predictions(self.outputs, self.decisions)

    @property
    def dated(self) -> bool:
        return int(np.count_nonzero(np.diff(self.times))) >= _FEWEST_TIMES

    def take(self, places: Indices | slice) -> Self:
        arrays = (getattr(self, field.name)[places] for field in fields(self)[1:])
        return type(self)(self.source, *arrays)

    def thinned(self, schema: Schema, *stretches: tuple[int, int, int]) -> tuple[Self, Indices]:
        """About `most` rows of each `(start, stop, most)`, weighted to stand for all of them, and
        their places."""
        strata = (self.labels if schema.classes else np.zeros(len(self))).astype(np.intp)
        parts = [
            Part(np.arange(start, stop), self.weights[start:stop]).thinned(most, strata)
            for start, stop, most in stretches
        ]
        places, weights = np.concatenate([p.rows for p in parts]), [p.weights for p in parts]
        return replace(self.take(places), weights=np.concatenate(weights)), places


def _width(schema: Schema) -> int:
    return len(schema.classes) if schema.task == "multiclass" else 1


def columns(schema: Schema, values: Floats) -> Floats:
    """Labels or decisions in the form of outputs."""
    if schema.task != "multiclass":
        return values[:, None]
    return np.where(np.isnan(values)[:, None], np.nan, values[:, None] == np.arange(_width(schema)))


def is_scored(schema: Schema, rows: Rows) -> bool:
    """Whether the outputs are on the scale of the outcomes."""
    on_scale = has_probabilities(schema) or not schema.classes
    return on_scale and 2 * rows.facts["output"].null_count() < len(rows)


def answers(schema: Schema, scores: Floats, decisions: Floats, *, scored: bool) -> Predictions:
    return Predictions(scores if scored else columns(schema, decisions), decisions)


def settled(baseline: Baseline, rows: Rows, now: int) -> Rows:
    """Completed, and without the rows whose labels are still coming in.

    Within `label_delay`, the outcomes that were reported first are a biased sample.
    """
    schema = baseline.schema
    logged = baseline.scored(mature(rows, schema, now))
    rows = baseline.completed(logged)
    if schema.past:
        # To keep the model is to keep today's threshold, whichever a row was decided by.
        rows = rows.with_facts(
            *baseline.as_reference(logged).facts.select("prediction", "decision")
        )
    if (delay := schema.options.label_delay) is None:
        return rows
    young = rows.facts["time"].to_numpy() >= now - delay // MICROSECOND
    labelled, seen = rows.facts["label"].is_not_null(), rows.facts["observable"].to_numpy()
    counts = stands_for(rows)
    recent, usual = (
        np.average(labelled.to_numpy()[own], weights=counts[own]) if own.any() else 1.0
        for own in (seen & young, seen & ~young)
    )
    return rows.filter(~young) if recent < empirical.COMPLETE_LABELS * usual else rows


def _known_at(schema: Schema, own: Labelled) -> Integers:
    times = own.times
    if not own.dated:
        return np.full_like(times, np.iinfo(np.int64).min)
    delay = schema.options.label_delay
    due = times + (0 if delay is None else delay // MICROSECOND)
    if schema.default_label is not None:
        return due
    # A label that came with its prediction has that one's time, which says nothing.
    given = own.source.facts.select(pl.coalesce("labelled_at", "time")).to_series().to_numpy()
    given = given[own.positions]
    spread, usual = (np.ptp(np.quantile(each, [0.25, 0.75])) for each in (given, times))
    # Nor does the moment at which past labels were all loaded.
    if 10 * spread < usual and np.quantile(given, 0.25) > times[-1]:
        return due
    return np.where(given > times, given, due)
