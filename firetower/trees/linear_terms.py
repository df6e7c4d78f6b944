"""The sloping terms of a linear model. Its categories, bins and missing values are trees."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from firetower.contract.results.base import Result
from firetower.contract.settings.fields import Finite
from firetower.trees.calibration import Floats

Shape = Literal["straight", "log1p", "log", "sqrt"]
SHAPES: dict[Shape, Callable[[Floats], Floats]] = {
    "straight": np.positive,
    "log1p": np.log1p,
    "log": np.log,
    "sqrt": np.sqrt,
}
# With slopes within it too, sums of terms stay finite.
LARGEST = 1e140


class Line(Result):
    """Adds `slope × (shape(value) − centre)` to the margin, where that is a number."""

    shape: Shape
    centre: Finite
    spread: Finite
    """The standard deviation of `shape(value)` in the reference."""
    slopes: tuple[tuple[Finite, ...], ...]
    """For each member of a calibrated model, or the only one, by output."""


class Lines:
    def __init__(self, lines: Sequence[Line | None]) -> None:
        self.features = [index for index, line in enumerate(lines) if line]
        own = [line for line in lines if line]
        self._centres = np.array([line.centre for line in own])[:, None]
        self._bent = [
            (i, SHAPES[line.shape]) for i, line in enumerate(own) if line.shape != "straight"
        ]
        self._slopes = np.array([line.slopes for line in own])

    def _centred(self, values: Floats) -> Floats:
        shaped = values[self.features]
        with np.errstate(all="ignore"):
            for index, shape in self._bent:
                shaped[index] = shape(shaped[index])
        centred = np.clip(shaped - self._centres, -LARGEST, LARGEST)
        return np.where(np.isfinite(shaped), centred, 0.0)

    def margins(self, values: Floats) -> Floats:
        """From (features, rows) to (rows, members, outputs)."""
        return np.asarray(np.einsum("fr,fmo->rmo", self._centred(values), self._slopes))

    def terms(self, values: Floats) -> Floats:
        """From (features, rows) to (rows, own features, outputs), as the mean of the members."""
        return np.asarray(self._centred(values).T[:, :, None] * self._slopes.mean(axis=1))

    def member_terms(self, values: Floats) -> Floats:
        """From (features, rows) to (rows, own features, members, outputs)."""
        return np.asarray(self._centred(values).T[:, :, None, None] * self._slopes)
