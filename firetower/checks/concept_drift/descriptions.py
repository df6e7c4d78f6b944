"""A change of outcomes in words: the figure that shows it best, and what it costs."""

from typing import NamedTuple

import numpy as np

from firetower.checks.concept_drift.changed_rows import ConceptEvidence, Episode
from firetower.checks.concept_drift.expectation.expected_outcome import Expectation
from firetower.checks.concept_drift.quantities import Quantity, confusion, outer_bands, quantities
from firetower.contract.settings.schema import Schema
from firetower.formatting import BRIEF, number, percent
from firetower.stats import empirical
from firetower.stats.summaries import Floats
from firetower.tables.rows import Rows

_NEGLIGIBLE = 1e-5


class Comparison(NamedTuple):
    """Of one quantity, in the rows concerned."""

    quantity: Quantity
    observed: float
    expected: float
    predicted: float | None
    rows: int
    """Those that `observed` is a mean of."""

    @classmethod
    def of(cls, quantity: Quantity, weights: Floats) -> "Comparison":
        def mean(values: Floats, among: Floats | float) -> float:
            return float(weights @ values / max((weights * among).sum(), 1e-300))

        seen, due = quantity.among or (1.0, 1.0)
        predicted = None if quantity.predicted is None else mean(quantity.predicted, 1.0)
        observed, expected = mean(quantity.observed, seen), mean(quantity.expected, due)
        return cls(quantity, observed, expected, predicted, int(np.count_nonzero(weights * seen)))

    @property
    def is_worse(self) -> bool:
        """Whether outcomes have moved away from what the model says."""
        if self.predicted is not None:
            return abs(self.observed - self.predicted) > abs(self.expected - self.predicted)
        return self.observed > self.expected or not self.quantity.is_loss

    def statement(self, *, against_model: bool = False) -> str:
        word, due = "expected", self.expected
        if against_model and self.predicted is not None:
            word, due = "predicted", self.predicted
        if self.quantity.is_share:
            figures = percent(self.observed), percent(unless_negligible(due, 1))
        else:
            due = unless_negligible(due, self.observed) if self.quantity.is_loss else due
            digits = BRIEF * (1 + (number(self.observed, BRIEF) == number(due, BRIEF)))
            figures = number(self.observed, digits), number(due, digits)
        before, after = self.quantity.words
        return f"{before} {figures[0]}{after}, not the {word} {figures[1]}"


def unless_negligible(value: float, beside: float) -> float:
    """What a fit leaves of zero reads as zero."""
    return value if value >= _NEGLIGIBLE * beside else 0.0


def main_confusion(
    schema: Schema, rows: Rows, expectation: Expectation, weights: Floats
) -> Quantity | None:
    """The one that has grown most, if that is much of the growth of all."""
    found = confusion(schema, rows, expectation, weights)
    if found is None:
        return None
    quantity, part = found
    sure = z_score(quantity, weights) >= empirical.CONFUSION_Z
    # A class that has only become commoner is mistaken no more readily than before.
    shown, mistakes = Comparison.of(quantity, weights), weights @ quantity.observed
    readier = 1 - shown.expected / shown.observed > (1 - weights @ quantity.expected / mistakes) / 2
    return quantity if sure and readier and part >= empirical.MAIN_CONFUSION else None


def clearest(
    schema: Schema, episode: Episode, found: ConceptEvidence, weights: Floats, *, harmful: bool
) -> Comparison:
    """A rise of the loss is told by a figure that has got worse."""
    candidates = list(quantities(schema, episode.rows, found.expectation))
    if not (schema.classes or harmful):
        candidates.append(outer_bands(schema, found.classes, found.expectation))
    z_scores = np.array([z_score(each, weights) for each in candidates])
    z_scores[0] *= empirical.HEADLINE_PREFERENCE
    compared = [Comparison.of(each, weights) for each in candidates]
    fitting = z_scores * [each.is_worse for each in compared]
    return compared[int(np.argmax(fitting if harmful and fitting.any() else z_scores))]


def consequence(loss: float, *, everywhere: bool) -> str:
    """The sentences that follow the statement."""
    whose = "model's loss" + " there" * (not everywhere)
    if loss <= empirical.HARMLESS_LOSS:
        # It may have risen all the same, with inputs that are harder.
        return f" The same inputs now lead to other outcomes. That has not raised the {whose}."
    rise = f"up {percent(loss)}" if loss < 1 else f"{number(1 + loss, 2)} times as high"
    rise = rise if loss < 99 else "over 100 times as high"
    return (
        f" The {whose} is {rise}, as the same inputs now lead to other outcomes."
        " Check how the labels are made."
    )


def z_score(quantity: Quantity, weights: Floats) -> float:
    """Standard errors between observed and expected."""
    gaps = weights * (quantity.observed - quantity.expected)
    variance = np.square(gaps).sum()
    if quantity.is_share:
        # An outcome that never came has tiny gaps of one sign, which would pass for certainty.
        variance = max(variance, weights**2 @ (quantity.expected * (1 - quantity.expected)), 1)
    return float(abs(gaps.sum()) / (np.sqrt(variance) or 1))
