"""A weighted sum of models with links of their own, and each feature's share of that sum.

A member's contributions add up to its margin. Each is carried through the link in proportion, as by
DeepLIFT's rescale rule, so that together they add up to the output.
"""

from typing import Literal, Self

import numpy as np

from firetower.contract.results.base import Result
from firetower.contract.settings.fields import Finite
from firetower.trees.calibration import Floats, Link, linked

# Over less than this a difference quotient loses more to rounding than a wider one does to bending.
_SHORTEST_STEP = 1e-5


class Part(Result):
    """One member. Its trees follow the last one's, and add up to its margin."""

    trees: int
    intercept: tuple[Finite, ...]
    link: Link | Literal["square"]
    weight: Finite
    linear: bool = False
    normalised: bool = False
    """Each class has a model of its own, and their outputs are divided by their sum."""

    def outputs(self, margins: Floats) -> Floats:
        own = self._linked(margins)
        return own / _totals(own) if self.normalised else own

    def _linked(self, margins: Floats) -> Floats:
        return np.square(margins) if self.link == "square" else linked(margins, self.link)

    def carried(self, base: Floats, shares: Floats) -> Floats:
        """From shares of the margin less `base` to shares of the output less the base's.

        `base` is (1, outputs), and shares are (rows, features, outputs).
        """
        margins = base + shares.sum(axis=1)
        if self.link == "softmax":
            return _through_softmax(base, margins, shares)
        if self.link != "identity":
            middle, half = (margins + base) / 2, _half_step(margins - base)
            slopes = (self._linked(middle + half) - self._linked(middle - half)) / (2 * half)
            shares = shares * slopes[:, None]
        if not self.normalised:
            return shares
        # Own output = share of the total × total, so the product rule holds at their means.
        outputs = (self.outputs(base) + self.outputs(margins)) / 2
        totals = (_totals(self._linked(base)) + _totals(self._linked(margins))) / 2
        moved = shares - outputs[:, None] * shares.sum(axis=2, keepdims=True)
        return np.asarray(moved / totals[:, None])


def _half_step(step: Floats) -> Floats:
    return np.asarray(np.maximum(np.abs(step), _SHORTEST_STEP) / 2)


def _totals(outputs: Floats) -> Floats:
    """Where no class's model gives anything, scikit-learn leaves the zeros."""
    totals = outputs.sum(axis=1, keepdims=True)
    return np.where(totals > 1e-13, totals, np.where(outputs.min(axis=1)[:, None] > 0, totals, 1))


def _through_softmax(base: Floats, margins: Floats, shares: Floats) -> Floats:
    """A probability moves by its logarithmic mean times the move of its logarithm."""
    start, end = (own - np.logaddexp.reduce(own, axis=1, keepdims=True) for own in (base, margins))
    step = np.maximum(np.abs(end - start), 1e-300)
    means = (np.exp(np.maximum(start, end)) * -np.expm1(-step) / step)[:, None]
    common = (shares * means).sum(axis=2, keepdims=True) / means.sum(axis=2, keepdims=True)
    return np.asarray(means * (shares - common))


class Mixture(Result):
    parts: tuple[Part, ...]
    offset: Finite = 0.0

    def outputs(self, margins: Floats) -> Floats:
        """`margins` is (rows, parts, outputs)."""
        own = (part.weight * part.outputs(margins[:, i]) for i, part in enumerate(self.parts))
        return np.asarray(self.offset + sum(own))

    def carried(self, bases: Floats, shares: Floats) -> Floats:
        """From (parts, outputs) and (rows, features, parts, outputs), to the output's shares."""
        own = (
            part.weight * part.carried(bases[None, index], shares[:, :, index])
            for index, part in enumerate(self.parts)
        )
        return np.asarray(sum(own))

    def mirrored(self) -> Self:
        """For the other class of two, once the leaves are negated."""
        return self._with([(float(p.link == "identity") - p.intercept[0],) for p in self.parts])

    def reordered(self, order: list[int]) -> Self:
        return self._with([tuple(part.intercept[index] for index in order) for part in self.parts])

    def _with(self, intercepts: list[tuple[float, ...]]) -> Self:
        pairs = zip(self.parts, intercepts, strict=True)
        parts = tuple(part.model_copy(update={"intercept": own}) for part, own in pairs)
        return self.model_copy(update={"parts": parts})

    @property
    def magnification(self) -> float:
        """An exponential turns a margin's rounding, which grows with it, into a relative error."""
        return max(1 + abs(p.intercept[0]) * (p.link == "log") for p in self.parts)
