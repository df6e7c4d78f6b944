"""What an importer returns: a model's trees on the columns that its preprocessing produces."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firetower.contract.errors import InvalidInputError
from firetower.trees.calibration import Link


class UnconvertibleError(InvalidInputError):
    """The estimator has no exact form as trees. The message names the step and the way out."""


@dataclass(frozen=True)
class SourceTree:
    """Arrays by node, parents before their children. A row goes left if `value <= threshold`."""

    left: NDArray[np.integer[Any]]
    """-1 at a leaf."""
    right: NDArray[np.integer[Any]]
    column: NDArray[np.integer[Any]]
    threshold: NDArray[np.float64]
    missing_left: NDArray[np.bool_]
    value: NDArray[np.float64]
    cover: NDArray[np.float64]
    support: NDArray[np.integer[Any]]
    output: int


@dataclass(frozen=True)
class SourceModel:
    """The fields without a note mean what they mean in `Forest`."""

    trees: Sequence[SourceTree]
    compared_as: type[np.floating[Any]]
    """The type to which the model casts a value before comparing it with a threshold."""
    link: Link
    averaged: bool
    intercept: NDArray[np.float64]
    training_rows: int | None
