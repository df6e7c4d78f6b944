"""The rates that groups should share, and how each is read from the check's sums."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from firetower.checks.baseline import Baseline
from firetower.checks.columns import Facts, Groups
from firetower.checks.counts import NO_DECISIONS, NO_LABELS
from firetower.checks.fairness.group_sums import GroupSums, confusion_table, decision_table
from firetower.checks.performance.residuals import error_sums
from firetower.contract.results.base import Estimate
from firetower.contract.settings.schema import Schema
from firetower.formatting import number, percent, text
from firetower.stats import empirical
from firetower.stats.intervals import share
from firetower.stats.summaries import Floats
from firetower.tables.rows import Rows

_MOST_CLASSES = 10


class Rate(NamedTuple):
    """A mean of values from 0 to 1."""

    name: str
    table: Callable[[Schema, Rows, Groups], Floats]
    """The sums behind it, a row for each group."""
    counts: Callable[[Floats], tuple[Floats, Floats]]
    """From those, each group's weighted sum of values, and its weight."""
    estimate: Callable[[GroupSums, float], Estimate]
    """As a report gives it, for an error rate."""
    ratio: bool = False
    """Whether groups are compared by the four-fifths rule, and not by their difference."""
    spell: Callable[[float], str] = percent


def selection_rate(index: int, name: str = "selection rate", *, ratio: bool = False) -> Rate:
    def counts(table: Floats) -> tuple[Floats, Floats]:
        classes = table.reshape(len(table), -1, 2, 3)[:, :-1, :, 1].sum(axis=2)
        return classes[:, index], classes.sum(axis=1)

    def estimate(group: GroupSums, alpha: float) -> Estimate:
        return share(group.decisions.of_class[index], group.decisions.decided, NO_DECISIONS, alpha)

    return Rate(name, decision_table, counts, estimate, ratio)


def favourable_rate(index: int) -> Rate:
    return selection_rate(index, "rate of favourable decisions", ratio=True)


def _outcomes(table: Floats) -> Floats:
    """From a `confusion_table`, the weights of hits, misses and false alarms by group and class."""
    return np.moveaxis(table.reshape(len(table), -1, 3, 3)[..., 1], 2, 0)


def true_positive_rate(index: int) -> Rate:
    def counts(table: Floats) -> tuple[Floats, Floats]:
        hits, misses, _ = _outcomes(table)[..., index]
        return hits, hits + misses

    def estimate(group: GroupSums, alpha: float) -> Estimate:
        return group.confusion.recall(index, alpha)

    return Rate("true positive rate", confusion_table, counts, estimate)


def false_positive_rate(index: int) -> Rate:
    def counts(table: Floats) -> tuple[Floats, Floats]:
        hits, misses, alarms = _outcomes(table)
        return alarms[:, index], np.delete(hits + misses, index, axis=1).sum(axis=1)

    def estimate(group: GroupSums, alpha: float) -> Estimate:
        return group.confusion.false_positive_rate(index, alpha)

    return Rate("false positive rate", confusion_table, counts, estimate)


def _right(table: Floats) -> tuple[Floats, Floats]:
    hits, misses, _ = _outcomes(table).sum(axis=2)
    return hits, hits + misses


ACCURACY = Rate(
    "accuracy",
    confusion_table,
    _right,
    lambda group, alpha: share(group.confusion.right, group.confusion.total, NO_LABELS, alpha),
)


def _capped_errors(cap: float, _: Schema, rows: Rows, groups: Groups) -> Floats:
    facts = Facts(rows, "prediction", "label")
    errors = (facts.numbers("prediction") - facts.numbers("label")).clip(-cap, cap)
    return error_sums(facts, errors, facts.select(groups).codes, groups.size)


def error_rates(span: float = np.inf) -> tuple[Rate, Rate]:
    """Of a regression. As rates, errors are capped to a range as wide as `span`, which is 1."""
    absolute = Rate(
        "mean absolute error",
        partial(_capped_errors, span),
        lambda table: (table[:, 6] / span, table[:, 1]),
        lambda group, alpha: group.errors.mae(NO_LABELS, alpha),
        spell=lambda value: number(value * span),
    )
    return absolute, Rate(
        "bias",
        partial(_capped_errors, span / 2),
        lambda table: (table[:, 3] / span + table[:, 1] / 2, table[:, 1]),
        lambda group, alpha: group.errors.bias(NO_LABELS, alpha),
        spell=lambda value: number((value - 0.5) * span),
    )


def watched_rates(baseline: Baseline, *, labelled: bool) -> list[Rate]:
    """Those that open incidents, with labels or without. Saved states go by their order."""
    schema, reference = baseline.schema, baseline.completed_reference.facts
    if schema.task == "regression":
        squared = ((reference["prediction"] - reference["label"]) ** 2).drop_nulls().to_numpy()
        span = empirical.ERROR_SPAN * float(np.sqrt(squared.mean())) if len(squared) else 0.0
        return list(error_rates(span)) if labelled and span else []
    binary = schema.task == "binary"
    if labelled:
        return [true_positive_rate(1), false_positive_rate(1)] if binary else [ACCURACY]
    if schema.favourable is not None:
        return [favourable_rate(schema.favourable)]
    if binary:
        return [selection_rate(1)]
    counts = np.bincount(reference["prediction"].drop_nulls().cast(pl.Int64).to_numpy())
    return [
        selection_rate(index, f"rate of {text(schema.class_names[index])}")
        for index in np.argsort(-counts, kind="stable")[:_MOST_CLASSES].tolist()
    ]
