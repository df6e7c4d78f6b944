"""How much the model leans on each feature, and what a change in one does to its predictions."""

from dataclasses import dataclass

import numpy as np

from firetower.checks.baseline import Baseline
from firetower.checks.summaries import Floats
from firetower.contract.incidents import Severity
from firetower.incidents.wording import number, text
from firetower.tables.rows import Rows

_MOST_VALUES = 4_000_000
# A feature is barely used below this share of the predictions' variance, or below this part of an
# equal share where there are many.
_BARELY_USED, _OF_EQUAL_SHARE = 0.01, 0.15
_HARMFUL = 0.1
"""A change of the mean prediction, in standard deviations of the reference's predictions."""


def contributions(baseline: Baseline, rows: Rows, most: int) -> tuple[Floats, Floats] | None:
    """(contributions, weights) of at most `most` evenly spaced rows; None without trees."""
    if baseline.engine is None:
        return None
    values = len(baseline.schema.features) * max(len(baseline.schema.classes), 1)
    most = min(most, max(_MOST_VALUES // values, 100))
    rows = rows.filter(rows.facts["weight"] > 0)
    if len(rows) > most:
        rows = rows.take((2 * np.arange(most) + 1) * len(rows) // (2 * most))
    found = baseline.explained(rows).contributions
    return None if found is None or not len(rows) else (found, rows.facts["weight"].to_numpy())


@dataclass(frozen=True)
class Harm:
    severity: Severity
    size: float
    sentence: str
    evidence: dict[str, object]


class Influence:
    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self.importance: Floats | None = None
        """Each feature's share of the predictions' variance in the reference."""
        if (found := contributions(baseline, baseline.reference, 5_000)) is None:
            return
        values, weights = found
        weights = weights / weights.sum()
        self._means = np.tensordot(weights, values, 1)
        centred = values - self._means
        total = centred.sum(axis=1)
        self._spread = np.maximum(np.sqrt(weights @ total**2), 1e-300)
        shared = np.einsum("r,rfo,ro->f", weights, centred, total)
        own = np.einsum("r,rfo,rfo->f", weights, centred, centred)
        self.importance = np.maximum(np.abs(shared), own) / max((self._spread**2).sum(), 1e-300)

    def shifts(self, rows: Rows) -> Floats | None:
        """The change in the mean prediction since the reference, by feature and output."""
        if (found := contributions(self._baseline, rows, 500)) is None:
            return None
        return np.asarray(np.average(found[0], axis=0, weights=found[1]) - self._means)

    def used(self, feature: int) -> bool:
        """Without trees, every feature must be taken as used."""
        if self.importance is None:
            return True
        least = min(_BARELY_USED, _OF_EQUAL_SHARE / len(self.importance))
        return bool(self.importance[feature] >= least)

    def harm(self, feature: int, shifts: Floats | None, change: float, *, broken: bool) -> Harm:
        """`change` is how far the feature itself moved, from 0 to 1."""
        if self.importance is None or shifts is None:
            return Harm("warning", change, "", {})
        output = int(np.abs(shifts[feature]).argmax())
        shift, importance = float(shifts[feature, output]), float(self.importance[feature])
        size = abs(shift) / float(self._spread.max())
        evidence: dict[str, object] = {"prediction_shift": shift, "importance": importance}
        if size < _HARMFUL and not self.used(feature):
            return Harm("info", size, " The model barely uses it.", evidence)
        what = "mean prediction"
        if len(self._spread) > 1:
            what += f" for {text(self._baseline.schema.classes[output])}"
        sentence = (
            f" It moves the {what} by {'+' if shift > 0 else ''}{number(float(f'{shift:.2g}'))}."
        )
        severity: Severity = "critical" if broken and size >= _HARMFUL else "warning"
        # Errors in both directions leave the mean where it was, and still do harm.
        return Harm(severity, size + change * importance**0.5, sentence, evidence)
