"""The learner that stands in for the user's: boosted trees on the errors of the deployed model.

Starting from the model keeps what it learnt from training rows that Firetower has never seen.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

from firetower.contract.results.remedies import Calibration
from firetower.remedies.calibration import calibrated, fit_calibration
from firetower.remedies.labelled import Labelled
from firetower.stats import empirical
from firetower.stats.binning.rule_bins import MOST_RULE_BINS, rule_bins
from firetower.stats.summaries import Floats
from firetower.tables.rows import Rows
from firetower.xray.sample import Indices

Codes = NDArray[np.uint8]

MOST_ROWS = 10_000
_MOST_TREES, _MOST_INPUTS, _DEPTH, _LEAF_ROWS = 12, 6, 4, 15
"""Limits on time. Each tree gets the inputs that explain most of the errors left."""
_MOST_CANDIDATES = 30
_QUANTILES = np.arange(1, MOST_RULE_BINS - 1) / (MOST_RULE_BINS - 1)
_BINNED_ROWS = 5_000
_FEWEST_KINDS = 500
"""Among fewer distinct rows, equal ones are no repeats: the features just have few values."""


class Examples(NamedTuple):
    codes: Codes
    """(inputs, rows)"""
    outputs: Floats
    targets: Floats
    weights: Floats

    def take(self, places: Indices | slice) -> "Examples":
        return Examples(self.codes[:, places], *(each[places] for each in self[1:]))


def drawn_places(places: Indices, most: int) -> Indices:
    """At random, since a fixed stride would follow a daily cycle."""
    if len(places) <= most:
        return places
    return np.sort(np.random.default_rng(0).choice(places, most, replace=False))


def encoded(*parts: Labelled) -> tuple[Examples, list[bool]]:
    """Their rows in turn, with the model's score as a last input; and which inputs are text."""
    features = Rows.concat([Rows(pl.DataFrame(), p.rows.features) for p in parts]).features
    outputs, targets, weights, scores = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("outputs", "targets", "weights", "scores")
    )
    inputs = [*features, pl.Series(scores.max(axis=1))]
    examples = Examples(np.stack([_codes(each) for each in inputs]), outputs, targets, weights)
    return examples, [each.dtype == pl.String for each in inputs]


def _codes(column: pl.Series) -> Codes:
    sample = column.alias("").gather_every(len(column) // _BINNED_ROWS + 1)
    if column.dtype == pl.String:
        return rule_bins(sample).assign(column)
    values, seen = column.to_numpy(), sample.to_numpy()
    seen = seen[np.isfinite(seen)]
    edges = np.unique(np.quantile(seen, _QUANTILES, method="lower")) if len(seen) else seen
    return np.where(np.isfinite(values), 1 + edges.searchsorted(values), 0).astype(np.uint8)


class _Stage(NamedTuple):
    values: dict[int, Floats]
    """By input, the number that the tree gets for each of its bins."""
    tree: DecisionTreeRegressor

    def inputs(self, codes: Codes) -> NDArray[np.float32]:
        return np.array([own[codes[at]] for at, own in self.values.items()], np.float32).T

    def predict(self, codes: Codes) -> Floats:
        found = self.tree.predict(self.inputs(codes)).reshape(codes.shape[1], -1)
        return np.asarray(empirical.STAND_IN_RATE * found)


@dataclass(frozen=True)
class StandIn:
    calibration: Calibration
    stages: list[_Stage]
    scale: float

    @classmethod
    def fit(cls, classes: tuple[str, ...], own: Examples, is_text: list[bool]) -> Self:
        """On rows in order of time. It stops at the first tree that pruning leaves no split."""
        weights = own.weights / own.weights.mean()
        calibration = fit_calibration(classes, own.outputs, own.targets, weights)
        errors = own.targets - calibrated(calibration, own.outputs)
        scale = float(np.sqrt(weights @ np.square(errors).sum(axis=1) / len(weights))) or 1.0
        errors, stages = errors / scale, []
        repeats = _repeats(own.codes)
        own = own._replace(weights=weights / repeats)
        inputs = dict(enumerate(is_text))
        for _ in range(_MOST_TREES):
            stage, inputs = _grown(own, errors, inputs, repeats)
            if stage.tree.get_n_leaves() == 1:
                break
            errors = errors - stage.predict(own.codes)
            stages.append(stage)
        return cls(calibration, stages, scale)

    def predict(self, own: Examples) -> Floats:
        found = calibrated(self.calibration, own.outputs)
        for stage in self.stages:
            found = found + self.scale * stage.predict(own.codes)
        return found.clip(0, 1) if self.calibration.classes else found


def from_scratch(training: Examples, test: Examples) -> Floats:
    """The outputs of a small forest that sees the features, and nothing of the deployed model."""
    inputs = len(training.codes) - 1
    forest = RandomForestRegressor(
        12, min_samples_leaf=5, max_depth=14, max_features=min(inputs // 2 + 1, 15), random_state=0
    )
    # From their mean, or outcomes such as 1e9 ± 1 would lose their precision.
    mean = training.targets.mean(axis=0)
    forest.fit(training.codes[:-1].T, (training.targets - mean).squeeze(), training.weights)
    return np.asarray(mean + forest.predict(test.codes[:-1].T).reshape(test.outputs.shape))


def _repeats(codes: Codes) -> Floats:
    """How often each row recurs, as that of a customer does who is scored every day.

    The copies count as one row. Otherwise the trees would learn it by heart, which is no gain.
    """
    factors = np.random.default_rng(0).integers(2**63, size=len(codes), dtype=np.uint64)
    _, kinds, counts = np.unique(factors @ codes, return_inverse=True, return_counts=True)
    return counts[kinds].astype(np.float64) if len(counts) >= _FEWEST_KINDS else np.ones(len(kinds))


def _ordering(codes: Codes, errors: Floats, weights: Floats, text: bool) -> tuple[float, Floats]:
    """An input's bins in an order in which one split cuts off the range, or the categories, whose
    errors stand out most; and by how much they do."""
    sums, mass = (np.bincount(codes, each, MOST_RULE_BINS) for each in (errors, weights))
    means = sums / (mass + empirical.STAND_IN_CATEGORY_ROWS)
    order = np.argsort(means, kind="stable") if text else np.arange(MOST_RULE_BINS)
    inside, size = (
        np.subtract.outer(running, running)
        for running in (np.r_[0, each[order].cumsum()] for each in (sums, mass))
    )
    whole = mass.sum()
    gains = (inside - size * sums.sum() / whole) ** 2 / (
        np.abs(size * (1 - size / whole)) + _LEAF_ROWS
    )
    gains[size <= 0] = 0
    start = int(gains.argmax()) % len(gains)
    values = means if text else (order - start) % MOST_RULE_BINS
    return float(gains.max()), values.astype(np.float64)


def _grown(
    own: Examples, errors: Floats, inputs: dict[int, bool], repeats: Floats
) -> tuple[_Stage, dict[int, bool]]:
    """One tree, and those of the inputs that later ones may use, with whether each is text."""
    weights, weighted = own.weights, errors * own.weights[:, None]
    # What a split gains by chance: the variance of the errors' mean, for each class.
    variances = repeats @ np.square(weighted) / weights.sum() ** 2
    # The class with the largest errors ranks the inputs and orders their bins.
    main = weighted[:, variances.argmax()]
    found = {at: _ordering(own.codes[at], main, weights, text) for at, text in inputs.items()}
    strongest = sorted(found, key=lambda at: -found[at][0])[:_MOST_CANDIDATES]
    chance = empirical.STAND_IN_PENALTY * variances.max() + 2 * (variances.sum() - variances.max())
    tree = DecisionTreeRegressor(
        max_depth=_DEPTH,
        min_weight_fraction_leaf=min(_LEAF_ROWS / (1 / repeats).sum(), 0.5),
        ccp_alpha=chance / errors.shape[1],
        random_state=0,
    )
    stage = _Stage({at: found[at][1] for at in strongest[:_MOST_INPUTS]}, tree)
    tree.fit(stage.inputs(own.codes), errors, weights)
    return stage, {at: inputs[at] for at in sorted(strongest)}
