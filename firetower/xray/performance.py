"""Weighted performance, and paired differences with their intervals."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from firetower.contract.results.base import Estimate
from firetower.contract.settings.options import Task
from firetower.stats.intervals import around, student_quantile
from firetower.stats.summaries import Floats

HEADLINE = {"binary": "roc_auc", "multiclass": "accuracy", "regression": "rmse"}
LOSSES = ("rmse", "mae")


class Measure(NamedTuple):
    value: float
    influence: Floats
    """Each row's pull on the value. To first order, the value's error is their weighted mean."""


@dataclass(frozen=True)
class Evaluator:
    """Measures outputs of (rows, outputs) against some labelled rows."""

    task: Task
    labels: Floats
    weights: Floats
    threshold: float

    def decide(self, outputs: Floats) -> Floats:
        decided = outputs[:, 0] >= self.threshold if outputs.shape[1] == 1 else outputs.argmax(1)
        return decided.astype(np.float64)

    def measures(self, outputs: Floats, decisions: Floats | None = None) -> dict[str, Measure]:
        """Those that these rows define. `decisions` outrank what the outputs would give."""
        if self.task == "regression":
            return self._errors(outputs[:, 0])
        decided = self.decide(outputs) if decisions is None else decisions
        found = {}
        if self.task == "binary" and 0 < self.labels.sum() < len(self.labels):
            found["roc_auc"] = self._roc_auc(outputs[:, 0])
        if not np.isnan(decided).any():
            found["accuracy"] = self._mean((decided == self.labels).astype(np.float64))
        return found

    def difference(self, first: Measure, second: Measure) -> Estimate:
        """`first` minus `second`."""
        value = first.value - second.value
        if len(self.labels) < 2:
            return Estimate(value=value, reason="one row gives no interval")
        shares = self.weights / self.weights.sum()
        error = float(np.linalg.norm(shares * (first.influence - second.influence)))
        half = student_quantile(1 / (shares**2).sum()) * error
        return around(value, value - half, value + half)

    def _mean(self, values: Floats) -> Measure:
        mean = float(np.average(values, weights=self.weights))
        return Measure(mean, values - mean)

    def _errors(self, values: Floats) -> dict[str, Measure]:
        errors = values - self.labels
        squared, spread = self._mean(errors**2), self._mean(self._mean(self.labels).influence ** 2)
        root = squared.value**0.5
        found = {
            "rmse": Measure(root, squared.influence / (2 * root or 1.0)),
            "mae": self._mean(np.abs(errors)),
        }
        if np.ptp(self.labels) > 0:
            left = squared.value / spread.value
            influence = (left * spread.influence - squared.influence) / spread.value
            found["r2"] = Measure(1 - left, influence)
        return found

    def _roc_auc(self, scores: Floats) -> Measure:
        """With DeLong's placements: the share of the other class that each row outranks."""
        ranks = np.unique(scores, return_inverse=True)[1]
        positive, total = self.labels == 1, self.weights.sum()
        ones, zeros = (np.bincount(ranks, self.weights * side) for side in (positive, ~positive))
        beaten = (np.cumsum(zeros) - zeros / 2) / zeros.sum()
        beating = 1 - (np.cumsum(ones) - ones / 2) / ones.sum()
        area = float(ones @ beaten / ones.sum())
        of_ones, of_zeros = (beaten - area) / ones.sum(), (beating - area) / zeros.sum()
        return Measure(area, total * np.where(positive, of_ones[ranks], of_zeros[ranks]))


def values_of(measures: dict[str, Measure]) -> dict[str, float]:
    return {name: measure.value for name, measure in measures.items()}
