"""The members of an ensemble or of a calibrated model, joined into one forest."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firetower.trees.calibration import Calibration
from firetower.trees.forest import Feature, Forest, with_slopes
from firetower.trees.importers.source import UnconvertibleError
from firetower.trees.mixture import Mixture, Part
from firetower.trees.validation import ARRAYS

Parts = list[tuple[Forest | None, Part]]
"""A forest that is a mixture already comes with the first of its parts."""


def joined(forests: Sequence[Forest], calibration: Calibration) -> Forest:
    """The mean of a calibration's folds."""
    first, count = forests[0], len(forests)
    if any(forest.mixture for forest in forests):
        raise UnconvertibleError(
            "A calibration around members that each have a link has no exact form. Calibrate a "
            "single model."
        )
    if count == 1:
        return replace(first, calibration=calibration)
    if first.averaged and len({forest.trees for forest in forests}) > 1:
        raise UnconvertibleError(
            "The calibration's folds differ in their number of trees. Calibrate with "
            "ensemble=False."
        )
    fields = _side_by_side(forests)
    fields |= {
        "intercept": np.mean([forest.intercept for forest in forests], axis=0),
        "value": fields["value"] / (1 if first.averaged else count),
        # Each row is left out of one fold.
        "training_rows": sum(own.training_rows or 0 for own in forests) // (count - 1) or None,
    }
    return replace(first, calibration=calibration, **fields)


def mean(forests: Sequence[Forest], weights: Sequence[float]) -> Forest:
    """Of the members' outputs, as in bagging and voting."""
    shares = np.divide(weights, np.sum(weights)).tolist()
    pairs = list(zip(forests, shares, strict=True))
    if len(forests) == 1:
        return forests[0]
    if len({f.linear for f in forests}) > 1 or any(
        f.mixture or f.link != "identity" for f in forests
    ):
        offset = sum(share * forest.mixture.offset for forest, share in pairs if forest.mixture)
        return mixed([part for pair in pairs for part in parts_of(*pair)], offset)
    if all(f.averaged for f in forests) and len({share / f.trees for f, share in pairs}) == 1:
        return replace(forests[0], **_side_by_side(forests))
    return _added([scaled(_summing(forest), share, 0.0) for forest, share in pairs])


def one_vs_rest(forests: Sequence[Forest], classes: tuple[str, ...]) -> Forest:
    """Each of `forests` gives the probability of one class, and these are divided by their sum."""
    if any(f.mixture for f in forests) or len({(f.link, f.linear) for f in forests}) > 1:
        raise UnconvertibleError(
            "One-vs-rest has an exact form only where each class has a single model of one kind."
        )
    summing = [_summing(forest) for forest in forests]
    fields = _side_by_side(summing)
    fields |= {
        "tree_output": np.repeat(
            np.arange(len(classes), dtype=np.int32), [f.trees for f in summing]
        ),
        "features": with_slopes(fields["features"], lambda slopes: slopes.T),
    }
    part = Part(
        trees=len(fields["tree_output"]),
        intercept=tuple(forest.intercept[0] for forest in summing),
        link=forests[0].link,
        weight=1.0,
        linear=forests[0].linear,
        normalised=True,
    )
    return _as_mixture(summing[0], classes, fields, [part])


def scaled(forest: Forest, slope: float, offset: float) -> Forest:
    """With the margin `slope × margin + offset`."""
    return replace(
        forest,
        value=slope * forest.value + offset * forest.averaged,
        intercept=slope * forest.intercept + offset * (not forest.averaged),
        features=with_slopes(forest.features, lambda slopes: slope * slopes),
    )


def parts_of(forest: Forest, weight: float) -> Parts:
    if forest.mixture:
        own = [p.model_copy(update={"weight": weight * p.weight}) for p in forest.mixture.parts]
        return [(None if index else forest, part) for index, part in enumerate(own)]
    forest = _one_output_a_tree(_summing(forest))
    intercept = tuple(forest.intercept.tolist())
    part = Part(
        trees=forest.trees,
        intercept=intercept,
        link=forest.link,
        weight=weight,
        linear=forest.linear,
    )
    return [(forest, part)]


def mixed(parts: Parts, offset: float = 0.0) -> Forest:
    forests = [forest for forest, _ in parts if forest]
    own = [part for _, part in parts]
    return _as_mixture(forests[0], forests[0].classes, _side_by_side(forests), own, offset)


def _as_mixture(
    like: Forest,
    classes: tuple[str, ...],
    fields: dict[str, Any],
    parts: Sequence[Part],
    offset: float = 0.0,
) -> Forest:
    fields = fields | {"intercept": np.zeros(len(parts[0].intercept))}
    mixture = Mixture(parts=tuple(parts), offset=offset)
    linear = all(part.linear for part in parts)
    return replace(like, classes=classes, link="identity", linear=linear, mixture=mixture, **fields)


def _added(forests: Sequence[Forest]) -> Forest:
    fields = _side_by_side(forests)
    fields |= {
        "intercept": np.sum([forest.intercept for forest in forests], axis=0),
        "features": with_slopes(fields["features"], lambda own: own.sum(axis=0, keepdims=True)),
    }
    return replace(forests[0], **fields)


def _summing(forest: Forest) -> Forest:
    if not forest.averaged:
        return forest
    return replace(forest, averaged=False, value=forest.value / forest.trees)


def _one_output_a_tree(forest: Forest) -> Forest:
    """A forest's tree has every class in its leaves, and a booster's has one."""
    if (width := forest.value.shape[1]) == 1:
        return forest
    nodes = len(forest.left) * np.arange(width + 1)
    repeated = ("split", "cover", "support")
    copies: dict[str, Any] = {name: np.tile(getattr(forest, name), width) for name in repeated}
    return replace(
        forest,
        value=forest.value.T.reshape(-1, 1).copy(),
        left=_moved([forest.left] * width, nodes),
        tree_starts=_moved([*[forest.tree_starts[:-1]] * width, [0]], nodes),
        tree_output=np.repeat(np.arange(width, dtype=np.int32), forest.trees),
        **copies,
    )


def _side_by_side(forests: Sequence[Forest]) -> dict[str, Any]:
    """The fields of a forest that has all of their trees, and a row of slopes for each."""
    fields: dict[str, Any] = {
        name: np.concatenate([getattr(forest, name) for forest in forests])
        for name in ARRAYS
        if name != "intercept"
    }
    nodes, splits, cuts = (
        np.cumsum([0, *(len(getattr(forest, name)) for forest in forests)])
        for name in ("left", "split_feature", "cuts")
    )
    rows = {forest.training_rows for forest in forests}
    return fields | {
        "left": _moved([forest.left for forest in forests], nodes),
        "split": _moved([forest.split for forest in forests], splits),
        "tree_starts": _moved([*(forest.tree_starts[:-1] for forest in forests), [0]], nodes),
        "cut_starts": _moved([*(forest.cut_starts[:-1] for forest in forests), [0]], cuts),
        "support": fields["support"] * all(forest.support[0] for forest in forests),
        "features": tuple(_feature(forests, index) for index in range(len(forests[0].features))),
        "single_precision": any(forest.single_precision for forest in forests),
        "training_rows": rows.pop() if len(rows) == 1 else None,
    }


def _moved(parts: Sequence[Any], offsets: NDArray[np.int64]) -> NDArray[np.int32]:
    pairs = zip(map(np.asarray, parts), offsets, strict=False)
    return np.concatenate([np.where(p < 0, p, p + offset) for p, offset in pairs]).astype(np.int32)


def _feature(forests: Sequence[Forest], index: int) -> Feature:
    members = [forest.features[index] for forest in forests]
    first, lines = members[0], [member.line for member in members if member.line]
    if len({member.categories for member in members}) > 1 or len({n.shape for n in lines}) > 1:
        raise UnconvertibleError(
            f"The members or folds differ in how they treat {first.name!r}. Give them the same "
            "steps for it, or calibrate with ensemble=False."
        )
    if len({member.floor for member in members}) > 1:
        first = first.model_copy(update={"floor": None})
    if not lines:
        return first
    slopes: list[tuple[float, ...]] = []
    for forest, member in zip(forests, members, strict=True):
        slopes += member.line.slopes if member.line else [(0.0,) * forest.outputs] * forest.members
    return first.model_copy(update={"line": lines[0].model_copy(update={"slopes": tuple(slopes)})})
