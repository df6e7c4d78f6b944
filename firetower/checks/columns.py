"""The columns of completed rows as arrays, and the sums that most tallies keep."""

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from firetower.checks.baseline import Baseline
from firetower.checks.summaries import Floats, Integers
from firetower.contract.schema import Schema
from firetower.tables.rows import Rows

LARGEST = 1e60
"""Values are clipped here, so that even sums of their fourth powers stay finite."""


class Facts:
    """Only the rows where all of `required` are known."""

    def __init__(self, rows: Rows, *required: str) -> None:
        self._facts = rows.facts
        self._known = None
        for name in required:
            if rows.facts[name].null_count():
                known = rows.facts[name].is_not_null().to_numpy()
                self._known = known if self._known is None else self._known & known

    def __len__(self) -> int:
        return self._facts.height if self._known is None else int(self._known.sum())

    def select(self, values: Integers) -> Integers:
        """Of one value per given row, those of the rows that are kept."""
        return values if self._known is None else values[self._known]

    def numbers(self, name: str) -> Floats:
        values = self._facts[name].to_numpy()
        kept: Floats = values if self._known is None else values[self._known]
        return kept.clip(-LARGEST, LARGEST)

    def classes(self, name: str) -> Integers:
        return self.numbers(name).astype(np.int64)

    @cached_property
    def weights(self) -> Floats:
        return self.numbers("weight")

    @cached_property
    def weighted(self) -> bool:
        return bool((self.weights != 1).any())

    def mass(self) -> list[Floats]:
        """The columns whose sums make a `Mass`."""
        return [np.ones(len(self.weights)), self.weights, self.weights**2]

    def moments(self, values: Floats) -> list[Floats]:
        """The columns whose sums, with the mass, give a mean and its variance."""
        weighted = self.weights * values
        return [weighted, weighted * self.weights, weighted**2]

    def mass_by(self, keys: Integers, size: int) -> Floats:
        """(size, 3): the mass of each key."""
        rows = np.bincount(keys, minlength=size).astype(np.float64)
        if not self.weighted:
            return np.column_stack([rows, rows, rows])
        weights = self.weights
        return np.column_stack(
            [rows, np.bincount(keys, weights, size), np.bincount(keys, weights**2, size)]
        )

    def means_by(self, keys: Integers, size: int, *values: Floats) -> Floats:
        """(size, 3 + 3 * len(values)): each key's mass, then its moments of each of `values`."""
        columns: list[NDArray[Any]] = [self.mass_by(keys, size)]
        for one in values:
            if self.weighted:
                columns += [np.bincount(keys, moment, size) for moment in self.moments(one)]
            else:
                total = np.bincount(keys, one, size)
                columns += [total, total, np.bincount(keys, one * one, size)]
        return np.column_stack(columns)


def float_bins(values: Floats, bits: int) -> Integers:
    """Ordered keys that cut each power of two into 2**bits bins, whatever the scale."""
    magnitude = np.abs(values).view(np.int64) >> (52 - bits)
    return np.where(values < 0, -magnitude, magnitude)


def origin(baseline: Baseline) -> float:
    """A round number near the model's outputs, or 0 where they are not far from it.

    Measured from here, outputs such as 1e9 ± 1 keep their precision in bins and in squares. It is
    round so that the versions of a model mostly share it, and their summaries add up.
    """
    return baseline.prepared(_origin)


def _origin(baseline: Baseline) -> float:
    facts = baseline.completed_reference.facts
    known = [facts[name].drop_nulls() for name in ("output", "label")]
    values = next((column for column in known if len(column) and column.dtype == pl.Float64), None)
    if values is None:
        return 0.0
    low, middle, high = np.quantile(values.to_numpy(), [0.05, 0.5, 0.95])
    if not 0 < 4 * (high - low) < abs(middle):
        return 0.0
    step = 2.0 ** np.ceil(np.log2(2 * (high - low)))
    return float(np.round(middle / step) * step)


def has_probabilities(schema: Schema) -> bool:
    return bool(schema.classes) and schema.options.score_kind == "probability"


def output_meaning(baseline: Baseline) -> list[object]:
    schema = baseline.schema
    return [schema.task, schema.classes, schema.options.score_kind]


def decision_meaning(baseline: Baseline) -> list[object]:
    schema = baseline.schema
    return [*output_meaning(baseline), schema.threshold, schema.positive_predictions]


def label_meaning(baseline: Baseline) -> list[object]:
    return [baseline.schema.default_label, baseline.schema.label_if]
