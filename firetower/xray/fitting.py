"""Fitting a GA2M (Lou et al., 2013) with InterpretML's explainable boosting machine."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from firetower.contract.settings.options import Task
from firetower.stats.binning import Codes
from firetower.stats.summaries import Floats
from firetower.xray.additive import AdditiveModel, Term
from firetower.xray.axes import Axis
from firetower.xray.requirements import MissingRequirementError
from firetower.xray.sample import Indices

HALVINGS = 4
"""Each fits both halves of the rows. A half's estimate strays from the whole's about as far as the
whole's does from the truth, so the halves' spread is the standard error.
"""

_PAIRS = 5
_DRAWS = 3
_LEAST_PROBABILITY = 1e-4
_ABSENT_CLASS = -30.0
_PURIFYING_ROUNDS = 20
# With at most 64 bins, a few dozen large steps come as close as the library's thousands.
_SETTINGS = {
    "learning_rate": 0.2,
    "max_leaves": 3,
    "reg_lambda": 1.0,  # or a bin of one class would run off to infinity
    "max_rounds": 60,
    "early_stopping_rounds": 5,
    "early_stopping_tolerance": 1e-4,
    "smoothing_rounds": 3,
    "interaction_smoothing_rounds": 2,
    "n_jobs": 1,
    "random_state": 0,
}


@dataclass(frozen=True)
class Fit:
    model: AdditiveModel
    halves: Mapping[Term, Floats]
    """Each term as each half gave it, on a first axis."""


def fit_additive(
    task: Task,
    axes: Sequence[Axis],
    codes: Codes,
    targets: Floats,
    weights: Floats,
    halvings: int = HALVINGS,
) -> Fit:
    """`targets` are (rows, outputs): values, or probabilities, of which an outcome is a sure one.

    Scores and outcomes thus get one loss and one scale, and equal shapes if the model is right.
    """
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

    weights = weights / weights.mean()
    centre, unit = 0.0, 1.0
    rows: Indices
    labels: Indices | Floats
    if task == "regression":
        centre, unit = float(targets.mean()), float(targets.std()) or 1.0
        rows, labels, shares = np.arange(len(targets)), (targets[:, 0] - centre) / unit, weights
    else:
        rows, labels, shares = _as_outcomes(targets, weights)
        if len(np.unique(labels)) < 2:
            raise MissingRequirementError("It needs rows of two classes or more.")
    kind = ExplainableBoostingRegressor if task == "regression" else ExplainableBoostingClassifier
    machine = kind(
        feature_types=[_feature_type(axis) for axis in axes],
        interactions=0 if task == "multiclass" else min(_PAIRS, len(axes) * (len(axes) - 1) // 2),
        outer_bags=2 * halvings,
        **_SETTINGS,
    )
    inputs = np.column_stack([_inputs(axis)[own] for axis, own in zip(axes, codes, strict=True)])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Missing values detected")  # about its own plots
        machine.fit(inputs[rows], labels, shares, bags=_halves(targets, halvings)[rows])

    outputs = targets.shape[1]
    halves = {
        tuple(term): unit * _by_output(machine, _table(machine, axes, term, scores), outputs, 0.0)
        for term, scores in zip(machine.term_features_, machine.bagged_scores_, strict=True)
    }
    intercept = _by_output(machine, machine.bagged_intercept_, outputs, _ABSENT_CLASS)
    intercept = centre + unit * intercept.mean(axis=0) + _centre(halves, codes, weights)
    terms = {term: tables.mean(axis=0) for term, tables in halves.items()}
    return Fit(AdditiveModel(task, intercept, terms), halves)


def _as_outcomes(targets: Floats, weights: Floats) -> tuple[Indices, Indices, Floats]:
    """Weighted copies of the rows, each with one class, whose expected loss is the targets'."""
    if targets.shape[1] == 1:
        targets = np.hstack([1 - targets, targets])
    if not np.isin(targets, (0, 1)).all():
        if targets.shape[1] <= _DRAWS:
            targets = np.maximum(targets, _LEAST_PROBABILITY)
        else:
            offsets = np.random.default_rng(0).random((len(targets), 1))
            reached = np.floor(_DRAWS * np.cumsum(targets, axis=1) + offsets)
            targets = np.diff(reached, axis=1, prepend=0) / _DRAWS
    rows, labels = np.nonzero(targets > 0)
    return rows, labels, weights[rows] * targets[rows, labels]


def _halves(targets: Floats, halvings: int) -> Indices:
    """(rows, bags): 1 to fit on, -1 to stop early by. Rows of like targets go to opposite sides."""
    random = np.random.default_rng(0)
    key = targets.argmax(axis=1) if targets.shape[1] > 1 else targets[:, 0] >= 0.5
    sides = np.empty((len(targets), halvings), np.int8)
    for side in sides.T:
        side[np.lexsort((random.random(len(key)), key))] = 1 - 2 * (np.arange(len(key)) % 2)
    return np.hstack([sides, -sides])


def _continuous(axis: Axis) -> bool:
    return axis.numeric and len(axis.edges) > 0


def _feature_type(axis: Axis) -> str | list[float]:
    return [index + 0.5 for index in range(len(axis.edges))] if _continuous(axis) else "nominal"


def _inputs(axis: Axis) -> Floats:
    """What the machine is given for each bin."""
    values = np.arange(axis.size, dtype=np.float64)
    return np.where(values > len(axis.edges), np.nan, values) if _continuous(axis) else values


def _table(machine: Any, axes: Sequence[Axis], term: Term, scores: Floats) -> Floats:
    """On our bins. The machine's start with one for missing, and end with one for unseen."""
    positions: Any
    for place, index in enumerate(term):
        own, values = machine.bins_[index][: len(term)][-1], _inputs(axes[index])
        if isinstance(own, dict):
            known = {float(text): position for text, position in own.items()}
            positions = np.array([known.get(value, -1) for value in values])
        else:
            positions = np.where(np.isnan(values), 0, np.searchsorted(own, values, "right") + 1)
        scores = scores.take(positions, axis=place + 1)
    return scores


def _by_output(machine: Any, scores: Floats, outputs: int, absent: float) -> Floats:
    if outputs == 1:
        return scores[..., None]
    if len(machine.classes_) == 2:
        scores = np.stack([-scores / 2, scores / 2], axis=-1)
    spread = np.full((*scores.shape[:-1], outputs), absent)
    spread[..., machine.classes_] = scores
    return spread


def _centre(halves: dict[Term, Floats], codes: Codes, weights: Floats) -> Floats:
    """Moves all that one feature can say out of the pairs (Lengerich et al., 2020), and each
    term's mean out of the term. Returns what the intercept gains.
    """
    for term, tables in halves.items():
        if len(term) == 2:
            mass = np.zeros(tables.shape[1:3])
            np.add.at(mass, tuple(codes[list(term)]), weights)
            for side in (0, 1) * _PURIFYING_ROUNDS:
                shares = mass / np.maximum(mass.sum(axis=1 - side, keepdims=True), 1e-300)
                means = (tables * shares[:, :, None]).sum(axis=2 - side, keepdims=True)
                tables -= means
                halves[term[side],] += means.squeeze(2 - side)
    gained = []
    for term, tables in halves.items():
        if len(term) == 1:
            held = np.bincount(codes[term[0]], weights, tables.shape[1])
            means = np.average(tables, axis=1, weights=held, keepdims=True)
            tables -= means
            gained.append(means.mean(axis=(0, 1)))
    return np.asarray(np.sum(gained, axis=0))
