"""The scale on which a surrogate is fitted, and whether it follows the model on a row."""

import numpy as np
from numpy.typing import NDArray

from firetower.contract.results.surrogates import Fidelity
from firetower.trees.calibration import Floats

_LEAST_PROBABILITY = 1e-15
"""A float cannot come much nearer to 1."""
_LARGEST = 1e100
"""So that sums of squares stay finite."""
_OF_SPREAD, _OF_DISTANCE = 0.4, 0.25
"""Empirical: the rest that a followed row may have, as a part of the outputs' standard deviation
or of the row's own distance from the base. Lower withholds the reasons of more rows."""


def floor_of(probabilities: Floats) -> float:
    """Half a step of a model that gives 0 or 1, as a vote of neighbours or a rounded score does."""
    distances = np.minimum(probabilities, 1 - probabilities)
    return max(float(distances[distances > 0].min(initial=0.2)) / 2, _LEAST_PROBABILITY)


def as_margins(outputs: Floats, floor: float | None) -> Floats:
    """With a `floor`, each class's log-odds against all the others. NaN stays."""
    if floor is None:
        return outputs.clip(-_LARGEST, _LARGEST)
    own, others = (
        np.log(np.where(each <= 0, floor, np.maximum(each, _LEAST_PROBABILITY)))
        for each in (outputs, 1 - outputs)
    )
    return np.asarray(own - others)


def follows(fidelity: Fidelity, rest: Floats, explained: Floats) -> NDArray[np.bool_]:
    """By row, from the unexplained rest and the sum of the contributions. False without a rest."""
    allowed = np.maximum(_OF_SPREAD * fidelity.spread, _OF_DISTANCE * np.abs(explained + rest))
    return np.asarray(fidelity.faithful & (np.abs(rest) <= allowed))
