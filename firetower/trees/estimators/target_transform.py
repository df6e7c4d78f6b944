"""What a `TransformedTargetRegressor` makes of its regressor's output, found by trying it."""

from dataclasses import replace
from typing import Any

import numpy as np

from firetower.trees.calibration import Floats
from firetower.trees.ensembles import mixed, parts_of, scaled
from firetower.trees.forest import Forest
from firetower.trees.importers.source import UnconvertibleError

_SIZES = np.outer(10.0 ** np.arange(-3, 10), [1, 2, 5]).ravel()
_TRIED = np.concatenate([-_SIZES, [0.0], _SIZES])


def with_inverse(forest: Forest, transformer: Any) -> Forest:
    def inverse(values: Any) -> Floats:
        return np.ravel(transformer.inverse_transform(np.reshape(values, (-1, 1)))).astype(float)

    found, (at_zero, at_one, at_two, far) = inverse(_TRIED), inverse([0.0, 1.0, 2.0, 2.0**20])

    def fits(expected: Floats) -> bool:
        tried = np.abs(expected) < 1e100
        size = abs(at_zero) + abs(at_one)
        return bool(tried.any()) and np.allclose(found[tried], expected[tried], 1e-9, 1e-10 * size)

    slope = (far - at_zero) / 2**20
    if fits(at_zero + slope * _TRIED):
        if forest.mixture is None and forest.link == "identity":
            return scaled(forest, slope, at_zero)
        before = forest.mixture.offset if forest.mixture else 0.0
        return mixed(parts_of(forest, slope), at_zero + slope * before)
    if forest.mixture is None and forest.link == "identity":
        if fits(np.square(_TRIED)):
            ((own, part),) = parts_of(forest, 1.0)
            return mixed([(own, part.model_copy(update={"link": "square"}))])
        rate = np.log((at_two - at_one) / (at_one - at_zero))
        weight = (at_one - at_zero) / np.expm1(rate)
        if fits(at_zero + weight * np.expm1(rate * _TRIED)):
            exponent = replace(scaled(forest, rate, 0.0), link="log")
            return mixed(parts_of(exponent, weight), at_zero - weight)
    raise UnconvertibleError(
        "The target's transformation has no exact form with this regressor. Those that have are "
        "scalers and, around a regressor without a link of its own, logarithms and the square root."
    )
